"""Migration at native speed. test_guest_moves.py has QEMU do it."""

import errno
import fcntl
import mmap
import os
import random
import struct

import pytest
from harness import migration
from harness.driver import MEMORY_START, PAGE
from harness.fuse import ROOT
from harness.load import VerifyingLoad
from harness.migration import connect, load, migrate, run_on, save
from harness.programs import pvnfs, wait_until
from harness.rival import Rival
from harness.traveller import make_clone
from harness.virtiofs import VirtioFs, fails

NEVER = "--cache", "never"


def write_back(lab) -> tuple:
    return "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", "write-back"


def move_under_load(fs, daemons, directory, moves=6):
    load = VerifyingLoad(fs, directory, 1)
    moved = 0

    def move_now_and_then() -> bool:
        nonlocal moved
        if load.requests > 150 * (moved + 1) and moved < moves:
            moved += 1
            migrate(fs, daemons[moved % 2])
        return moved == moves

    load.run_until(move_now_and_then)
    return load


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3", "local", "write-back"])
def test_a_verifying_load_moves_to_and_fro(lab, kind):
    source = lab.source("nfs4.2" if kind == "write-back" else kind)
    daemons = [
        lab.daemon(source, *NEVER, *(write_back(lab) if kind == "write-back" else ()))
        for _ in range(2)
    ]
    move_under_load(lab.virtiofs(daemons[0]), daemons, source.directory).compare()


@pytest.mark.threads
def test_locks_waits_and_removed_files_move_along(lab, nfs_server):
    first, second, third = (lab.daemon(nfs_server.url(), *NEVER) for _ in range(3))
    fs = lab.virtiofs(first)
    locked, scratch = fs.create(ROOT, "locked"), fs.create(ROOT, "scratch")
    fs.setlk(locked, 1, fcntl.F_WRLCK)
    waiting = fs.start.setlk(locked, 2, fcntl.F_WRLCK, wait=True)
    fs.write(scratch, b"kept")
    fs.unlink(ROOT, "scratch")

    with Rival(third, "locked"):
        for daemon in second, first, second:
            migrate(fs, daemon)
            assert fs.read(scratch, 10) == b"kept"
        wait_until(lambda: first.status()["standby"], "the source to stand by")
        first.stop()
    assert not waiting.finished
    fs.setlk(locked, 1, fcntl.F_UNLCK)
    waiting.result()
    fs.close_file(scratch)
    assert os.listdir(nfs_server.directory) == ["locked"]


def test_the_right_to_write_moves_along(lab, nfs_server):
    url = make_clone(nfs_server)
    first = lab.daemon(url, *write_back(lab))
    fs = lab.virtiofs(first)
    file = fs.open_path("load")
    fs.write(file, b"first")
    fs.unlink(ROOT, "load")
    second = lab.daemon(url, *write_back(lab))
    with VirtioFs(second.socket, init=False) as intruder:
        assert fails(intruder.start.init()) == errno.EBUSY
    assert f"process {first.pid} on host" in second.log() and second.status()["standby"]

    migrate(fs, second)
    fs.write(file, b" second", 5)
    assert fs.read(file, 12) == b"first second"
    pvnfs("snapshot", "create", "--control", second.control, "default", "moved")
    refused = pvnfs("snapshot", "create", "--control", first.control, "default", "no", status=1)
    assert f"process {second.pid} on host" in refused.stderr


def test_the_writer_of_a_share_with_snapshots_moves_and_goes_on_saving(lab, nfs_server):
    (nfs_server.directory / "file").write_bytes(b"old")
    first = lab.daemon(nfs_server.url(), *NEVER)
    fs = lab.virtiofs(first)
    live = fs.open_path("file")
    pvnfs("snapshot", "create", "--control", first.control, "default", "before")
    saved = fs.open_path(".snapshots/before/file", os.O_RDONLY)
    second = lab.daemon(nfs_server.url(), *NEVER)
    assert second.status()["standby"]
    migrate(fs, second)
    fs.write(live, b"new")
    assert (fs.read(live, 9), fs.read(saved, 9)) == (b"new", b"old")


@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3", "local", "smb", "clone"])
def test_a_listing_goes_on_where_it_was(lab, kind):
    source = lab.source("nfs4.2" if kind == "clone" else kind)
    url = make_clone(source.server) if kind == "clone" else source
    fs = lab.virtiofs(lab.daemon(url, *NEVER))
    names = {f"entry{number}" for number in range(30)}
    for name in names:
        fs.mkdir(ROOT, name)
    listing = fs.opendir(ROOT)
    seen = fs.readdir(listing, size=512)
    assert len(seen) < len(names)
    migrate(fs, lab.daemon(url, *NEVER))
    while page := fs.readdir(listing, seen[-1].offset, 512):
        seen += page
    assert sorted(entry.name for entry in seen if entry.name.startswith("e")) == sorted(names)


def test_a_file_that_is_deleted_meanwhile_fails_alone(lab):
    source = lab.source("local")
    fs = lab.virtiofs(lab.daemon(source))
    gone, kept = fs.create(ROOT, "gone"), fs.create(ROOT, "kept")
    link = connect(lab.daemon(source).socket)
    fs.driver.pause()
    assert load(link, save(fs))
    (source.directory / "gone").unlink()
    (source.directory / "kept").rename(source.directory / "renamed")
    run_on(fs, link)
    assert fails(fs.start.write(gone, b"x")) == errno.ESTALE and fs.write(kept, b"x") == 1
    fs.release(gone)


def test_a_cancelled_migration_leaves_the_source_running(lab, nfs_server):
    first, second, third = (lab.daemon(nfs_server.url(), *NEVER) for _ in range(3))
    fs = lab.virtiofs(first)
    file = fs.create(ROOT, "locked")
    fs.setlk(file, 1, fcntl.F_WRLCK)
    with Rival(third, "locked"):
        fs.driver.pause()
        with connect(second.socket) as link:
            assert load(link, save(fs))
            second.crash()
        wait_until(lambda: second.status()["standby"], "the destination to stand by")
        first.crash()
        fs.driver.resume()
        assert fs.write(file, b"x") == 1
    lab.virtiofs(second).mkdir(ROOT, "d")


def test_a_migration_fails_cleanly_while_the_nas_is_away(lab):
    share = lab.faulty_share("4.2")
    with share.proxy.black_hole():
        making = share.fs.start.mkdir(ROOT, "d")
        wait_until(lambda: share.daemon.status()["waiting"], "the request")
        share.fs.driver.pause()
        assert save(share.fs) is None
        share.fs.driver.resume()
    share.fs.mkdir(making.result().node, "inner")
    assert "cannot migrate: its source does not answer" in share.daemon.log()


@pytest.mark.long
def test_a_guest_restored_after_its_lease_is_told_that_its_lock_is_lost(lab):
    server = lab.nfs_server("--lease", "4")
    first = lab.daemon(server.url(), *NEVER)
    fs = lab.virtiofs(first)
    locked, plain = fs.create(ROOT, "locked"), fs.create(ROOT, "plain")
    fs.setlk(locked, 1, fcntl.F_WRLCK)
    fs.driver.pause()
    state = save(fs)
    first.stop()
    other = lab.virtiofs(lab.daemon(server.url(), *NEVER))
    other.setlk(other.open_path("locked"), 1, fcntl.F_WRLCK, wait=True)

    link = connect(lab.daemon(server.url(), *NEVER).socket)
    assert load(link, state)
    run_on(fs, link)
    assert fails(fs.start.write(locked, b"x")) == errno.EIO and fs.write(plain, b"x") == 1


@pytest.mark.sanitize
def test_state_that_does_not_fit_is_refused_with_the_reason(lab):
    source = lab.source("local")
    fs = lab.virtiofs(lab.daemon(source))
    for number in range(20):
        fs.mkdir(ROOT, f"d{number}")
    fs.driver.pause()
    state = save(fs)
    daemon = lab.daemon(source)
    for target, offered, reason in [
        (daemon, b"", "cut short"),
        (daemon, state[:-1], "cut short"),
        (daemon, random.Random(1).randbytes(5000), "not saved by pvnfsd"),
        (daemon, state[:8] + b"\x63" + state[9:], "has version 99"),
        (daemon, state[:-1] + bytes([state[-1] ^ 1]), "damaged"),
        (lab.daemon(lab.source("local")), state, "another source"),
        (lab.daemon(source, "--max-inodes", "16"), state, "--max-inodes"),
    ]:
        with connect(target.socket) as link:
            assert not load(link, offered)
        assert reason in target.log().splitlines()[-1]
    lab.virtiofs(daemon).lookup(ROOT, "d0")


@pytest.mark.sanitize
def test_a_damaged_record_of_the_root_is_made_anew(lab, nfs_server):
    nfs_server.directory.chmod(0o751)
    daemon = lab.daemon(nfs_server.url(), *NEVER)
    as_directory, as_file = (struct.pack("<IH", 0, mode) for mode in (0o40751, 0o100751))
    with VirtioFs(daemon.socket) as fs:
        fs.driver.pause()
        state = bytes(save(fs))
        assert as_directory in state
        with fs.driver.socket() as link:
            assert load(link, migration.sealed(state.replace(as_directory, as_file)))
        fs.driver.resume()
        fs.mkdir(ROOT, "d")
    assert (nfs_server.directory / "d").is_dir()


def test_half_a_record_of_an_inode_is_dropped(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    whole, half = (fs.mkdir(ROOT, name).node for name in ("whole", "half"))
    fs.driver.pause()
    state = save(fs)
    areas = migration.areas_of(state)
    areas[2] = areas[2][:-128]
    with fs.driver.socket() as link:
        assert load(link, migration.with_areas(state, areas))
    fs.driver.resume()
    assert fails(fs.start.getattr(half)) == errno.ESTALE
    fs.forget(half)
    fs.mkdir(whole, "d")


# Where the damage lands differs from run to run, as in fuzzing.
@pytest.mark.long
@pytest.mark.parametrize("kind", ["nfs4.2", "local"])
def test_records_that_make_no_sense_do_no_harm(lab, kind):
    source = lab.source(kind)
    daemon = lab.daemon(source, *NEVER, "--nas-timeout", "5")
    dice = random.Random(1)
    for number in range(1, int(os.environ.get("PVNFS_FAULTS", "20")) + 1):
        with VirtioFs(daemon.socket) as fs:
            folder = fs.mkdir(ROOT, str(number)).node
            file = fs.create(folder, "file")
            fs.opendir(folder)
            if kind != "local":
                fs.setlk(file, 1, fcntl.F_WRLCK, 10, 20)
                fs.unlink(folder, "file")
            fs.driver.pause()
            state = bytearray(save(fs))
            for place in dice.sample(migration.words_of(state), 6):
                state[place + dice.randrange(8)] = dice.choice([0, 1, 2, 255, dice.randrange(256)])
            with fs.driver.socket() as link:
                assert load(link, migration.sealed(bytes(state)))
            fs.driver.resume()
            fs.start.read(file, 1)
            wait_until(lambda n=number: daemon.log().count("took over") == n, "the take-over")
    lab.virtiofs(daemon).lookup(ROOT, "1")


def test_every_page_that_the_daemon_writes_is_logged(lab, nfs_server):
    (nfs_server.directory / "file").write_bytes(random.Random(1).randbytes(300_000))
    daemon = lab.daemon(nfs_server.url())
    fs = lab.virtiofs(daemon)
    file = fs.open_path("file")
    size = (MEMORY_START + fs.driver.memory_size) // PAGE // 8 + 1
    log_fd = os.memfd_create("log")
    lab.callback(os.close, log_fd)
    os.ftruncate(log_fd, size)
    fs.driver.pause()
    fs.driver.handle.contents.features |= migration.LOG_ALL
    with fs.driver.socket() as link:
        migration.ask(link, migration.SET_LOG_BASE, struct.pack("<QQ", size, 0), [log_fd])
    requests = [
        fs.start.read(file, 200_000, 7),
        fs.start.getattr(ROOT),
        fs.start.lookup(ROOT, "no"),
    ]
    daemon.crash()
    before = fs.driver.memory_in_use()
    fs.driver.resume()
    wait_until(lambda: daemon.status()["requests"] == len(requests), "the replies")
    fs.driver.pause()

    after = fs.driver.memory_in_use()
    changed = {
        (MEMORY_START + at) // PAGE
        for at in range(0, len(before), PAGE)
        if before[at : at + PAGE] != after[at : at + PAGE]
    }
    with mmap.mmap(log_fd, size) as bits:
        logged = {page for page in range(8 * size) if bits[page // 8] >> page % 8 & 1}
    assert len(changed) > 48 and changed <= logged and len(logged) < len(changed) + 10


def test_the_destination_warms_its_cache(lab, nfs_server):
    for name in "open", "read", "untouched":
        (nfs_server.directory / name).write_bytes(os.urandom(1 << 20))
    fs = lab.virtiofs(lab.daemon(nfs_server.url()))
    fs.lookup(ROOT, "untouched")
    opened = fs.open_path("open")

    def read_and_keep() -> bool:
        """The guest keeps no pages of a file that has only just been changed."""
        file = fs.open_path("read")
        fs.read(file, PAGE)
        fs.release(file)
        return file.flags & 2

    wait_until(read_and_keep, "the guest to keep the file's pages")
    second = lab.daemon(nfs_server.url(), "--cache-dir", lab.directory(), "--cache-size", "256M")
    migrate(fs, second)
    wait_until(lambda: second.status()["nas"]["read_bytes"] >= 2 << 20, "the files to be read")
    fs.read(opened, 1 << 20)
    status = second.status()
    assert status["nas"]["read_bytes"] == 2 << 20 and status["cache"]["hit_bytes"] >= 1 << 20
