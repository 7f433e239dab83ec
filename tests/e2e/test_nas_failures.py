"""Whatever the NAS or the network does, the guest waits and then carries on, at every version.

For a long run: PVNFS_FAULTS=100 PVNFS_SEED=7 pytest -s tests/e2e/test_nas_failures.py -k load
"""

import errno
import os
import random
import stat

import pytest
from harness.fuse import ROOT
from harness.load import CHANGES_TO_NAMES, Faults, VerifyingLoad
from harness.nfs_wire import DELAY
from harness.programs import PATIENCE, run, wait_until
from harness.proxy import BEFORE, MOMENTS

FAULTS = int(os.environ.get("PVNFS_FAULTS", "10"))
SEED = int(os.environ.get("PVNFS_SEED", "1"))
DATA = random.Random(0).randbytes(300_000)
ABSENT, NO_SPACE, STALE = 2, 28, 70  # the same in every version

# Ganesha ends a grace period only at a half lease, so a short lease keeps restarts short.
GRACE = ("--grace", "4", "--lease", "2")


@pytest.fixture(params=["3", "4.1", "4.2"])
def version(request):
    return request.param


@pytest.mark.parametrize(
    ("version", "server"),
    [("3", ()), ("4.1", ()), ("4.2", ()), ("4.2", GRACE)],
    ids=["3", "4.1", "4.2", "4.2-grace"],
)
@pytest.mark.sanitize
def test_verifying_load(lab, version, server):
    share = lab.faulty_share(version, "--write-pool", "4M", server=server)
    load = VerifyingLoad(share.fs, share.directory, SEED)
    faults = Faults(share.proxy, SEED)
    load.run_under(faults, FAULTS)

    share.proxy.crash()
    load.compare()
    print(f"{load.requests} requests, {share.proxy.forgotten_writes} writes forgotten,", end=" ")
    print(dict(faults.counts))
    assert share.proxy.forgotten_writes and all(lane.steps for lane in load.lanes)
    assert "lost" not in share.daemon.log()


def test_forgotten_writes_never_show(lab, version):
    share = lab.faulty_share(version)
    fs = share.fs
    file = fs.create(ROOT, "a")

    def listed_size():
        return next(e.entry.attr.size for e in fs.listdir(ROOT, plus=True) if e.name == "a")

    views = [
        lambda: len(fs.read(file, 1 << 20)),
        lambda: fs.getattr(file.node).size,
        lambda: fs.lookup(ROOT, "a").attr.size,
        lambda: fs.link(file.node, ROOT, "b").attr.size,
        listed_size,
    ]
    for number, view in enumerate(views):
        fs.write(file, DATA[:1000], number * 1000)
        share.proxy.crash()
        assert view() == (number + 1) * 1000
    assert share.proxy.forgotten_writes
    fs.close_file(file)
    assert (share.directory / "a").read_bytes() == DATA[:1000] * len(views)


def change_every_kind_of_name(share, disturb):
    fs = share.fs

    def disturbed(change, *arguments):
        trap = disturb()
        result = change(*arguments)
        trap.wait()
        return result

    file = disturbed(fs.create, ROOT, "file", 0o604, os.O_RDWR | os.O_EXCL)
    fs.close_file(file)
    assert stat.S_IMODE((share.directory / "file").stat().st_mode) == 0o604
    disturbed(fs.mkdir, ROOT, "directory")
    disturbed(fs.symlink, ROOT, "symlink", "target")
    disturbed(fs.mknod, ROOT, "fifo", stat.S_IFIFO | 0o600)
    assert disturbed(fs.link, file.node, ROOT, "link").attr.nlink == 2
    disturbed(fs.rename, ROOT, "file", ROOT, "symlink")
    assert sorted(os.listdir(share.directory)) == ["directory", "fifo", "link", "symlink"]
    assert (share.directory / "symlink").samefile(share.directory / "link")
    disturbed(fs.rmdir, ROOT, "directory")
    for name in "fifo", "link", "symlink":
        disturbed(fs.unlink, ROOT, name)
    assert not os.listdir(share.directory)


def test_changes_to_names_happen_once(lab, version):
    share = lab.faulty_share(version)
    proxy, changes = share.proxy, (*CHANGES_TO_NAMES, "MKNOD")
    for moment in MOMENTS:
        change_every_kind_of_name(share, lambda at=moment: proxy.cut_at(*changes, moment=at))
    change_every_kind_of_name(share, lambda: proxy.refuse(DELAY, *changes, times=2))


def test_changes_to_names_outlast_a_restart_that_takes_the_reply(lab, version):
    share = lab.faulty_share(version)
    proxy, changes = share.proxy, (*CHANGES_TO_NAMES, "MKNOD")
    change_every_kind_of_name(share, lambda: proxy.cut_at(*changes, meanwhile=proxy.server.restart))


def test_a_lost_reply_does_not_take_another_clients_file(lab, version):
    share = lab.faulty_share(version)
    fs, job = share.fs, share.directory / "job"

    def another_job_comes():
        share.proxy.server.restart()
        job.write_text("second")

    for name, change in [
        ("REMOVE", lambda: fs.unlink(ROOT, "job")),
        ("RENAME", lambda: fs.rename(ROOT, "job", ROOT, "done")),
    ]:
        job.write_text("first")
        trap = share.proxy.cut_at(name, meanwhile=another_job_comes)
        change()
        trap.wait()
        assert job.read_text() == "second"
    assert (share.directory / "done").read_text() == "first"


def test_an_unmarked_file_is_not_taken_for_ones_own(lab, version):
    """A rival's looks the same as one that the server died in making."""
    share = lab.faulty_share(version)
    proxy = share.proxy

    def rival_wins():
        (share.directory / "lock").touch(0o600)
        proxy.server.restart()

    proxy.cut_at("CREATE", "OPEN", moment=BEFORE, meanwhile=rival_wins)
    assert share.fs.start.create(ROOT, "lock", 0o600, os.O_RDWR | os.O_EXCL).error() == errno.EEXIST


def test_a_listing_is_stale_only_if_the_server_insists_or_the_directory_is_gone(lab, version):
    """Ganesha also says so while an entry is being removed."""
    share = lab.faulty_share(version)
    fs, listings = share.fs, ("READDIR", "READDIRPLUS")
    directory = fs.opendir(fs.mkdir(ROOT, "d").node)
    share.proxy.refuse(STALE, *listings, times=6)
    trap = share.proxy.refuse(ABSENT, *listings, times=6)
    assert [entry.name for entry in fs.readdir(directory)] == [".", ".."] and trap.sprung.is_set()
    share.proxy.refuse(STALE, *listings, times=10**6)
    assert fs.start.readdir(directory).error() == errno.ESTALE

    before = sum(share.proxy.calls[name] for name in listings)
    share.proxy.refuse(STALE, "ACCESS")
    assert fs.start.readdir(directory).error() == errno.ESTALE
    assert sum(share.proxy.calls[name] for name in listings) == before + 1


def test_the_log_tells_of_an_outage_once(lab, version):
    share = lab.faulty_share(version, server=GRACE)
    file = share.fs.create(ROOT, "a")
    with share.proxy.server_down():
        writes = [share.fs.start.write(file, DATA, number * len(DATA)) for number in range(3)]
        wait_until(lambda: share.proxy.connections > 4, "several tries to connect")
        assert not any(write.finished for write in writes)
        assert "is back" not in share.daemon.log()
    assert [write.result() for write in writes] == [len(DATA)] * 3
    share.fs.close_file(file)
    assert (share.directory / "a").read_bytes() == DATA * 3
    log = share.daemon.log()
    assert (log.count("is away"), log.count("is back")) == (1, 1), log


def test_time_limit_gives_eio_and_keeps_the_data(lab, version):
    share = lab.faulty_share(version, "--nas-timeout", "1")
    fs = share.fs.start

    def succeed(start, *arguments):
        """A busy machine can run into so short a limit by itself."""
        return wait_until(lambda: not (call := start(*arguments)).error() and call, "it").result()

    (share.directory / "a").touch()
    file = succeed(fs.open, succeed(fs.lookup, ROOT, "a").node)
    share.proxy.refuse(DELAY, "COMMIT", times=10**6)
    succeed(fs.write, file, DATA)
    assert fs.fsync(file).error() == errno.EIO
    with share.proxy.black_hole():
        calls = [fs.read(file, 10), fs.lookup(ROOT, "b"), fs.write(file, DATA), fs.fsync(file)]
        assert [call.error() for call in calls] == [errno.EIO] * len(calls)
    with share.proxy.server_down():
        share.proxy.disarm()
        assert fs.getattr(file.node).error() == errno.EIO
    succeed(fs.fsync, file)
    assert (share.directory / "a").read_bytes() == DATA


@pytest.mark.parametrize("version", ["3", "4.1"])
def test_time_limit_ends_a_call_that_a_live_server_never_answers(lab, version):
    share = lab.faulty_share(version, "--nas-timeout", "1.5")
    fs, proxy = share.fs.start, share.proxy
    connections = proxy.connections
    proxy.rewrite = lambda call, reply: bytes(4) + reply[4:] if call.name == "LOOKUP" else reply
    stuck = fs.lookup(ROOT, "a")
    wait_until(lambda: (fs.statfs().error(), stuck.finished)[1], "the time limit")
    assert stuck.error() == errno.EIO
    wait_until(lambda: not fs.statfs().error(), "the share to carry on")
    # What carried the call is gone, so it cannot take effect after a later one.
    assert proxy.connections > connections if version == "3" else proxy.calls["DESTROY_SESSION"]


@pytest.mark.threads
def test_sigterm_makes_writes_stable(lab, version):
    share = lab.faulty_share(version)
    share.fs.write(share.fs.create(ROOT, "a"), DATA)
    with share.proxy.server_down():
        share.daemon.process.terminate()
    assert share.daemon.process.wait(PATIENCE) == 0
    share.proxy.crash()
    assert (share.directory / "a").read_bytes() == DATA


def test_sigterm_gives_up_aloud(lab, version):
    share = lab.faulty_share(version, "--stop-timeout", "0.3")
    share.proxy.refuse(DELAY, "COMMIT", times=10**6)
    share.fs.write(share.fs.create(ROOT, "a"), DATA)
    with share.proxy.black_hole():
        share.daemon.process.terminate()
        assert share.daemon.process.wait(PATIENCE) == 1
    assert "lost" in share.daemon.log()


def test_full_disk(lab, version):
    directory = lab.directory()
    run("mount", "-t", "tmpfs", "-o", "size=512k", "full", directory)
    lab.callback(run, "umount", "--lazy", directory)
    share = lab.faulty_share(version, directory=directory)
    fs = share.fs

    file, size = fs.create(ROOT, "a"), 0
    while not (write := fs.start.write(file, DATA, size)).error():
        size += write.result()
    assert write.error() == errno.ENOSPC
    assert size and (directory / "a").read_bytes()[:size] == (DATA * 2)[:size]

    # A server that allocates late finds out only at COMMIT.
    fs.setattr(file.node, size=0)
    other = fs.open(file.node)
    share.proxy.refuse(NO_SPACE, "COMMIT")
    fs.write(file, DATA)
    assert [fs.start.fsync(file).error() for _ in range(2)] == [errno.ENOSPC, 0]
    assert fs.start.flush(other).error() == errno.ENOSPC
    assert "No space left" in share.daemon.log()
    assert [fs.start.syncfs().error() for _ in range(2)] == [errno.ENOSPC, 0]
