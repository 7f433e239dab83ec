"""Orders of requests that a real guest sends only now and then."""

import errno
import fcntl
import os
import struct
import time

import pytest
from harness.fuse import ROOT
from harness.programs import wait_until
from harness.virtiofs import fails

pytestmark = pytest.mark.sanitize

DIRECT_IO, KEEP_CACHE = 1, 2
FOR_EXEC = 0x20


@pytest.fixture
def share(lab):
    return lab.source("local")


@pytest.fixture
def fs(lab, share):
    return lab.virtiofs(lab.daemon(share, "--attr-timeout", "3600"))


def test_pages_are_kept_only_once_the_old_ones_are_gone(fs, share):
    (share.directory / "f").write_text("data")
    time.sleep(0.05)  # a change within the last tick never lets them stay
    first, second = fs.open_path("f"), fs.open_path("f")
    assert not (first.flags | second.flags) & KEEP_CACHE
    fs.read(first, 4)
    assert fs.open_path("f").flags & KEEP_CACHE


def test_the_first_open_decides_whether_a_file_is_cached(fs):
    def is_direct(flags):
        file = fs.open(first.node, flags)
        fs.release(file)
        return bool(file.flags & DIRECT_IO)

    first = fs.create(ROOT, "f")
    assert not is_direct(os.O_RDWR | os.O_DIRECT)
    fs.release(first)
    first = fs.open(first.node, os.O_RDWR | os.O_DIRECT)
    assert first.flags & DIRECT_IO and is_direct(os.O_RDONLY)
    fs.release(first)
    assert not is_direct(os.O_WRONLY | os.O_APPEND)


def test_one_stale_file_does_not_hide_a_change_to_another(fs, share):
    for name in "gone", "changed":
        (share.directory / name).write_text("old")
    gone, changed = fs.resolve("gone"), fs.resolve("changed")
    (share.directory / "gone").unlink()
    (share.directory / "changed").write_text("longer now")
    assert fails(fs.start.getattr(gone)) == errno.ESTALE
    assert fails(fs.start.open(changed)) == errno.ESTALE


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR])
def test_an_append_at_a_stale_size_overwrites_nothing(fs, share, access):
    path, flags = share.directory / "log", access | os.O_APPEND
    path.write_text("1")
    node = fs.resolve("log")
    path.write_text("12")
    assert fails(fs.start.open(node, flags)) == errno.ESTALE
    fs.resolve("log")
    path.write_text("123")
    fs.write(fs.open(node, flags), b"4", 2, flags)
    assert path.read_text() == "1234"


def test_running_a_program_does_not_override_an_acl(fs, share):
    program = share.directory / "program"
    program.write_text("code")
    # Mode 755, but nothing for user 1000.
    entries = [(1, 7, -1), (2, 0, 1000), (4, 5, -1), (16, 5, -1), (32, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(program, "system.posix_acl_access", acl)
    node = fs.resolve("program")
    assert fails(fs.as_user(1000, 1000).start.open(node, FOR_EXEC)) == errno.EACCES
    fs.as_user(1001, 1001).open(node, FOR_EXEC)


def test_a_create_that_finds_a_file_gets_no_group_for_it(fs, share):
    drop = share.directory / "drop"
    drop.mkdir()
    (drop / "secret").touch()
    for path, mode in (drop, 0o2777), (drop / "secret", 0o660):
        os.chown(path, 0, 2000)
        path.chmod(mode)
    outsider, node = fs.as_user(1000, 1000).start, fs.resolve("drop")
    errors = [fails(outsider.create(node, "secret")) for _ in range(2)]
    assert errors == [errno.ESTALE, errno.EACCES]


def test_a_direct_synchronous_write_on_a_cached_open_is_stable(lab):
    """As after fcntl(F_SETFL, O_DIRECT). For asynchronous I/O the guest sends no FSYNC."""
    proxy = lab.proxy(lab.nfs_server())
    fs = lab.virtiofs(lab.daemon(proxy.url("4.1")))
    fs.write(fs.create(ROOT, "f"), b"data", 0, os.O_RDWR | os.O_DIRECT | os.O_DSYNC)
    proxy.crash()
    assert (proxy.server.directory / "f").read_text() == "data"


def test_a_lock_is_free_as_soon_as_its_file_is_closed(lab):
    share = lab.faulty_share("4.1")
    fs = share.fs
    holder, other = fs.create(ROOT, "f"), fs.open_path("f")
    fs.setlk(holder, 1, fcntl.F_WRLCK, flock=True)
    with share.proxy.black_hole():
        fs.start.release(holder, flock_owner=1)
        test = fs.start.getlk(other, 3, fcntl.F_RDLCK)
        lock = fs.start.setlk(other, 2, fcntl.F_RDLCK, flock=True)
        assert fails(fs.start.getattr(12345)) == errno.ESTALE  # so those before it were taken
    assert lock.error() == 0 and test.result().type == fcntl.F_UNLCK


def test_a_mount_that_waits_for_its_source_ends_with_its_guest(lab):
    daemon = lab.service({"late": str(lab.directory() / "absent")})
    fs = lab.virtiofs(daemon, init=False)
    fs.start.init()
    wait_until(lambda: daemon.status()["waiting"], "the mount to wait")
    fs.close()
    wait_until(lambda: not daemon.status()["waiting"], "the mount to end")


def test_a_guest_that_keeps_offending_does_not_fill_the_log(lab, share):
    daemon = lab.daemon(share)
    fs = lab.virtiofs(daemon, queue_size=64)
    for _ in range(30):
        fs.driver.poke(fs.driver.ring_address(0, "avail") + 2, struct.pack("<H", 1000))
        fs.statfs()
        fs.reboot()
    assert daemon.log().count("corrupted queue") == 20 and "left out" in daemon.log()
