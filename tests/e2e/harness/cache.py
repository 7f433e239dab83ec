"""A daemon's cache, and files through it."""

import json
import os
import time
from pathlib import Path

from .programs import pvnfs, wait_until

KIB = 1024
MIB = 1024 * KIB
STEP = 256 * KIB


def cache_options(lab, size="64M", *more):
    return ["--cache", "never", "--cache-dir", lab.directory(), "--cache-size", size, *more]


def holding_back(lab):
    """Options for write-back in which nothing drains unasked, however long the test takes."""
    return cache_options(lab, "32M", "--cache-mode", "write-back", "--cache-drain-delay", "3600")


def store_file(options) -> Path:
    return options[options.index("--cache-dir") + 1] / "pvnfs.store"


def cache(daemon, *words, status=0):
    result = pvnfs("cache", *words, "--control", daemon.control, "--json", status=status)
    return json.loads(result.stdout) if result.stdout else result.stderr


def nas_reads(daemon) -> int:
    return sum(share["nas"]["read_bytes"] for share in cache(daemon, "status")["shares"])


def let_age(*paths: Path):
    """Until then the cache does not trust a file's timestamps at first sight."""
    newest = max(path.stat().st_ctime for path in paths)
    wait_until(lambda: time.time() > newest + 1.05, "the files to age")


def read_open(fs, file) -> bytes:
    parts = [fs.read(file, STEP)]
    while len(parts[-1]) == STEP:
        parts.append(fs.read(file, STEP, len(parts) * STEP))
    return b"".join(parts)


def read_file(fs, path) -> bytes:
    file = fs.open_path(path, os.O_RDONLY)
    data = read_open(fs, file)
    fs.close_file(file)
    return data


def write_open(fs, file, data):
    for offset in range(0, len(data), STEP):
        fs.write(file, data[offset : offset + STEP], offset)


def crash(daemon, fs):
    daemon.kill()
    fs.close()
    daemon.stop()
