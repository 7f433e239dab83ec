"""Each FUSE operation, through pvnfsd's socket, checked against the files on the server's side."""

import errno
import fcntl
import os
import random
import stat
import struct

import pytest
from harness import fuse
from harness.fuse import PUNCH_HOLE, ROOT, Op
from harness.nfs_server import SOURCE_KINDS
from harness.virtiofs import fails

pytestmark = pytest.mark.sanitize

MIB = 1 << 20
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


@pytest.fixture(scope="module", params=SOURCE_KINDS)
def share(request, module_lab):
    return module_lab.source(request.param)


@pytest.fixture(scope="module")
def fs(module_lab, share):
    return module_lab.virtiofs(module_lab.daemon(share))


@pytest.fixture
def path(request, share):
    """The test's own directory, on the server."""
    path = share.directory / request.function.__name__
    path.mkdir()
    path.chmod(0o777)
    return path


@pytest.fixture
def top(fs, path):
    """The same, as a node."""
    return fs.lookup(ROOT, path.name).node


def assert_same(attr, path):
    real = path.lstat()
    assert (attr.mode, attr.nlink, attr.size) == (real.st_mode, real.st_nlink, real.st_size)
    assert (attr.uid, attr.gid) == (real.st_uid, real.st_gid)
    assert attr.mtime * 10**9 + attr.mtime_ns == real.st_mtime_ns


def test_init_grants_only_what_was_offered(fs):
    assert fs.init(flags=0).flags == 0
    assert fails(fs.start.init(major=6)) == fails(fs.start.init(minor=30)) == errno.EPROTO
    granted = fs.init()
    assert granted.flags and not granted.flags & ~fuse.INIT_FLAGS
    assert (granted.major, granted.max_write, granted.max_pages) == (7, MIB, 256)


@pytest.mark.parametrize("ending", ["destroy", "init", "reboot"])
def test_a_new_mount_knows_nothing_of_the_last(fs, share, ending):
    file = fs.create(ROOT, ending)
    fs.write(file, b"never flushed")
    getattr(fs, ending)()
    if ending == "destroy":
        assert fails(fs.start.getattr(ROOT))
        fs.init()
    assert fails(fs.start.getattr(file.node)) == errno.ESTALE
    assert fails(fs.start.read(file, 1)) == errno.EBADF
    assert (share.directory / ending).read_bytes() == b"never flushed"


def test_lookup_and_getattr(fs, top, path):
    (path / "file").write_bytes(b"12345")
    os.chown(path / "file", 12, 34)
    entry = fs.lookup(top, "file")
    assert_same(entry.attr, path / "file")
    assert fs.getattr(entry.node) == entry.attr
    assert fs.lookup(top, "file").node == entry.node
    assert fails(fs.start.lookup(top, "absent")) == errno.ENOENT
    assert fails(fs.start.lookup(entry.node, "below")) == errno.ENOTDIR


def test_forget_counts_lookups(fs, top):
    first, second = (fs.mkdir(top, name).node for name in "ab")
    fs.lookup(top, "a")
    fs.lookup(top, "a")
    fs.forget(first)
    fs.batch_forget({first: 1, second: 1})
    assert stat.S_ISDIR(fs.getattr(first).mode)
    assert fails(fs.start.getattr(second)) == errno.ESTALE
    fs.forget(first)
    assert fails(fs.start.getattr(first)) == errno.ESTALE


def test_setattr(fs, top, path):
    file = fs.create(top, "file")
    fs.write(file, b"abcdef")
    assert fs.setattr(file.node, size=2, handle=file.handle).size == 2
    assert fs.setattr(file.node, size=4).size == 4
    assert (path / "file").read_bytes() == b"ab\0\0"
    fs.setattr(file.node, mode=0o640, uid=7, gid=8)
    attr = fs.setattr(file.node, atime=1_000_000_123, mtime=2_000_000_456)
    assert_same(attr, path / "file")
    assert (attr.mode, attr.uid, attr.gid) == (stat.S_IFREG | 0o640, 7, 8)
    assert (attr.atime, attr.atime_ns, attr.mtime, attr.mtime_ns) == (1, 123, 2, 456)
    assert fs.getattr(file.node, file.handle) == attr
    assert fails(fs.start.setattr(top, size=0)) == errno.EISDIR


def test_mkdir_and_rmdir(fs, top, path):
    entry = fs.mkdir(top, "dir", 0o1750)
    assert entry.attr.mode == stat.S_IFDIR | 0o1750
    assert_same(entry.attr, path / "dir")
    assert fails(fs.start.mkdir(top, "dir")) == errno.EEXIST
    fs.mknod(entry.node, "inner", stat.S_IFREG)
    assert fails(fs.start.rmdir(top, "dir")) == errno.ENOTEMPTY
    fs.unlink(entry.node, "inner")
    assert fails(fs.start.unlink(entry.node, "inner")) == errno.ENOENT
    fs.rmdir(top, "dir")
    assert not list(path.iterdir())


def test_special_files(fs, top, path):
    for kind in (stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFREG):
        assert fs.mknod(top, str(kind), kind | 0o600).attr.mode == kind | 0o600
        assert (path / str(kind)).lstat().st_mode == kind | 0o600
    unassigned = os.makedev(240, 0x12345)
    for kind in (stat.S_IFCHR, stat.S_IFBLK):
        assert fs.mknod(top, str(kind), kind | 0o600, unassigned).attr.rdev == unassigned
        assert (path / str(kind)).lstat().st_rdev == unassigned


def test_links(fs, top, path):
    target = "../" + "t" * 900
    link = fs.symlink(top, "soft", target)
    assert fs.readlink(link.node) == os.readlink(path / "soft") == target

    first = fs.mknod(top, "first", stat.S_IFREG | 0o644)
    second = fs.link(first.node, top, "second")
    assert (second.node, second.attr.nlink) == (first.node, 2)
    assert (path / "first").samefile(path / "second")
    assert fails(fs.start.link(top, top, "loop")) == errno.EPERM


def test_rename(fs, top, path, share):
    for name in "abc":
        (path / name).write_text(name)
    moved, directory = fs.lookup(top, "a").node, fs.mkdir(top, "dir").node
    fs.rename(top, "a", directory, "moved")
    fs.rename(directory, "moved", top, "b")
    assert fs.read(fs.open_path(f"{path.name}/b"), 9) == b"a" and fs.getattr(moved).nlink == 1
    assert fails(fs.start.rename(top, "a", top, "d")) == errno.ENOENT

    # NFS has no atomic form of these flags, and the guest falls back on EINVAL.
    local = share.kind == "local"
    refusal = fails(fs.start.rename(top, "b", top, "c", RENAME_NOREPLACE))
    assert refusal == (errno.EEXIST if local else errno.EINVAL)
    assert (
        fs.start.rename(top, "b", top, "c", RENAME_EXCHANGE).error() == (not local) * errno.EINVAL
    )
    assert (path / "b").read_text() + (path / "c").read_text() == ("ca" if local else "ac")


def test_objects_belong_to_the_caller(fs, top, path):
    user = fs.as_user(1001, 1002)
    private = user.create(top, "file", 0o600)
    user.mkdir(top, "dir")
    user.symlink(top, "link", "x")
    assert [(p.lstat().st_uid, p.lstat().st_gid) for p in path.iterdir()] == [(1001, 1002)] * 3
    assert fails(fs.as_user(1003, 1003).start.open(private.node)) == errno.EACCES


def test_read_and_write(fs, top, path):
    file, data = fs.create(top, "file", flags=os.O_RDWR | os.O_EXCL), random.randbytes(MIB)
    assert fails(fs.start.create(top, "file", flags=os.O_EXCL)) == errno.EEXIST
    assert fs.write(file, data, 3) == MIB and fs.write(file, b"", 5 * MIB) == 0
    assert fs.read(file, MIB, 3) == data
    assert fs.read(file, 100, MIB) == data[-3:]
    assert fs.read(file, 100, MIB + 3) == fs.read(file, 0) == b""
    fs.fsync(file)
    fs.fsync(file, data_only=True)
    fs.syncfs()
    assert (path / "file").read_bytes() == bytes(3) + data

    far = 5 << 40
    assert fs.write(file, b"far", far) == 3 and fs.read(file, 9, far - 1) == b"\0far"
    fs.close_file(file)
    assert (path / "file").stat().st_size == far + 3
    assert fails(fs.start.read(file, 1)) == errno.EBADF


def test_open_shows_another_clients_change(fs, top, path):
    (path / "file").write_text("old")
    node = fs.lookup(top, "file").node
    (path / "file").write_text("longer now")
    assert fails(fs.start.open(node)) == errno.ESTALE  # which makes Linux look it up again
    assert fs.lookup(top, "file").attr.size == 10
    assert fs.read(fs.open(node), 99) == b"longer now"


def test_fallocate_and_lseek(fs, top, path, share):
    file = fs.create(top, "file")
    fs.write(file, b"x" * MIB)
    has_holes = share.kind in ("local", "nfs4.2")
    if has_holes:
        fs.fallocate(file, 4096, 8192, PUNCH_HOLE)
        assert (path / "file").read_bytes()[4095:12289] == b"x" + bytes(8192) + b"x"
    else:
        assert fails(fs.start.fallocate(file, 4096, 8192, PUNCH_HOLE)) == errno.EOPNOTSUPP
    assert fs.lseek(file, 0, os.SEEK_HOLE) == (4096 if has_holes else MIB)
    assert fs.lseek(file, 4096, os.SEEK_DATA) == (12288 if has_holes else 4096)
    assert fails(fs.start.lseek(file, MIB, os.SEEK_DATA)) == errno.ENXIO
    if has_holes:
        fs.fallocate(file, MIB, MIB)
        assert fs.getattr(file.node).size == 2 * MIB


def test_copy_file_range(fs, top, path, share):
    source, target = fs.create(top, "source"), fs.create(top, "target")
    fs.write(source, b"0123456789")
    copy = fs.start.copy_file_range(source, 2, target, 1, 5)
    if share.kind == "local":
        assert copy.result() == 5 and (path / "target").read_bytes() == b"\x0023456"
    else:
        assert fails(copy) == errno.EOPNOTSUPP  # ganesha has no COPY, so the guest does it


@pytest.mark.parametrize("plus", [False, True])
def test_listing(fs, share, plus):
    path = share.directory / f"listing-{plus}"
    path.mkdir()
    names = ["n" * length for length in range(1, 256)]
    for name in names:
        (path / name).touch()
    top = fs.resolve(path.name)
    dirents = fs.listdir(top, plus)
    assert sorted(dirent.name for dirent in dirents) == [".", "..", *names]
    for dirent in random.sample([d for d in dirents if d.name in names], 10):
        entry = fs.lookup(top, dirent.name)
        assert dirent.ino == entry.attr.ino
        assert not plus or dirent.entry.node in (0, entry.node)

    directory = fs.opendir(top)
    assert fs.readdir(directory, dirents[99].offset)[0].name == dirents[100].name
    assert fs.readdir(directory)[0].name == dirents[0].name
    fs.fsyncdir(directory)
    fs.releasedir(directory)


def test_statfs(fs, share):
    space, real = fs.statfs(), os.statvfs(share.directory)
    assert space.blocks * space.unit == real.f_blocks * real.f_frsize
    assert space.name_max == 255 and 0 < space.available <= space.free <= space.blocks


def test_extended_attributes(fs, top):
    stored = fs.start.setxattr(top, "user.colour", b"blue")
    if stored.error():  # ganesha has none, nor has tmpfs before Linux 6.6
        assert stored.error() in (errno.ENOSYS, errno.EOPNOTSUPP)
        assert fails(fs.start.getxattr(top, "user.colour")) == stored.error()
        return
    assert fs.getxattr(top, "user.colour") == b"blue" and fs.getxattr(top, "user.colour", 0) == 4
    assert fails(fs.start.getxattr(top, "user.colour", 3)) == errno.ERANGE
    assert fails(fs.start.setxattr(top, "user.colour", b"", os.XATTR_CREATE)) == errno.EEXIST
    assert fs.listxattr(top) == b"user.colour\0" and fs.listxattr(top, 0) == 12
    fs.removexattr(top, "user.colour")
    assert fails(fs.start.getxattr(top, "user.colour")) == errno.ENODATA


def test_locks(fs, top, share):
    file = fs.create(top, "file")
    served = fs.negotiated.flags & fuse.INIT_POSIX_LOCKS
    assert served or not share.kind.startswith("nfs4")
    if not served:
        assert fails(fs.start.setlk(file, 1, fcntl.F_WRLCK)) == errno.ENOSYS
        return
    fs.setlk(file, 1, fcntl.F_WRLCK, 10, 19)
    fs.setlk(file, 2, fcntl.F_WRLCK, 20, 29)
    assert fs.getlk(file, 2, fcntl.F_RDLCK)[:3] == (10, 19, fcntl.F_WRLCK)
    assert fails(fs.start.setlk(file, 2, fcntl.F_RDLCK, 19, 19)) == errno.EAGAIN
    waiting = fs.start.setlk(file, 2, fcntl.F_WRLCK, 0, 10, wait=True)
    fs.getattr(top)
    assert not waiting.finished
    assert fails(fs.start.setlk(file, 1, fcntl.F_WRLCK, 20, 20, wait=True)) == errno.EDEADLK
    fs.flush(file, owner=1)
    waiting.result()
    fs.setlk(file, 2, fcntl.F_UNLCK)
    assert fs.getlk(file, 1, fcntl.F_WRLCK).type == fcntl.F_UNLCK


def test_operations_that_a_guest_can_do_without(fs):
    unserved = [Op.ACCESS, Op.BMAP, Op.IOCTL, Op.POLL, Op.SETUPMAPPING, Op.REMOVEMAPPING]
    for opcode in [*unserved, Op.TMPFILE, Op.STATX, Op.UNUSED_7, 0, 4096, 2**32 - 1]:
        assert fails(fs.start.request(opcode, ROOT, bytes(64), reply=512)) == errno.ENOSYS
    fs.on_queue(0).request(Op.INTERRUPT, 0, struct.pack("<Q", 2), reply=None)
    assert stat.S_ISDIR(fs.getattr(ROOT).mode)
