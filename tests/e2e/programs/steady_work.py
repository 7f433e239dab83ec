"""Runs in a guest: holds a lock and a removed file, and makes, renames and removes other files.

Usage: steady_work.py DIRECTORY STOP_FILE. It fails at the first error or wrong byte, and at the end
prints its rounds and its longest step in seconds.
"""

import fcntl
import os
import sys
import time
from pathlib import Path

top, stop = map(Path, sys.argv[1:])
locked = os.open(top / "locked", os.O_RDWR | os.O_CREAT)
fcntl.lockf(locked, fcntl.LOCK_EX)
log = os.open(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
removed = os.open(top / "removed", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
os.unlink(top / "removed")


def steps(number: int):
    data = f"round {number}\n".encode() * 100
    folder = top / f"folder{number}"
    yield folder.mkdir()
    with (folder / "new").open("xb") as file:
        yield file.write(data)
    yield os.link(folder / "new", folder / "link")
    yield (folder / "new").rename(top / "latest")
    yield (folder / "link").unlink()
    yield folder.rmdir()
    assert (top / "latest").read_bytes() == data
    yield os.pwrite(locked, data, 0)
    yield os.pwrite(removed, b"%8d" % number, 8 * number)
    assert int(os.pread(removed, 8, 8 * (number // 2))) == number // 2
    yield os.write(log, f"{number}\n".encode())


rounds, longest = 0, 0.0
while not stop.exists():
    last = time.monotonic()
    for _ in steps(rounds):
        now = time.monotonic()
        longest, last = max(longest, now - last), now
    rounds += 1
os.close(log)
print(rounds, round(longest, 3))
