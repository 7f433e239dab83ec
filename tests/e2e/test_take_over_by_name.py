"""Taking over where handles do not outlast a process: local directories, SMB and clones."""

import errno
import fcntl
import os
from pathlib import Path

import pytest
from harness.fuse import ROOT
from harness.migration import save
from harness.programs import pvnfs, wait_until
from harness.traveller import make_clone
from harness.virtiofs import fails

NEVER = "--cache", "never"


def is_free(path: Path, start=0, length=0) -> bool:
    """Whether a program on the host can lock it."""
    with path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
        except BlockingIOError:
            return False
    return True


def await_nothing_kept(daemon, directory: Path):
    wait_until(
        lambda: not any(path.startswith(f"{directory}/") for path in daemon.kept()),
        "the supervisor to let go",
    )


@pytest.mark.sanitize
def test_a_local_lock_is_never_let_go(lab):
    source = lab.source("local")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    file, path = fs.create(ROOT, "file"), source.directory / "file"
    fs.setlk(file, 1, fcntl.F_WRLCK, 0, 99)
    fs.setlk(file, 1, fcntl.F_UNLCK, 40, 59)
    fs.setlk(file, 2, fcntl.F_RDLCK, 200, 299)
    for _ in range(2):
        with daemon.down():
            assert [is_free(path, at, 1) for at in (0, 40, 60, 200)] == [False, True, False, False]
        daemon.restart()
        assert fs.write(file, b"x") == 1

    fs.setlk(file, 1, fcntl.F_UNLCK)
    assert is_free(path, 0, 200) and not is_free(path)
    fs.release(file)
    assert is_free(path)
    await_nothing_kept(daemon, source.directory)


def test_a_local_lock_ends_with_a_guest_that_left_meanwhile(lab):
    source = lab.source("local")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    fs.setlk(fs.create(ROOT, "file"), 1, fcntl.F_WRLCK)
    fs.create(ROOT, "scratch")
    fs.unlink(ROOT, "scratch")
    with daemon.down():
        fs.close()
    wait_until(lambda: is_free(source.directory / "file"), "the lock to end")
    await_nothing_kept(daemon, source.directory)


@pytest.mark.long
def test_a_restart_refuses_more_local_locks_than_the_supervisor_keeps(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")
    for owner in range(4097):
        fs.setlk(file, owner, fcntl.F_WRLCK, owner, owner)
    assert "holds a lock" in daemon.restart(status=1).stderr
    daemon.crash()
    fs.setlk(file, 4096, fcntl.F_UNLCK)
    daemon.restart()
    assert daemon.status()["locks"] == 4096


def test_what_only_a_descriptor_keeps_cannot_migrate(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")

    def refusal() -> str:
        fs.driver.pause()
        assert save(fs) is None
        fs.driver.resume()
        assert fs.write(file, b"x") == 1
        return daemon.log().splitlines()[-1]

    fs.setlk(file, 1, fcntl.F_WRLCK)
    assert "holds a lock" in refusal()
    fs.unlink(ROOT, "file")
    assert "has /file open" in refusal()


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["local", "snapshots", "clone", "smb"])
def test_removed_open_files_outlive_their_directories(lab, kind):
    source = lab.source({"snapshots": "local", "clone": "nfs4.2"}.get(kind, kind))
    daemon = lab.daemon(make_clone(source.server) if kind == "clone" else source, *NEVER)
    fs = lab.virtiofs(daemon)
    outer = fs.mkdir(ROOT, "outer").node
    inner = fs.mkdir(outer, "inner").node
    files = {name: fs.create(inner, name) for name in ("removed", "replaced")}
    fs.close_file(fs.create(inner, "new"))
    for name, file in files.items():
        fs.write(file, name.encode())
    if kind == "snapshots":
        pvnfs("snapshot", "create", "--control", daemon.control, "default", "before")
    fs.unlink(inner, "removed")
    fs.rename(inner, "new", inner, "replaced")
    fs.unlink(inner, "replaced")
    for parent, name, node in (outer, "inner", inner), (ROOT, "outer", outer):
        fs.rmdir(parent, name)
        fs.forget(node)

    for disturb in daemon.crash, daemon.restart:
        disturb()
        for name, file in files.items():
            assert fs.read(file, 10) == name.encode() and fs.getattr(file.node).nlink == 0
    for file in files.values():
        fs.close_file(file)
    assert {entry.name for entry in fs.listdir(ROOT)} <= {".", "..", "load"}
    if kind == "local":
        await_nothing_kept(daemon, source.directory)


@pytest.mark.parametrize("kind", ["local", "clone", pytest.param("smb", marks=pytest.mark.long)])
def test_a_removed_open_file_gets_its_logged_writes(lab, kind):
    source = lab.source("nfs4.2" if kind == "clone" else kind)
    cache = "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", "write-back"
    options = *NEVER, *cache, "--cache-drain-delay", "60"
    daemon = lab.daemon(make_clone(source.server) if kind == "clone" else source, *options)
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "scratch")
    fs.unlink(ROOT, "scratch")
    for data in b"first", b"second":
        fs.write(file, data)
        fs.fsync(file)
        daemon.crash()
        assert fs.read(file, 10) == data
    assert "replaying" in daemon.log()
    fs.close_file(file)


def crash_after(share, command: str, send):
    """The server carries out the next such command, and the daemon never hears of it."""
    share.proxy.refusing = True
    trap = share.proxy.cut_at(command)
    pending = send()
    trap.wait()
    with share.daemon.down():
        share.proxy.refusing = False
    return pending


def test_an_open_file_is_found_after_a_move_that_was_in_flight(lab):
    share = lab.faulty_smb_share()
    fs = share.fs
    here, there = (fs.mkdir(ROOT, name).node for name in ("here", "there"))
    file = fs.create(here, "file")
    folder = fs.mkdir(here, "folder").node
    inside = fs.create(folder, "inside")
    for name in "file", "folder":
        crash_after(
            share, "RENAME", lambda n=name: fs.start.rename(here, n, there, "new" + n)
        ).result()
        assert fs.write(file, b"x") == 1 and fs.write(inside, b"x") == 1


def test_a_crash_leaves_an_smb_symlink_whole_and_other_files_alone(lab):
    share = lab.faulty_smb_share()
    for command in "MAKE", "WRITE":
        made = crash_after(share, command, lambda n=command: share.fs.start.symlink(ROOT, n, "to"))
        assert share.fs.readlink(made.result().node) == "to"
    for name, text in ("full", "data"), ("empty", ""):
        theirs = share.directory / name
        theirs.write_text(text)
        refused = crash_after(share, "CREATE", lambda n=name: share.fs.start.symlink(ROOT, n, "to"))
        assert refused.error() == errno.EEXIST and theirs.read_text() == text


@pytest.mark.parametrize("way", ["unlink", "rename"])
def test_an_open_smb_file_outlives_the_only_one_of_its_names_that_is_known(lab, way):
    source = lab.source("smb")
    other = source.directory / "elsewhere/other"
    other.parent.mkdir()
    for name in "file", "new":
        (source.directory / name).write_text("old")
    os.link(source.directory / "file", other)
    daemon = lab.daemon(source, *NEVER)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("file")
    fs.unlink(ROOT, "file") if way == "unlink" else fs.rename(ROOT, "new", ROOT, "file")
    fs.write(file, b"one")
    daemon.crash()
    fs.write(file, b" two", 3)
    assert fs.getattr(file.node).nlink == 1
    assert fs.link(file.node, ROOT, "again").attr.nlink == 2
    fs.close_file(file)
    assert (other.read_text(), other.stat().st_nlink) == ("one two", 2)


@pytest.mark.parametrize("other", ["other", "elsewhere/other"])
def test_the_hidden_name_of_an_smb_file_that_is_found_by_another_is_not_left_behind(lab, other):
    source = lab.source("smb")
    (source.directory / "elsewhere").mkdir()
    (source.directory / "file").write_text("old")
    os.link(source.directory / "file", source.directory / other)
    daemon = lab.daemon(source, *NEVER)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("file")
    fs.unlink(ROOT, "file")
    fs.close_file(fs.open_path(other))
    for _ in range(2):
        daemon.crash()
        assert fs.getattr(file.node).nlink == 1
    fs.close_file(file)
    assert (source.directory / other).stat().st_nlink == 1


def test_smb_writes_outlive_the_daemon_and_the_server_together(lab):
    share = lab.faulty_smb_share()
    file = share.fs.create(ROOT, "file")
    share.fs.write(file, b"a" * 9000)
    share.fs.write(file, b"b" * 100, 50)
    with share.daemon.down():
        share.proxy.crash()
    share.fs.fsync(file)
    assert not share.proxy.unflushed
    assert (share.directory / "file").read_bytes() == b"a" * 50 + b"b" * 100 + b"a" * 8850


def smb_rival(lab, share):
    server = share.proxy.server
    return lab.virtiofs(lab.daemon(server.url(), *server.login, *NEVER))


def test_an_smb_lock_is_taken_again_or_its_file_fails(lab):
    share = lab.faulty_smb_share()
    kept, lost = (share.fs.create(ROOT, name) for name in ("kept", "lost"))
    for file in kept, lost:
        share.fs.setlk(file, 1, fcntl.F_WRLCK)
    assert "holds a lock" in share.daemon.restart(status=1).stderr
    other = smb_rival(lab, share)
    their_kept, their_lost = (other.open_path(name) for name in ("kept", "lost"))
    with share.daemon.down():
        for file in their_kept, their_lost:
            other.setlk(file, 1, fcntl.F_WRLCK, wait=True)
        other.setlk(their_kept, 1, fcntl.F_UNLCK)

    assert share.fs.write(kept, b"x") == 1
    assert fails(other.start.setlk(their_kept, 1, fcntl.F_WRLCK)) == errno.EAGAIN
    other.setlk(their_lost, 1, fcntl.F_UNLCK)
    start = share.fs.start
    for pending in start.write(lost, b"x"), start.read(lost, 1), start.flush(lost):
        assert fails(pending) == errno.EIO
    assert "cannot lock /lost again" in share.daemon.log()


@pytest.mark.long
def test_an_unlock_in_flight_succeeds_though_another_client_has_the_lock_by_then(lab):
    share = lab.faulty_smb_share()
    file = share.fs.create(ROOT, "file")
    share.fs.setlk(file, 1, fcntl.F_WRLCK, 0, 9)
    other = smb_rival(lab, share)
    theirs = other.open_path("file")
    with share.proxy.lock:
        unlocking = share.fs.start.setlk(file, 1, fcntl.F_UNLCK, 0, 9)
        wait_until(lambda: share.daemon.status()["waiting"], "the request")
        with share.daemon.down():
            share.proxy.cut()
            other.setlk(theirs, 1, fcntl.F_WRLCK, 0, 9, wait=True)
    unlocking.result()
    assert share.fs.write(file, b"x", 100) == 1
