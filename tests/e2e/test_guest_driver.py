"""The user-space driver against stock virtiofsd, which keeps it honest."""

import ctypes
import errno
import os
import random
from ctypes import c_size_t, c_uint64, c_void_p

import pytest
from harness import driver
from harness.fuse import ROOT


@pytest.fixture
def share(lab):
    return lab.directory()


@pytest.fixture
def socket(lab, share):
    return lab.virtiofsd(share)


@pytest.mark.parametrize("indirect", [False, True])
@pytest.mark.parametrize("event_index", [False, True])
def test_many_requests_in_flight(lab, share, socket, indirect, event_index):
    fs = lab.virtiofs(socket, indirect=indirect, event_index=event_index, queue_size=64)
    assert bool(fs.driver.features & driver.FEATURE_INDIRECT) == indirect
    assert bool(fs.driver.features & driver.FEATURE_EVENT_INDEX) == event_index

    file = fs.create(ROOT, "file")
    blocks = [random.randbytes(10_000) for _ in range(300)]
    writes = [fs.start.write(file, block, i * 10_000) for i, block in enumerate(blocks)]
    assert {write.result() for write in writes} == {10_000}
    assert (share / "file").read_bytes() == b"".join(blocks)
    reads = [fs.start.read(file, 10_000, i * 10_000) for i in range(300)]
    assert [read.result() for read in reads] == blocks
    assert fs.driver.rings[1].contents.kicks > 0


def test_pause_and_reboot(lab, socket):
    fs = lab.virtiofs(socket)
    file = fs.create(ROOT, "file")
    fs.driver.pause()
    write = fs.start.write(file, b"sent while paused")
    fs.driver.resume()
    assert write.result() == 17
    fs.reboot()
    assert fs.read(fs.open_path("file"), 100) == b"sent while paused"


def test_calls_that_wait(share, socket):
    c, fs = driver.library(), c_void_p()
    root, start = c_uint64(ROOT), c_uint64(0)
    entry, file = (c_uint64 * 16)(), (c_uint64 * 2)()
    data, back = random.randbytes(1 << 20), ctypes.create_string_buffer(1 << 20)
    driver.open_with(c.virtiofs_open, socket, fs)
    try:
        assert c.virtiofs_mkdir(fs, root, b"dir", 0o755, entry) == 0
        directory = c_uint64(entry[0])
        assert c.virtiofs_create(fs, root, b"old", os.O_WRONLY, 0o600, file) == 0
        assert c.virtiofs_write(fs, file, data, c_size_t(len(data)), start) == len(data)
        assert c.virtiofs_fsync(fs, file) == c.virtiofs_close_file(fs, file) == 0
        assert c.virtiofs_rename(fs, root, b"old", directory, b"new") == 0
        assert (share / "dir/new").read_bytes() == data

        assert c.virtiofs_lookup(fs, root, b"old", entry) == -errno.ENOENT
        assert c.virtiofs_lookup(fs, root, b"n" * 256, entry) == -errno.ENAMETOOLONG
        assert c.virtiofs_lookup(fs, directory, b"new", entry) == 0
        assert c.virtiofs_open_file(fs, c_uint64(entry[0]), os.O_RDONLY, file) == 0
        assert c.virtiofs_read(fs, file, back, c_size_t(len(data)), start) == len(data)
        assert back.raw == data

        names = []
        visitor = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, ctypes.c_char_p, c_void_p)
        visit = visitor(lambda _, name, entry: names.append(name) or 0)
        assert c.virtiofs_list(fs, directory, visit, None) == 0
        assert names == [b"new"]

        assert c.virtiofs_unlink(fs, directory, b"new") == c.virtiofs_rmdir(fs, root, b"dir") == 0
        assert c.virtiofs_forget(fs, directory, c_uint64(1)) == 0
        assert not list(share.iterdir())
    finally:
        c.virtiofs_close(fs)
