"""What applications expect of a file system. Runs as root, on a host mount or in a guest.

Usage: applications.py DIRECTORY [NAME...]
Each check gets an empty directory. Prints a JSON object: null for a pass, or the traceback.
SOURCE_HAS in the environment lists what the source can do: holes, xattrs.
"""

import errno
import fcntl
import json
import mmap
import os
import shutil
import signal
import sqlite3
import stat
import struct
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

CHECKS = {}
USER, OTHER, CLUB = 1000, 1001, 2000
MIB = 1 << 20


def check(function):
    CHECKS[function.__name__] = function
    return function


@contextmanager
def fails(*codes):
    try:
        yield
    except OSError as error:
        assert error.errno in codes, error
    else:
        raise AssertionError(f"expected {[errno.errorcode[code] for code in codes]}")


class Process:
    """Runs a function in a child, as root or as a user."""

    def __init__(self, function, uid=0, groups=()):
        self.report, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setgroups(groups)
                os.setgid(uid)
                os.setuid(uid)
                function()
            except BaseException:
                os.write(writer, traceback.format_exc().encode())
            os._exit(0)
        os.close(writer)

    def join(self):
        status = os.waitpid(self.pid, 0)[1]
        with open(self.report) as report:
            text = report.read()
        assert (status, text) == (0, ""), text


def as_user(uid, groups=()):
    return lambda function: Process(function, uid, groups).join()


def make(name, data=b"", mode=0o644, uid=0, gid=0):
    Path(name).write_bytes(data)
    os.chown(name, uid, gid)
    os.chmod(name, mode)


def from_source(fd, size=100, offset=0):
    os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(fd, size, offset)


def permissions(name):
    return stat.S_IMODE(os.stat(name).st_mode)


@check
def open_files_outlive_their_names():
    os.makedirs("a/b")
    make("a/b/removed", b"one"), make("a/b/replaced", b"two"), make("new", b"three")
    removed, replaced = os.open("a/b/removed", os.O_RDWR), os.open("a/b/replaced", os.O_RDWR)
    os.unlink("a/b/removed")
    os.rename("new", "a/b/replaced")
    assert os.listdir("a/b") == ["replaced"] and Path("a/b/replaced").read_bytes() == b"three"
    shutil.rmtree("a")
    assert os.listdir(".") == []
    for fd, data in (removed, b"one!"), (replaced, b"two!"):
        os.pwrite(fd, b"!?", 3)
        os.ftruncate(fd, 4)
        os.fchmod(fd, 0o600)
        assert from_source(fd) == Path(f"/proc/self/fd/{fd}").read_bytes() == data
        assert (os.fstat(fd).st_nlink, os.fstat(fd).st_size) == (0, 4)
        os.close(fd)


@check
def open_files_outlive_their_permissions():
    @as_user(USER)
    def _():
        for name, mode in ("read-only", 0o444), ("unreadable", 0):
            fd = os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
            os.write(fd, b"abcdef")
            os.ftruncate(fd, 4)
            with mmap.mmap(fd, 4) as mapped:
                mapped[0:1] = b"A"
            assert from_source(fd) == b"Abcd"
            os.close(fd)
            assert permissions(name) == mode
            with fails(errno.EACCES):
                os.open(name, os.O_WRONLY)


@check
def supplementary_groups_count():
    for name in "club", "club/inner", "elsewhere":
        os.mkdir(name)
        os.chown(name, 0, CLUB)
        os.chmod(name, 0o2770)
    make("club/notes", b"x", 0o660, 0, CLUB)
    make("mine", b"", 0o755, USER, USER)
    make("not-for-the-club", b"y", 0o604, 0, CLUB)

    @as_user(USER, [CLUB])
    def _():
        with open("club/notes", "ab") as notes:
            notes.write(b"y")
        os.utime("club/notes")
        os.truncate("club/notes", 1)
        os.link("club/notes", "club/link"), os.symlink("notes", "club/s"), os.mkfifo("club/p")
        os.mkdir("club/d")
        os.rename("club/inner", "elsewhere/inner")
        os.unlink("club/link")
        assert sorted(os.listdir("club")) == ["d", "notes", "p", "s"]
        os.chown("mine", -1, CLUB)
        os.chmod("mine", 0o2755)

    @as_user(OTHER)
    def _():
        assert Path("not-for-the-club").read_bytes() == b"y"
        for attempt in os.listdir, lambda name: open(f"{name}/notes").close():
            with fails(errno.EACCES):
                attempt("club")

    assert (os.stat("club/d").st_uid, os.stat("club/d").st_gid) == (USER, CLUB)
    assert (os.stat("mine").st_gid, permissions("mine")) == (CLUB, 0o2755)


@check
def changes_clear_set_user_id():
    def through(flags, change):
        def run(name):
            fd = os.open(name, flags)
            change(fd)
            os.close(fd)

        return run

    page = mmap.mmap(-1, 4096)
    changes = {
        "write": through(os.O_WRONLY, lambda fd: os.write(fd, b"x")),
        "append": through(os.O_WRONLY | os.O_APPEND, lambda fd: os.write(fd, b"x")),
        "direct": through(os.O_WRONLY | os.O_DIRECT, lambda fd: os.write(fd, page)),
        "ftruncate": through(os.O_WRONLY, lambda fd: os.ftruncate(fd, 1)),
        "open-truncate": through(os.O_WRONLY | os.O_TRUNC, lambda fd: None),
        "truncate": lambda name: os.truncate(name, 1),
        "fallocate": through(os.O_RDWR, lambda fd: os.posix_fallocate(fd, 0, 9000)),
    }
    for name in *changes, "chown":
        make(name, b"data", 0o6777, OTHER, OTHER)

    @as_user(USER)
    def _():
        for name, change in changes.items():
            change(name)
            assert permissions(name) == 0o777, name

    os.chown("chown", USER, USER)
    assert permissions("chown") == 0o777


@check
def programs_run_without_being_readable():
    shutil.copy("/bin/true", "program")
    os.chmod("program", 0o711)
    as_user(USER)(lambda: subprocess.run(["./program"], check=True))


@check
def shared_mappings_and_reads_agree():
    make("f", bytes(3 * MIB))
    with open("f", "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:

        def write_in_another_process():
            mapped[MIB : MIB + 5] = b"child"

        Process(write_in_another_process).join()
        os.pwrite(file.fileno(), b"write", 2 * MIB)
        assert (mapped[MIB : MIB + 5], mapped[2 * MIB : 2 * MIB + 5]) == (b"child", b"write")
        mapped.flush()
    with open("f", "rb") as file:
        assert from_source(file.fileno(), 5, MIB) == b"child"


@check
def sqlite_writers_share_a_wal():
    def connect():
        return sqlite3.connect("db", timeout=100, isolation_level=None)

    def write(writer):
        database = connect()
        for row in range(25):
            database.execute("insert into rows values (?, ?)", (writer, row))
        database.close()

    database = connect()
    assert database.execute("pragma journal_mode = wal").fetchone() == ("wal",)
    database.execute("create table rows (writer, row, unique (writer, row))")
    database.close()
    for process in [Process(lambda writer=writer: write(writer)) for writer in range(4)]:
        process.join()
    database = connect()
    assert database.execute("select count(*) from rows").fetchone() == (100,)
    assert database.execute("pragma integrity_check").fetchone() == ("ok",)
    database.close()


@check
def appends_do_not_overlap():
    def append(mark, access):
        fd = os.open("log", access | os.O_APPEND)
        for line in range(50):
            os.write(fd, b"%s%d\n" % (mark, line))

    make("log")
    writers = {b"a": os.O_WRONLY, b"b": os.O_WRONLY, b"c": os.O_RDWR}
    for process in [Process(lambda writer=writer: append(*writer)) for writer in writers.items()]:
        process.join()
    expected = [b"%s%d" % (mark, line) for mark in writers for line in range(50)]
    assert sorted(Path("log").read_bytes().split()) == sorted(expected)


@check
def open_readers_see_appends_and_direct_writes():
    make("log", b"old")
    reader, appender = os.open("log", os.O_RDONLY), os.open("log", os.O_WRONLY | os.O_APPEND)
    assert os.read(reader, 9) == b"old"
    os.write(appender, b"new")
    assert (got := os.read(reader, 9)) == b"new", got

    page = mmap.mmap(-1, 4096)
    kinds = {"reader": os.O_RDONLY, "writer": os.O_WRONLY | os.O_DIRECT}
    for order in ("reader", "writer"), ("writer", "reader"):
        make(order[0], bytes(4096))
        fds = {kind: os.open(order[0], kinds[kind]) for kind in order}
        for mark in b"a", b"b":
            page[:1] = mark
            os.pwrite(fds["writer"], page, 0)
            assert os.pread(fds["reader"], 1, 0) == mark, order


@check
def holes_read_as_zeros_and_are_found_where_the_source_can():
    fd = os.open("sparse", os.O_CREAT | os.O_RDWR)
    os.pwrite(fd, b"x", 64 * MIB)
    os.ftruncate(fd, 128 * MIB)
    assert from_source(fd, 3, 64 * MIB - 1) == b"\0x\0" and os.fstat(fd).st_blocks * 512 < 8 * MIB
    found = os.lseek(fd, 0, os.SEEK_DATA), os.lseek(fd, 64 * MIB, os.SEEK_HOLE)
    if "holes" in os.environ["SOURCE_HAS"]:
        assert found[0] == 64 * MIB and 64 * MIB < found[1] < 68 * MIB, found
    else:
        assert found == (0, 128 * MIB), found
    with fails(errno.ENXIO):
        os.lseek(fd, 128 * MIB, os.SEEK_DATA)


@check
def ranges_are_copied():
    data = os.urandom(2 * MIB + 123)
    with open("from", "w+b", buffering=0) as source, open("to", "w+b", buffering=0) as target:
        source.write(data), target.write(b"old" * 5)
        done = 0
        while count := os.copy_file_range(
            source.fileno(), target.fileno(), 9 * MIB, done, done + 7
        ):
            done += count
        assert from_source(target.fileno(), 9 * MIB) == b"oldoldo" + data


@check
def extended_attributes_work_or_say_that_they_do_not():
    make("f")
    if "xattrs" not in os.environ["SOURCE_HAS"]:
        for attempt in lambda: os.setxattr("f", "user.a", b""), lambda: os.getxattr("f", "user.a"):
            with fails(errno.ENOTSUP):
                attempt()
        subprocess.run(["cp", "-a", "f", "g"], check=True)
        return
    values = {"user.empty": b"", "user.binary": bytes(range(256)) * 4}
    for name, value in values.items():
        os.setxattr("f", name, value, os.XATTR_CREATE)
    with fails(errno.EEXIST):
        os.setxattr("f", "user.empty", b"x", os.XATTR_CREATE)
    subprocess.run(["cp", "-a", "f", "g"], check=True)
    assert {name: os.getxattr("g", name) for name in os.listxattr("g")} == values
    os.removexattr("f", "user.empty")
    with fails(errno.ENODATA):
        os.getxattr("f", "user.empty")


@check
def special_files_outlive_one_of_their_links():
    for kind in stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO:
        for removed, kept in "ab", "ba":
            os.mknod("a", kind | 0o600, os.makedev(1, 3))
            os.link("a", "b")
            os.unlink(removed)
            os.chmod(kept, 0o640)
            assert (os.stat(kept).st_mode, os.stat(kept).st_nlink) == (kind | 0o640, 1)
            os.unlink(kept)


@check
def any_bytes_make_a_name():
    every_byte = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    names = [
        every_byte,
        b"\xff" * 255,
        b"...",
        b" ",
        b"a\nb",
        b"caf\xc3\xa9",
        b"cafe\xcc\x81",
        b"A",
        b"a",
    ]
    for name in names:
        os.symlink(name, name)
    assert sorted(os.listdir(b".")) == sorted(names)
    assert [os.readlink(name) for name in names] == names
    with fails(errno.ENAMETOOLONG):
        os.mkdir(b"x" * 256)


@check
def a_directory_changes_while_it_is_read():
    lasting = {f"entry-{number}" for number in range(300)}
    for name in lasting:
        os.mknod(name)
    seen = []
    for entry in os.scandir("."):
        seen.append(entry.name)
        if entry.name in lasting and len(seen) % 2:
            os.unlink(entry.name)
        if entry.name in lasting and len(seen) % 5 == 0:
            os.mknod(f"new-{len(seen)}")
    assert len(seen) == len(set(seen)) and lasting <= set(seen)


def lock_holder(fd, start):
    """The pid that holds a byte, or None."""
    wanted = struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, start, 1, 0)
    kind, *_, pid = struct.unpack("hhqqi", fcntl.fcntl(fd, fcntl.F_GETLK, wanted))
    return None if kind == fcntl.F_UNLCK else pid


@check
def byte_locks_split_and_go_with_any_close():
    make("f")
    fd, me = os.open("f", os.O_RDWR), os.getpid()

    def expect(*holders):
        def look():
            assert [lock_holder(fd, start) for start in (0, 15, 25)] == list(holders)

        Process(look).join()

    fcntl.lockf(fd, fcntl.LOCK_EX, 30, 0)
    fcntl.lockf(fd, fcntl.LOCK_UN, 10, 10)
    expect(me, None, me)
    os.close(os.open("f", os.O_RDONLY))
    expect(None, None, None)


@check
def a_dead_process_gives_up_its_locks():
    make("f"), make("g")
    ready, tell = os.pipe()

    def hold():
        fcntl.lockf(os.open("f", os.O_RDWR), fcntl.LOCK_EX)
        fcntl.flock(os.open("g", os.O_RDONLY), fcntl.LOCK_EX)
        os.write(tell, b"!")
        time.sleep(1000)

    holder = Process(hold)
    os.close(tell)
    assert os.read(ready, 1) or holder.join()
    locks = (fcntl.lockf, os.open("f", os.O_RDWR)), (fcntl.flock, os.open("g", os.O_RDONLY))
    for take, fd in locks:
        with fails(errno.EAGAIN):
            take(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    os.kill(holder.pid, signal.SIGKILL)
    for take, fd in locks:
        take(fd, fcntl.LOCK_EX)
    os.waitpid(holder.pid, 0)


@check
def a_deadlock_is_an_error():
    make("f")
    pipes = os.pipe(), os.pipe()

    def cross(mine):
        fd = os.open("f", os.O_RDWR)
        fcntl.lockf(fd, fcntl.LOCK_EX, 1, mine)
        os.write(pipes[mine][1], b"!")
        os.read(pipes[1 - mine][0], 1)
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX, 1, 1 - mine)
        except OSError as error:
            os.mknod(errno.errorcode[error.errno])

    for process in [Process(lambda mine=mine: cross(mine)) for mine in (0, 1)]:
        process.join()
    assert set(os.listdir(".")) - {"f"} in ({"EDEADLK"}, {"EDEADLOCK"})


def main(directory, *names):
    results = {}
    for name in names or CHECKS:
        place = Path(directory, name)
        place.mkdir()
        place.chmod(0o777)
        os.chdir(place)
        try:
            Process(CHECKS[name]).join()
            results[name] = None
        except AssertionError as error:
            results[name] = str(error)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
