"""--readonly, the options for ids, and removed open files, through the daemon."""

import errno
import os
import stat

import pytest
from harness.fuse import ROOT
from harness.programs import PVNFSD, run

pytestmark = pytest.mark.sanitize

NOBODY = 65534


def owner(path):
    status = path.lstat()
    return status.st_uid, status.st_gid


def shown(attr):
    return attr.uid, attr.gid


def place(path, uid, gid, mode):
    """Makes a file or, with S_IFDIR, a directory."""
    path.mkdir() if stat.S_ISDIR(mode) else path.write_text("text")
    os.chown(path, uid, gid)
    path.chmod(stat.S_IMODE(mode))


def snapshot(directory, names, fields):
    return [[getattr((directory / name).lstat(), f"st_{f}") for f in fields] for name in names]


def test_readonly_changes_nothing(lab, source):
    top = source.directory
    place(top / "dir", 0, 0, stat.S_IFDIR | 0o777)
    place(top / "file", 0, 0, 0o666)
    names, fields = [".", "dir", "file"], ["mode", "size", "nlink", "mtime_ns", "ctime_ns"]
    if source.kind == "local":  # an NFS server keeps access times as it sees fit
        fields.append("atime_ns")
    for name in names:
        os.utime(top / name, (1000, 2000))
    before = snapshot(top, names, fields)

    fs = lab.virtiofs(lab.daemon(source, "--readonly")).as_user(1000, 1000)
    file = fs.open_path("file", os.O_RDONLY)
    assert fs.read(file, 100) == b"text"
    assert {entry.name for entry in fs.listdir(ROOT, plus=True)} == {".", "..", "dir", "file"}
    attempts = [
        fs.start.open(file.node, os.O_WRONLY),
        fs.start.open(file.node, os.O_RDWR),
        fs.start.create(ROOT, "new"),
        fs.start.mkdir(ROOT, "new"),
        fs.start.mknod(ROOT, "new", stat.S_IFIFO),
        fs.start.symlink(ROOT, "new", "file"),
        fs.start.link(file.node, ROOT, "new"),
        fs.start.unlink(ROOT, "file"),
        fs.start.rmdir(ROOT, "dir"),
        fs.start.rename(ROOT, "file", ROOT, "new"),
        fs.start.setattr(file.node, mode=0o600),
        fs.start.setattr(file.node, handle=file.handle, size=0),
    ]
    assert [attempt.error() for attempt in attempts] == [errno.EROFS] * len(attempts)
    others = [
        fs.start.write(file, b"x"),
        fs.start.fallocate(file, 0, 100),
        fs.start.copy_file_range(file, 0, file, 10, 4),
        fs.start.setxattr(file.node, "user.a", b"1"),
        fs.start.removexattr(file.node, "user.a"),
    ]
    assert all(attempt.error() for attempt in others)
    fs.close_file(file)
    assert snapshot(top, names, fields) == before


@pytest.fixture(params=["local", "nfs4.2", "nfs3"])
def open_source(request, lab):
    """One where anybody may make files."""
    source = lab.source(request.param)
    source.directory.chmod(0o777)
    return source


def test_squashed_root_has_no_privilege(lab, open_source):
    top = open_source.directory
    place(top / "secret", 0, 0, 0o660)
    options = ["--squash", "root", "--anon-uid", "700", "--anon-gid", "800"]
    fs = lab.virtiofs(lab.daemon(open_source, *options))

    made = fs.mkdir(ROOT, "by-root")
    assert shown(made.attr) == owner(top / "by-root") == (700, 800)
    assert fs.start.setattr(made.node, uid=0).error() == errno.EPERM
    assert fs.start.setattr(made.node, gid=0).error() == errno.EPERM
    assert fs.start.mknod(ROOT, "null", stat.S_IFCHR | 0o666, 0x103).error() == errno.EPERM

    # Not as root, not in root's group, not by the group that the daemon adds, not to execute it.
    secret = fs.resolve("secret")
    for caller in fs, fs.as_user(1000, 0), fs.as_user(1000, 1000):
        assert caller.start.open(secret, os.O_RDONLY).error() == errno.EACCES
        assert caller.start.open(secret, os.O_RDONLY | 0x20).error() == errno.EACCES

    fs.as_user(1000, 1001).mkdir(ROOT, "by-user")
    assert owner(top / "by-user") == (1000, 1001)


def test_squash_all_leaves_one_identity(lab, open_source):
    top = open_source.directory
    place(top / "staff", 0, 50, stat.S_IFDIR | 0o770)
    options = ["--squash", "all", "--anon-uid", "700", "--uid-map", "1000:700:1"]
    fs = lab.virtiofs(lab.daemon(open_source, *options))

    for uid in 0, 1000, 1234:
        made = fs.as_user(uid, 50).mkdir(ROOT, str(uid))
        assert owner(top / str(uid)) == (700, NOBODY)
        assert shown(made.attr) == (1000, NOBODY)
        assert fs.as_user(uid, 50).start.mkdir(fs.resolve("staff"), "x").error() == errno.EACCES
    assert fs.start.setattr(made.node, gid=50).error() == errno.EPERM


def test_maps_translate_both_ways(lab, open_source):
    top = open_source.directory
    place(top / "foreign", 33, 44, 0o660)
    place(top / "team", 100001, 200050, stat.S_IFDIR | 0o770)
    maps = ["--uid-map=0:0:1", "--uid-map=1:100001:1999", "--gid-map=0:200000:2000"]
    fs = lab.virtiofs(lab.daemon(open_source, *maps))
    user = fs.as_user(1000, 1999)

    file = user.create(ROOT, "file")
    assert owner(top / "file") == (101000, 201999)
    assert shown(fs.getattr(file.node)) == (1000, 1999)
    assert shown(fs.setattr(file.node, uid=5, gid=6)) == (5, 6)
    assert owner(top / "file") == (100005, 200006)
    assert shown(fs.link(file.node, ROOT, "link").attr) == (5, 6)
    listed = {d.name: shown(d.entry.attr) for d in fs.listdir(ROOT, plus=True) if d.name[0] != "."}
    assert listed == {"file": (5, 6), "link": (5, 6), "team": (1, 50), "foreign": (NOBODY, NOBODY)}

    # The group that the daemon adds counts only if it is mapped.
    user.mkdir(fs.resolve("team"), "inner")
    assert user.start.open(fs.resolve("foreign"), os.O_RDONLY).error() == errno.EACCES

    assert fs.start.setattr(file.node, uid=2000).error() == errno.EINVAL
    assert fs.start.setattr(file.node, gid=2000).error() == errno.EINVAL
    for stranger in fs.as_user(2000, 0), fs.as_user(0, 2000):
        assert stranger.start.mkdir(ROOT, "no").error() == errno.EACCES
        assert stranger.start.lookup(ROOT, "file").error() == errno.EACCES
        assert stat.S_ISDIR(stranger.getattr(ROOT).mode)


def test_a_map_onto_root_is_squashed_too(lab):
    source = lab.source("local")
    source.directory.chmod(0o777)
    fs = lab.virtiofs(lab.daemon(source, "--squash=root", "--uid-map=1000:0:1"))
    for uid in 0, 1000:
        fs.as_user(uid, 9).mkdir(ROOT, str(uid))
        assert owner(source.directory / str(uid)) == (NOBODY, 9)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--squash=some"], "none, root or all"),
        (["--anon-uid=4294967295"], "0 to 4294967294"),
        (["--anon-gid=-1"], "0 to 4294967294"),
        *[
            ([f"--uid-map={text}"], "GUEST:SOURCE:COUNT")
            for text in ("", "1:2", "1:2:3:", "1::3", "1:2:0", "a:2:3", "0:4294967294:2")
        ],
        (["--gid-map=0:100:10", "--gid-map=9:200:1"], "overlaps"),
        (["--gid-map=0:100:10", "--gid-map=20:91:10"], "overlaps"),
        ([f"--uid-map={n}:{n}:1" for n in range(65)], "at most 64"),
    ],
)
def test_bad_id_options_are_refused(tmp_path, options, complaint):
    share = ["--socket-path", tmp_path / "sock", "--shared-dir", tmp_path]
    assert complaint in run(PVNFSD, *share, *options, status=2).stderr


def hidden(directory):
    return list(directory.rglob(".pvnfs-orphan-*"))


@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3"])
def test_removed_open_files_on_an_export_that_squashes_root(lab, kind):
    source = lab.source(kind, "--root-squash")
    source.directory.chmod(0o1777)
    fs = lab.virtiofs(lab.daemon(source)).as_user(1000, 1000)
    home = fs.mkdir(ROOT, "home", 0o700).node
    files = [fs.create(home, name, 0o600) for name in ("removed", "replaced", "new")]
    fs.unlink(home, "removed")
    fs.rename(home, "new", home, "replaced")
    fs.unlink(home, "replaced")
    fs.rmdir(ROOT, "home")

    assert len(hidden(source.directory)) == 3
    for file in files:
        fs.write(file, b"text")
        assert fs.read(file, 100) == b"text"
        fs.as_user(0, 0).close_file(file)
    assert not list(source.directory.iterdir())


def test_a_killed_daemons_orphan_blocks_nothing(lab):
    source = lab.source("nfs4.2")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    directory = fs.mkdir(ROOT, "dir").node
    fs.create(directory, "file")
    fs.unlink(directory, "file")
    daemon.kill()

    fs = lab.virtiofs(lab.daemon(source))
    fs.rmdir(ROOT, "dir")
    assert {entry.name for entry in fs.listdir(ROOT)} == {".", ".."}
    assert [path.parent for path in hidden(source.directory)] == [source.directory]


def test_a_guest_that_dies_leaves_no_orphan(lab):
    source = lab.source("nfs3")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    fs.create(ROOT, "file")
    fs.unlink(ROOT, "file")
    assert hidden(source.directory)
    daemon.stop()
    assert not hidden(source.directory)
