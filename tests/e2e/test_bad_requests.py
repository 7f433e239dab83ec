"""FUSE requests that no honest guest sends: an error, and nothing from outside the share."""

import errno
import fcntl
import os
import stat
from struct import pack

import pytest
from harness.driver import PAGE
from harness.fuse import ROOT, File, Op
from harness.programs import wait_until
from harness.virtiofs import fails

pytestmark = pytest.mark.sanitize

MIB = 1 << 20
SECRET = "not for the guest"


def snapshot(top):
    """Everything that a change to the tree would show in."""
    fields = ("st_mode", "st_uid", "st_gid", "st_size", "st_nlink", "st_mtime_ns", "st_ctime_ns")
    paths = [top, *top.rglob("*")]
    return {path: [getattr(path.lstat(), field) for field in fields] for path in paths}


class Site:
    """The share is a directory of the export, so that the server would let a client out of it."""

    def __init__(self, lab, kind, *options, watched=False):
        source = lab.source(kind)
        self.inside, self.outside = source.directory / "share", source.directory / "private"
        (self.inside / "dir").mkdir(parents=True)
        (self.inside / "file").write_text("contents")
        self.outside.mkdir()
        (self.outside / "secret").write_text(SECRET)
        self.server = source.server
        version = kind.removeprefix("nfs")
        self.proxy = lab.proxy(self.server) if watched and self.server else None
        port = self.proxy and self.proxy.port
        url = self.server.url(version, "/export/share", port) if self.server else str(self.inside)
        self.daemon = lab.daemon(url, *options)
        self.fs = lab.virtiofs(self.daemon, queues=4)


@pytest.fixture(scope="module", params=["nfs4.2", "nfs3", "local"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def site(module_lab, kind):
    return Site(module_lab, kind)


@pytest.fixture
def fs(site):
    before = snapshot(site.outside)
    site.fs.init()
    yield site.fs
    assert snapshot(site.outside) == before
    assert sorted(os.listdir(site.inside.parent)) == ["private", "share"]
    assert site.fs.read(site.fs.open_path("file"), 99) == b"contents"


def with_name(fs, parent, name):
    """Every request that takes a name."""
    start, file = fs.start, fs.resolve("file")
    yield start.lookup(parent, name)
    yield start.create(parent, name, flags=os.O_RDWR | os.O_TRUNC)
    yield start.mkdir(parent, name)
    yield start.mknod(parent, name, stat.S_IFIFO)
    yield start.symlink(parent, name, "target")
    yield start.link(file, parent, name)
    yield start.rename(parent, name, ROOT, "stolen")
    yield start.rename(ROOT, "file", parent, name)
    yield start.unlink(parent, name)
    yield start.rmdir(parent, name)


def with_node(fs, node):
    start = fs.start
    yield from with_name(fs, node, "secret")
    yield start.getattr(node)
    yield start.setattr(node, mode=0o777)
    yield start.readlink(node)
    yield start.statfs(node)
    yield start.link(node, ROOT, "stolen")
    yield start.open(node)
    yield start.opendir(node)
    yield start.getxattr(node, "user.x")
    yield start.setxattr(node, "user.x", b"")
    yield start.listxattr(node)
    yield start.removexattr(node, "user.x")


def with_file(fs, file):
    start, good = fs.start, fs.open_path("file")
    yield start.read(file, 1)
    yield start.write(file, b"x")
    yield start.flush(file)
    yield start.fsync(file)
    yield start.fallocate(file, 0, 1)
    yield start.lseek(file, 0, os.SEEK_DATA)
    yield start.copy_file_range(file, 0, good, 0, 1)
    yield start.copy_file_range(good, 0, file, 0, 1)
    yield start.getlk(file, 1, fcntl.F_RDLCK)
    yield start.setlk(file, 1, fcntl.F_RDLCK)
    yield start.getattr(good.node, file.handle)
    yield start.setattr(good.node, handle=file.handle, size=0)
    yield start.release(file)


def with_directory(fs, directory):
    yield fs.start.readdir(directory)
    yield fs.start.readdir(directory, plus=True)
    yield fs.start.fsyncdir(directory)
    yield fs.start.releasedir(directory)


def errors(requests):
    return {fails(request) for request in requests}


def test_names_that_are_paths(fs, site):
    directory, secret = fs.resolve("dir"), site.outside / "secret"
    for name in ["", ".", "..", "/", "dir/", "dir/x", "../private/secret", "../new", secret]:
        for parent in (ROOT, directory):
            assert errors(with_name(fs, parent, name)) == {errno.EINVAL}, name
    for length in (256, 5000):
        assert errors(with_name(fs, ROOT, "n" * length)) == {errno.ENAMETOOLONG}
    assert fails(fs.start.symlink(ROOT, "link", "t" * 4096)) == errno.ENAMETOOLONG


def test_listing_does_not_hand_out_the_parent(fs):
    dots = [d for d in fs.listdir(ROOT, plus=True) if d.name in (".", "..")]
    assert [dirent.entry.node for dirent in dots] == [0, 0]


def test_symlinks_are_never_followed(fs, site):
    targets = [site.outside, "../private", site.outside / "secret", "../private/secret"]
    for number, target in enumerate(targets):
        name = f"link-{number}"
        link = fs.symlink(ROOT, name, target).node
        assert errors(with_name(fs, link, "secret")) == {errno.ENOTDIR}
        assert stat.S_ISLNK(fs.lookup(ROOT, name).attr.mode)
        assert fails(fs.start.open(link)) and fails(fs.start.opendir(link))
        assert fails(fs.start.setattr(link, size=0))
        for _ in range(2):  # the first is told to look again
            assert fails(fs.start.create(ROOT, name, flags=os.O_RDWR | os.O_TRUNC))
        # These may act on the link itself. The fixture sees if they reach its target.
        for change in ({"mode": 0o777}, {"uid": 9, "gid": 9}, {"mtime": 1}):
            fs.start.setattr(link, **change).error()
        fs.start.setxattr(link, "user.x", b"x").error()
        if not fs.start.link(link, ROOT, f"hard-{number}").error():
            assert (site.inside / f"hard-{number}").is_symlink()

    fs.symlink(ROOT, "dangling", site.outside / "new")
    for _ in range(2):
        assert fails(fs.start.create(ROOT, "dangling"))


@pytest.mark.parametrize("by_guest", [False, True])
def test_known_node_swapped_for_a_symlink(fs, site, by_guest):
    name = f"swapped-{by_guest}"
    directory = fs.mkdir(ROOT, name).node
    file = fs.mknod(directory, "secret", stat.S_IFREG | 0o644).node
    if by_guest:
        fs.unlink(directory, "secret")
        fs.rmdir(ROOT, name)
        fs.symlink(ROOT, name, site.outside)
    else:
        (site.inside / name / "secret").unlink()
        (site.inside / name).rmdir()
        (site.inside / name).symlink_to(site.outside)

    assert fails(fs.start.lookup(directory, "secret"))
    assert fails(fs.start.create(directory, "planted"))
    assert fails(fs.start.unlink(directory, "secret"))
    # A server that still has the deleted file open may let these reach it.
    for _ in range(2):
        opened = fs.start.open(file)
        assert opened.error() or fs.read(opened.result(), 99) == b""
    fs.start.setattr(file, size=1).error()


def test_special_files_are_never_opened(fs):
    null = os.stat("/dev/null").st_rdev
    for name, mode, device in [("fifo", stat.S_IFIFO, 0), ("null", stat.S_IFCHR, null)]:
        node = fs.mknod(ROOT, name, mode | 0o666, device).node
        assert fails(fs.start.open(node, os.O_RDONLY)) and fails(fs.start.opendir(node))
        assert fails(fs.start.setattr(node, size=0))
        for _ in range(2):
            assert fails(fs.start.create(ROOT, name, flags=os.O_RDONLY))
    for mode in (0, stat.S_IFDIR, stat.S_IFLNK, 0o170000):
        assert fails(fs.start.mknod(ROOT, "odd", mode)) == errno.EINVAL


def test_id_that_means_unchanged_is_not_root(fs):
    private = fs.mknod(ROOT, "private", stat.S_IFREG | 0o660).node
    for uid, gid in [(2**32 - 1, 5), (2**32 - 1, 2**32 - 1)]:
        nobody = fs.as_user(uid, gid).start
        assert fails(nobody.mkdir(ROOT, "by-nobody")) and fails(nobody.setattr(private, uid=5))


def test_unknown_nodes(fs):
    forgotten = fs.resolve("dir")
    fs.forget(forgotten, 2**64 - 1)
    known = fs.resolve("file")  # which may take the forgotten one's place
    for node in (0, forgotten, known ^ 1 << 40, 5000, 2**32 - 1, 2**32 + ROOT, 2**64 - 1):
        assert errors(with_node(fs, node)) == {errno.ESTALE}, node
        fs.forget(node)
    fs.forget(ROOT, 2**64 - 1)
    fs.on_queue(0).request(Op.BATCH_FORGET, 0, pack("<I4x", 2**32 - 1), bytes(24), reply=None)


def test_open_file_outlives_a_forget(fs):
    file = fs.open_path("file")
    fs.forget(file.node, 2**64 - 1)
    assert fs.read(file, 99) == b"contents"
    fs.release(file)
    assert fails(fs.start.getattr(file.node)) == errno.ESTALE


def test_unknown_handles_and_handles_of_the_wrong_kind(fs):
    closed = fs.open_path("file")
    fs.release(closed)
    file, directory = fs.open_path("file"), fs.opendir(ROOT)
    for handle in (0, closed.handle, file.handle ^ 1 << 40, 2**32 - 1, 2**64 - 1):
        assert errors(with_file(fs, File(file.node, handle))) == {errno.EBADF}, handle
        assert errors(with_directory(fs, File(ROOT, handle))) == {errno.EBADF}, handle
    assert errors(with_file(fs, directory)) == errors(with_directory(fs, file)) == {errno.EBADF}
    assert fails(fs.start.open(ROOT)) == errno.EISDIR
    assert fails(fs.start.readlink(file.node)) == errno.EINVAL

    other = fs.create(ROOT, "other", flags=os.O_WRONLY)
    assert fails(fs.start.setattr(file.node, handle=other.handle, size=0)) == errno.EBADF
    assert fails(fs.start.read(other, 1)) == errno.EBADF
    reader = fs.open_path("file", os.O_RDONLY)
    changes = [fs.start.write(reader, b"x"), fs.start.fallocate(reader, 0, 99)]
    assert errors([*changes, fs.start.copy_file_range(file, 1, reader, 0, 1)]) == {errno.EBADF}


def test_release_and_remount_among_other_requests(fs):
    for ending in ("release", "init", "destroy") * 3:
        file = fs.open_path("file")
        fs.driver.pause()
        reads = [fs.start.read(file, 99) for _ in range(20)]
        endings = [getattr(fs.start, ending)(*[file][: ending == "release"]) for _ in range(2)]
        reads += [fs.start.read(file, 99) for _ in range(20)]
        fs.driver.resume()
        assert endings[0].error() == 0 and endings[1].error() in (0, errno.EBADF)
        assert all(read.error() or read.result() == b"contents" for read in reads)
        fs.init()


def test_requests_cut_short(fs, site):
    file, before = fs.open_path("file"), snapshot(site.inside)
    for opcode, body in [
        (Op.MKDIR, bytes(8) + b"new\0"),
        (Op.SYMLINK, b"new\0target\0"),
        (Op.RENAME, pack("<Q", ROOT) + b"file\0new\0"),
        (Op.WRITE, pack("<QQI20x", file.handle, 0, 4) + b"data"),
        (Op.SETATTR, pack("<I84x", 1)),
    ]:
        whole = fs.message(opcode, ROOT, body)
        for length in range(40, len(whole)):
            cut, lie = whole[:length], pack("<I", length) + whole[4:]
            for message in (cut, lie, lie[:length]):
                assert fails(fs.start.send(message, reply=PAGE)) == errno.EINVAL, (opcode, length)
        for length in (0, 39, len(whole) + 1, 2**32 - 1):
            assert fails(fs.start.send(pack("<I", length) + whole[4:], PAGE)) == errno.EINVAL

    machine, room = fs.driver, fs.driver.allocate(PAGE)
    for length in (0, 1, 39):
        assert machine.offer(1, [(machine.store(whole), length)], [(room, PAGE)]).wait() == 16
        assert machine.peek(room + 4, 4) == pack("<i", -errno.EBADMSG)
    assert snapshot(site.inside) == before


def test_replies_stay_within_their_room(fs):
    file, directory, machine = fs.open_path("file"), fs.opendir(ROOT), fs.driver
    link = fs.symlink(ROOT, "long-link", "t" * 200).node
    guarded = machine.allocate(PAGE)
    for opcode, node, body in [
        (Op.LOOKUP, ROOT, b"file\0"),
        (Op.GETATTR, ROOT, bytes(16)),
        (Op.STATFS, ROOT, b""),
        (Op.READLINK, link, b""),
        (Op.OPENDIR, ROOT, bytes(8)),
        (Op.LISTXATTR, ROOT, bytes(8)),
        (Op.READ, file.node, pack("<QQI20x", file.handle, 0, PAGE)),
        (Op.READDIR, ROOT, pack("<QQI20x", directory.handle, 0, PAGE)),
        (Op.READDIRPLUS, ROOT, pack("<QQI20x", directory.handle, 0, PAGE)),
    ]:
        message = fs.message(opcode, node, body)
        request = [(machine.store(message), len(message))]
        for room in (0, 15, 16, 17, 23, 47, 48, 143, 175):
            machine.poke(guarded, b"\xa5" * PAGE)
            written = machine.offer(1, request, [(guarded, room)]).wait()
            assert written <= room and set(machine.peek(guarded, PAGE)[written:]) == {0xA5}, opcode


def test_sizes_and_offsets_that_cannot_be(fs):
    file, start, huge = fs.open_path("file"), fs.start, 2**63
    directory = fs.opendir(ROOT)
    assert errors(
        [
            start.read(file, MIB + 1),
            start.read(file, 1, huge),
            start.request(Op.READ, file.node, pack("<QQI20x", file.handle, 0, 2**32 - 1), reply=9),
            start.write(file, bytes(MIB + 1)),
            start.write(file, bytes(MIB + 2 * PAGE)),
            start.write(file, b"xx", huge - 2),
            start.write(file, b"x", 2**64 - 1),
            start.setattr(file.node, size=huge),
            start.request(Op.SETATTR, file.node, pack("<I56xI24x", 32, 10**9), reply=PAGE),
            start.fallocate(file, 0, 0),
            start.fallocate(file, huge - 1, huge + 2),
            start.lseek(file, 0, 99),
            start.copy_file_range(file, 2**64 - 1, file, 0, 2),
            start.rename(ROOT, "file", ROOT, "new", 1 << 31),
            start.readdir(directory, size=8),
        ]
    ) == {errno.EINVAL, errno.EFBIG}
    assert start.read(file, PAGE, huge - 2).outcome() in [(0, b""), (errno.EINVAL, b"")]
    for cookie in (1, 12345, huge - 1, 2**64 - 1):
        start.readdir(directory, cookie).error()
    assert errors(
        [
            start.setxattr(file.node, "user.x", bytes(65537)),
            start.request(Op.SETXATTR, file.node, pack("<II", 99, 0), b"user.x\0"),
            start.getxattr(file.node, "user." + "n" * 300),
            start.setlk(file, 1, 99),
            start.setlk(file, 1, fcntl.F_WRLCK, 2, 1),
            start.setlk(file, 1, fcntl.F_WRLCK, 0, huge),
        ]
    ) <= {errno.E2BIG, errno.EINVAL, errno.ERANGE, errno.ENOSYS}


def test_requests_before_a_mount(fs):
    fs.destroy()
    assert errors([fs.start.getattr(ROOT), fs.start.mkdir(ROOT, "early")]) == {errno.EIO}
    fs.init()


def test_limits_on_inodes_and_open_files(lab, kind):
    site = Site(lab, kind, "--max-inodes", "100", "--max-open-files", "50")
    fs = site.fs
    for number in range(200):
        (site.inside / str(number)).touch()

    file = fs.resolve("file")
    opens = [fs.start.open(file) for _ in range(200)]
    assert sorted(request.error() for request in opens) == [0] * 50 + [errno.ENFILE] * 150
    assert errors([fs.start.opendir(ROOT), fs.start.create(ROOT, "new")]) == {errno.ENFILE}
    fs.release(next(request.result() for request in opens if not request.error()))

    lookups = [fs.start.lookup(ROOT, str(number)) for number in range(200)]
    assert sorted(request.error() for request in lookups) == [0] * 98 + [errno.ENFILE] * 102
    assert errors([fs.start.mkdir(ROOT, "new"), fs.start.create(ROOT, "new")]) == {errno.ENFILE}
    assert not (site.inside / "new").exists()
    assert len(fs.listdir(ROOT, plus=True)) == 204
    fs.forget(next(request.result().node for request in lookups if not request.error()), 99)
    fs.create(ROOT, "new")
    assert site.daemon.log().count("reached its limit") == 1


@pytest.mark.threads
@pytest.mark.parametrize(("size", "count", "limit"), [(PAGE, 4000, 1024), (MIB, 100, 64)])
def test_flood_waits_on_the_ring(lab, size, count, limit):
    """The daemon takes on only so many requests, and so many bytes, and serves the rest later."""
    site = Site(lab, "nfs4.2")
    fs = site.fs
    file = fs.open_path("file")
    site.server.freeze()
    lab.callback(site.server.thaw)
    reads = [fs.on_queue(1 + i % 4).start.read(file, size) for i in range(count)]
    wait_until(lambda: site.daemon.status()["waiting_count"] >= limit, "the daemon to fill up")
    fs.driver.pause()
    fs.driver.resume()
    assert site.daemon.status()["waiting_count"] == limit
    site.server.thaw()
    assert {read.result() for read in reads} == {b"contents"}


def test_lock_waits_leave_room_on_the_ring(lab):
    fs = lab.virtiofs(lab.daemon(lab.source("nfs4.2")), queue_size=64)
    file = fs.create(ROOT, "file")
    fs.setlk(file, 1, fcntl.F_WRLCK)
    waits = [fs.start.setlk(file, 2 + i, fcntl.F_RDLCK, wait=True) for i in range(200)]
    assert errors(waits[16:]) == {errno.ENOLCK}
    fs.setlk(file, 1, fcntl.F_UNLCK)
    assert {wait.error() for wait in waits[:16]} == {0}


def test_readonly_share_is_not_written(lab, kind):
    site = Site(lab, kind, "--readonly", watched=True)
    fs, start = site.fs, site.fs.start
    (site.inside / "link").symlink_to("file")
    before = snapshot(site.inside)

    file = fs.open_path("file", os.O_RDONLY | os.O_TRUNC)
    lookup, *changes = with_name(fs, ROOT, "dir")
    changes += [start.open(file.node, flags) for flags in (os.O_WRONLY, os.O_RDWR, os.O_ACCMODE)]
    changes += [
        start.create(ROOT, name, flags=os.O_RDONLY | os.O_TRUNC) for name in ("file", "new")
    ]
    for change in ({"size": 0}, {"mode": 0}, {"uid": 1}, {"atime": 1}, {"mtime": 1}):
        changes += [start.setattr(file.node, handle=h, **change) for h in (None, file.handle)]
    assert lookup.error() == 0 and errors(changes) == {errno.EROFS}
    others = [start.setxattr(file.node, "user.x", b""), start.removexattr(file.node, "user.x")]
    others += [start.write(file, b"x"), start.fallocate(file, 0, 99)]
    others += [start.copy_file_range(file, 0, file, 9, 1)]
    assert errors(others) <= {errno.EROFS, errno.EBADF, errno.ENOSYS}

    assert fs.read(file, 99) == b"contents" and len(fs.listdir(ROOT, plus=True)) == 5
    assert fs.readlink(fs.resolve("link")) == "file"
    fs.fsync(file)
    fs.close_file(file)
    fs.syncfs()
    site.daemon.stop()
    assert snapshot(site.inside) == before
    if site.proxy:
        changing = "WRITE COMMIT SETATTR CREATE MKDIR MKNOD SYMLINK LINK REMOVE RMDIR RENAME"
        assert site.proxy.calls["READ"] and not set(site.proxy.calls) & set(changing.split())
