"""A guest keeps its mount when the serving process dies or restarts."""

import errno
import fcntl
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.fuse import ROOT
from harness.load import VerifyingLoad
from harness.nfs_server import SOURCE_KINDS
from harness.programs import halt, wait_until
from harness.proxy import AFTER, BEFORE
from harness.rival import Rival
from harness.traveller import make_clone
from harness.virtiofs import VirtioFs, fails

KILLS = int(os.environ.get("PVNFS_FAULTS", "8"))
SEED = int(os.environ.get("PVNFS_SEED", "1"))
NEVER = "--cache", "never"

either_way = pytest.mark.parametrize("way", ["crash", "restart"])


def upset(daemon, load, kills: int):
    """Kills and restarts, some of them while the last is still being recovered from."""
    dice = random.Random(SEED)
    for number in range(kills):
        goal = load.requests + dice.choice([0, 1, 10, 100, 300])
        wait_until(lambda goal=goal: load.requests >= goal or load.lanes[0].stopping, "the load")
        time.sleep(dice.random() / 100)
        daemon.crash()
        if number % 10 == 3:
            daemon.restart("--force")


def run_upset(daemon, load):
    with ThreadPoolExecutor() as pool:
        upsetting = pool.submit(upset, daemon, load, KILLS)
        try:
            load.run_until(upsetting.done)
        finally:
            load.lanes[0].stopping = True
        upsetting.result()


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3", "local"])
def test_a_verifying_load_sees_nothing(lab, kind):
    source = lab.source(kind)
    daemon = lab.daemon(source, *NEVER)
    load = VerifyingLoad(lab.virtiofs(daemon), source.directory, SEED)
    run_upset(daemon, load)
    load.compare()
    status = daemon.status()
    assert (status["open_files"], status["errors"]) == (0, 0)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["off", "write-back"])
def test_a_verifying_load_sees_nothing_over_smb(lab, mode):
    source = lab.source("smb")
    cache = "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", mode
    daemon = lab.daemon(source, *NEVER, *cache)
    load = VerifyingLoad(lab.virtiofs(daemon), source.directory, SEED)
    run_upset(daemon, load)
    load.compare(on_smb=True)


def test_a_verifying_load_sees_nothing_with_write_back(lab, nfs_server):
    cache = "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", "write-back"
    daemon = lab.daemon(nfs_server.url(), *NEVER, *cache)
    load = VerifyingLoad(lab.virtiofs(daemon), nfs_server.directory, SEED)
    run_upset(daemon, load)
    load.compare()


@pytest.mark.parametrize("write_back", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_verifying_load_sees_nothing_in_a_clone(lab, nfs_server, write_back):
    url = make_clone(nfs_server)
    mount = lab.mount(url)
    VerifyingLoad.prepare(mount.path)
    (mount.path / "load").unlink()
    mount.stop()
    cache = "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", "write-back"
    daemon = lab.daemon(url, *NEVER, *(cache if write_back else ()))
    with VirtioFs(daemon.socket) as fs:
        load = VerifyingLoad(fs, None, SEED)
        run_upset(daemon, load)
    daemon.stop()
    load.directory = lab.mount(url).path
    load.compare()


@pytest.mark.parametrize("kind", ["nfs4.2", "local", "smb", "clone"])
def test_unsynced_writes_in_and_around_the_log_keep_their_order(lab, kind):
    """A clone's file is first written around the log, and so is any once the budget is spent."""
    source = lab.source("nfs4.2" if kind == "clone" else kind)
    cache = "--cache-dir", lab.directory(), "--cache-size", "64M", "--cache-mode", "write-back"
    options = *NEVER, *cache, "--cache-drain-delay", "3600", "--cache-write-budget", "4M"
    if kind != "clone":
        (source.directory / "load").touch()
    daemon = lab.daemon(make_clone(source.server) if kind == "clone" else source, *options)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("load")
    for count in 1, 2, 100, 150:
        for number in range(count):
            block = bytes([count, number]) * 16384
            fs.write(file, block)
        daemon.crash()
        assert fs.read(file, len(block)) == block
    assert "replaying" in daemon.log() and "write budget" in daemon.log()
    fs.fsync(file)
    fs.close_file(file)
    assert "pvnfs-conflict" not in daemon.log()


@pytest.mark.threads
def test_a_lock_is_never_let_go(lab, nfs_server):
    daemon = lab.daemon(nfs_server.url(), *NEVER)
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "locked")
    fs.setlk(file, 1, fcntl.F_WRLCK, 0, 99)
    fs.setlk(file, 1, fcntl.F_UNLCK, 40, 59)
    waiting = fs.start.setlk(file, 2, fcntl.F_WRLCK, 0, 9, wait=True)
    other = lab.daemon(nfs_server.url(), *NEVER)
    with Rival(other, "locked"):
        for disturb in daemon.crash, daemon.restart, daemon.crash, daemon.crash:
            disturb()
            assert fs.write(file, b"x") == 1
    assert not waiting.finished and daemon.status()["locks"] == 2

    theirs = lab.virtiofs(other)
    their_file = theirs.open_path("locked")
    theirs.setlk(their_file, 1, fcntl.F_WRLCK, 40, 59)
    fs.setlk(file, 1, fcntl.F_UNLCK)
    waiting.result()
    theirs.setlk(their_file, 1, fcntl.F_WRLCK, 10, 99)
    fs.release(file)
    theirs.setlk(their_file, 1, fcntl.F_WRLCK)


@either_way
@pytest.mark.parametrize("kind", [*SOURCE_KINDS, "smb"])
def test_what_the_guest_holds_stays_good(lab, kind, way):
    source = lab.source(kind)
    daemon = lab.daemon(source, *NEVER)
    fs = lab.virtiofs(daemon)
    folder = fs.mkdir(ROOT, "before").node
    file = fs.create(folder, "old", 0o444)
    known = fs.mkdir(folder, "known")
    for number in range(40):
        (source.directory / f"entry{number}").touch()
    listing = fs.opendir(ROOT)
    seen = fs.readdir(listing, size=512)
    fs.write(file, b"first")
    fs.rename(folder, "old", folder, "new")
    fs.rename(ROOT, "before", ROOT, "after")
    gone = fs.open_path("entry0")
    (source.directory / "entry0").unlink()

    daemon.crash() if way == "crash" else daemon.restart("--force")

    fs.write(file, b" second", 5)
    assert fs.read(file, 100) == b"first second"
    assert fs.getattr(known.node).ino == known.attr.ino
    assert fs.lookup(folder, "known").node == known.node
    while page := fs.readdir(listing, seen[-1].offset, 512):
        seen += page
    names = [entry.name for entry in seen if entry.name not in ("entry0", "before", "after")]
    assert sorted(names) == sorted([".", "..", *(f"entry{n}" for n in range(1, 40))])
    if kind in ("local", "smb"):
        assert fails(fs.start.read(gone, 1)) == errno.ESTALE
    fs.release(gone)
    fs.close_file(file)
    assert (source.directory / "after/new").read_bytes() == b"first second"


@either_way
@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3", "smb", "clone"])
def test_a_removed_open_file_lives_until_it_is_closed(lab, kind, way):
    source = lab.source("nfs4.2" if kind == "clone" else kind)
    daemon = lab.daemon(make_clone(source.server) if kind == "clone" else source, *NEVER)
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "scratch")
    fs.write(file, b"kept")
    fs.unlink(ROOT, "scratch")
    for _ in range(2):
        getattr(daemon, way)()
        assert fs.read(file, 10) == b"kept" and fs.getattr(file.node).nlink == 0
        assert {entry.name for entry in fs.listdir(ROOT)} <= {".", "..", "load"}
    fs.close_file(file)
    if kind == "clone":
        assert fails(fs.start.getattr(file.node)) == errno.ESTALE
    else:
        assert not os.listdir(source.directory)


@pytest.mark.parametrize("version", ["4.2", "3"])
def test_uncommitted_writes_and_locks_outlive_the_daemon_and_the_server_together(lab, version):
    share = lab.faulty_share(version, server=["--grace", "60"])
    file = share.fs.create(ROOT, "file")
    if version != "3":
        share.fs.setlk(file, 1, fcntl.F_WRLCK)
    share.fs.write(file, b"a" * 9000)
    share.fs.write(file, b"b" * 100, 50)
    halt(share.daemon.pid)
    share.proxy.crash()
    share.daemon.crash()
    share.fs.fsync(file)
    assert (share.directory / "file").read_bytes() == b"a" * 50 + b"b" * 100 + b"a" * 8850
    assert "lost" not in share.daemon.log()


def prepare_changes(fs) -> dict:
    """Requests that must not take effect twice, each with the calls that carry it out."""
    start = fs.start
    log = fs.create(ROOT, "log")
    fs.write(log, b"one ")
    victim = fs.create(ROOT, "victim")
    fs.write(victim, b"open")
    fs.mkdir(ROOT, "empty")
    return {
        "CREATE OPEN": lambda: start.create(ROOT, "made", 0o444, os.O_RDWR | os.O_EXCL),
        "MKDIR CREATE": lambda: start.mkdir(ROOT, "folder"),
        "SYMLINK CREATE": lambda: start.symlink(ROOT, "pointer", "target"),
        "LINK": lambda: start.link(log.node, ROOT, "second"),
        "RENAME": lambda: start.rename(ROOT, "second", ROOT, "third"),
        "REMOVE": lambda: start.unlink(ROOT, "third"),
        "RMDIR REMOVE": lambda: start.rmdir(ROOT, "empty"),
        "WRITE": lambda: start.write(log, b"two", 4, os.O_APPEND),
        "RENAME hidden": lambda: start.unlink(ROOT, "victim"),
        "REMOVE hidden": lambda: start.release(victim),
    }


@pytest.mark.parametrize("moment", [BEFORE, AFTER])
@pytest.mark.parametrize("version", ["4.2", "3"])
def test_a_request_in_flight_takes_effect_once(lab, version, moment):
    share = lab.faulty_share(version)
    for calls, send in prepare_changes(share.fs).items():
        pid = share.daemon.pid
        share.daemon.crashes += 1
        trap = share.proxy.cut_at(*calls.split(), moment=moment)
        trap.before_cut = lambda pid=pid: os.kill(pid, signal.SIGKILL)
        send().result()
        trap.wait()
        assert share.daemon.pid != pid, calls
    assert sorted(os.listdir(share.directory)) == ["folder", "log", "made", "pointer"]
    assert (share.directory / "log").read_bytes() == b"one two"
    assert (share.directory / "made").stat().st_mode & 0o777 == 0o444
    assert share.daemon.status()["open_files"] == 2


def crash_at(share, *calls: str):
    pid = share.daemon.pid
    share.daemon.crashes += 1
    trap = share.proxy.cut_at(*calls, moment=BEFORE)
    trap.before_cut = lambda: os.kill(pid, signal.SIGKILL)
    return trap


def test_an_open_in_flight_keeps_its_last_chance_and_its_handle_is_not_given_again(lab):
    share = lab.faulty_share("4.2", "--cache", "auto")
    file = share.fs.create(ROOT, "file")
    (share.directory / "file").write_bytes(b"changed")
    assert fails(share.fs.start.open(file.node)) == errno.ESTALE
    trap = crash_at(share, "OPEN")
    again = share.fs.open(file.node)
    trap.wait()
    # The upper half counts the handles that have been chosen: here one for each of three tries.
    assert (again.handle >> 32) - (file.handle >> 32) == 3


def test_a_lost_write_is_reported_through_further_crashes(lab):
    share = lab.faulty_share("4.2", server=["--grace", "60"])
    file = share.fs.create(ROOT, "file")
    share.fs.setlk(file, 1, fcntl.F_WRLCK)
    share.fs.write(file, b"lost")
    with share.daemon.down():
        share.proxy.crash()
        was_unstable = not share.proxy.calls["COMMIT"]  # a slow machine lets it commit unasked
        share.proxy.refuse(errno.ENOSPC, "WRITE")
    share.fs.getattr(ROOT)
    share.daemon.crash()
    trap = crash_at(share, "LOCKU")
    assert share.fs.start.flush(file, 1).error() == errno.ENOSPC or not was_unstable
    trap.wait()
    share.fs.fsync(file)


def test_a_request_that_keeps_crashing_it_fails_alone(lab):
    share = lab.faulty_share("4.2")
    file = share.fs.create(ROOT, "file")
    share.fs.setlk(file, 1, fcntl.F_WRLCK)
    innocent = share.fs.start.setlk(file, 2, fcntl.F_WRLCK, wait=True)
    trap = share.proxy.cut_at("LINK", moment=BEFORE)
    trap.times = 100
    # This waits for the death. A process that saw the cut could send again, and doom the next.
    trap.before_cut = lambda: share.daemon.crash(signal.SIGABRT)

    assert fails(share.fs.start.link(file.node, ROOT, "link")) == errno.EIO
    assert "(link, node 0x1) was in progress in 4 crashes" in share.daemon.log()
    share.fs.setlk(file, 1, fcntl.F_UNLCK)
    innocent.result()


def test_a_paused_guest_gets_its_replies_from_the_next_process(lab):
    share = lab.faulty_share("4.2")
    with share.proxy.black_hole():
        making = share.fs.start.mkdir(ROOT, "folder")
        wait_until(lambda: share.daemon.status()["waiting"], "the request")
        share.fs.driver.pause()
    wait_until(lambda: not share.daemon.status()["waiting"], "its end")
    share.daemon.crash()
    share.fs.driver.resume()
    share.fs.mkdir(making.result().node, "inner")
    assert share.proxy.calls["CREATE"] == 2


def test_a_crash_among_vhost_user_messages_loses_none(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon, queues=4)
    with ThreadPoolExecutor() as pool:
        crashing = pool.submit(lambda: [(time.sleep(0.15), daemon.crash()) for _ in range(KILLS)])
        while not crashing.done():
            asking = fs.start.getattr(ROOT)
            fs.driver.pause()
            fs.driver.resume()
            asking.result()
        crashing.result()


def test_a_guest_that_left_meanwhile_loses_its_locks(lab, nfs_server):
    daemon = lab.daemon(nfs_server.url(), *NEVER)
    fs = lab.virtiofs(daemon)
    fs.setlk(fs.create(ROOT, "file"), 1, fcntl.F_WRLCK)
    fs.create(ROOT, "scratch")
    fs.unlink(ROOT, "scratch")
    halt(daemon.pid)
    fs.close()
    daemon.crash()
    other = lab.virtiofs(lab.daemon(nfs_server.url(), *NEVER))
    other.setlk(other.open_path("file"), 1, fcntl.F_WRLCK, wait=True)
    wait_until(lambda: os.listdir(nfs_server.directory) == ["file"], "the removed file to go")
    lab.virtiofs(daemon).mkdir(ROOT, "next")


def test_killing_the_supervisor_ends_the_daemon(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    daemon.kill()
    with pytest.raises(ConnectionResetError):
        fs.getattr(ROOT)


def test_a_cache_that_logs_nothing_leaves_no_writes_in_doubt(lab):
    top = lab.directory() / "top"
    top.mkdir()
    daemon = lab.daemon(str(top), "--cache-dir", lab.directory(), "--cache-size", "32M")
    lab.virtiofs(daemon)
    top.rename(top.with_name("old"))
    daemon.crash()
    wait_until(lambda: "still trying" in daemon.log(), "the complaint")
    daemon.stop()
    assert "has not confirmed" not in daemon.log()


def test_a_source_that_has_been_replaced_is_not_taken_for_the_old_one(lab):
    top = lab.directory() / "top"
    top.mkdir()
    daemon = lab.daemon(str(top))
    fs = lab.virtiofs(daemon)
    top.rename(top.with_name("old"))
    top.mkdir()
    daemon.crash()
    making = fs.start.mkdir(ROOT, "d")
    wait_until(lambda: "no longer the directory" in daemon.log(), "the complaint")
    assert not making.finished
    fs.close()
    wait_until(lambda: daemon.status()["healthy"], "the new source to be served")
    assert not lab.virtiofs(daemon).listdir(ROOT)[2:]
