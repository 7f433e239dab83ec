"""The write-back log, through the daemon. PVNFS_KILLS sets how often the last test kills it."""

import errno
import fcntl
import os
import random
import struct
import subprocess

import pytest
from harness.cache import KIB, cache, cache_options, crash, holding_back, read_open, store_file
from harness.fuse import ROOT
from harness.nfs_server import Source
from harness.programs import PATIENCE, PVNFS, PVNFSD, run, wait_until

BLOCK = 4 * KIB
KILLS = int(os.environ.get("PVNFS_KILLS", "6"))


def start(lab, source, options):
    daemon = lab.daemon(source, *options)
    return daemon, lab.virtiofs(daemon)


def leave_a_log(lab, source, options, data=b"ours"):
    """Crashes with a synced write to d/f at offset 4 that the source has not seen."""
    path = source.directory / "d/f"
    path.parent.mkdir()
    path.write_bytes(b"old old old")
    daemon, fs = start(lab, source, options)
    file = fs.open_path("d/f")
    fs.write(file, data, 4)
    fs.fsync(file)
    crash(daemon, fs)
    assert path.read_bytes() == b"old old old"
    return path


def test_a_local_log_is_replayed_though_its_disk_has_another_number(lab):
    image, top, options = lab.directory() / "image", lab.directory(), holding_back(lab)
    run("mkfs.ext4", "-q", "-I", "256", image, "8M")
    devices = [run("losetup", "--find", "--show", image).stdout.strip() for _ in range(2)]
    lab.callback(run, "losetup", "--detach", *devices)
    lab.callback(run, "umount", "--lazy", top)
    source = Source("local", str(top), top, None)
    run("mount", devices[0], top)
    path = leave_a_log(lab, source, options)
    wait_until(lambda: not run("umount", top, status=None).returncode, "the disk to be free")
    run("mount", devices[1], top)
    lab.daemon(source, *options)
    assert path.read_bytes() == b"old oursold" and os.listdir(path.parent) == ["f"]


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_what_waits_for_the_drain(lab, kind):
    source = lab.source(kind)
    daemon, fs = start(lab, source, holding_back(lab))
    file, other = fs.create(ROOT, "f"), fs.create(ROOT, "a")
    fs.setlk(file, 1, fcntl.F_WRLCK)
    steps = [
        lambda: fs.setlk(file, 1, fcntl.F_UNLCK),
        lambda: fs.setattr(other.node, size=1),
        lambda: fs.rename(ROOT, "a", ROOT, "b"),
        lambda: fs.unlink(ROOT, "b"),
        lambda: cache(daemon, "flush"),
        lambda: fs.flush(file),
    ]
    for size, step in enumerate(steps, 1):
        fs.write(file, b"x", size - 1)
        fs.fsync(file)
        assert (source.directory / "f").stat().st_size == size - 1
        assert fs.getattr(file.node).size == size
        assert read_open(fs, file) == b"x" * size
        assert daemon.status()["cache"]["dirty_bytes"] == 1
        step()
        assert (source.directory / "f").read_bytes() == b"x" * size


def test_fsync_does_not_need_the_server(lab):
    source = lab.source("nfs3")
    _, fs = start(lab, source, cache_options(lab, "32M", "--cache-mode", "write-back"))
    file = fs.create(ROOT, "f")
    source.server.freeze()
    fs.write(file, b"data")
    fs.fsync(file)
    source.server.thaw()
    wait_until(lambda: (source.directory / "f").read_bytes() == b"data", "the drain")


def test_a_long_flush_shows_progress(lab):
    source = lab.source("nfs3")
    daemon, fs = start(lab, source, holding_back(lab))
    fs.write(fs.create(ROOT, "f"), b"data")
    source.server.freeze()
    command = [PVNFS, "cache", "flush", "--control", daemon.control]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as flush:
        line = flush.stderr.readline()
        source.server.thaw()
        flush.communicate(timeout=PATIENCE)
    assert "1 MiB to go" in line
    assert flush.returncode == 0
    assert (source.directory / "f").read_bytes() == b"data"


@pytest.mark.long
def test_a_backlog_of_barriers_slows_the_writer(lab):
    """Until it knows better, the drain expects 1 ms for each: 20 seconds' worth is 20,000."""
    source = lab.source("nfs3")
    daemon, fs = start(lab, source, cache_options(lab, "1G", "--cache-mode", "write-back"))
    file = fs.create(ROOT, "f")
    source.server.freeze()
    for offset in range(20_001):
        fs.write(file, b"x", offset)
        fs.fsync(file)
    write = fs.start.write(file, b"x", 20_001)
    wait_until(lambda: "room in the write-back log" in str(daemon.status()), "the write to wait")
    source.server.thaw()
    write.result()
    fs.close_file(file)
    assert (source.directory / "f").read_bytes() == b"x" * 20_002


@pytest.mark.parametrize("kind", ["local", "nfs3", "nfs4.2", "smb"])
def test_replay_comes_before_serving(lab, kind):
    source, options = lab.source(kind), holding_back(lab)
    path = leave_a_log(lab, source, options)
    lab.daemon(source, *options, "--cache-mode", "off")
    assert path.read_bytes() == b"old oursold"


@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_a_shares_earlier_writes_are_no_conflict(lab, kind):
    """An SMB server may move the file's times once more when the connection ends."""
    source, options = lab.source(kind), holding_back(lab)
    daemon, fs = start(lab, source, options)
    file = fs.create(ROOT, "f")
    for offset in range(3):
        cache(daemon, "flush")
        fs.write(file, b"x", offset)
        fs.fsync(file)
    crash(daemon, fs)
    lab.daemon(source, *options)
    assert {path.name: path.read_bytes() for path in source.directory.iterdir()} == {"f": b"xxx"}


def test_replay_finds_a_file_that_has_moved(lab):
    source, options = lab.source("local"), holding_back(lab)
    leave_a_log(lab, source, options).parent.rename(source.directory / "e")
    lab.daemon(source, *options)
    assert (source.directory / "e/f").read_bytes() == b"old oursold"


@pytest.mark.parametrize("kind", ["local", "nfs4.2", "smb"])
@pytest.mark.parametrize("removed", [False, True], ids=["changed", "removed"])
def test_a_conflict_keeps_both(lab, kind, removed):
    source, options = lab.source(kind), holding_back(lab)
    path = leave_a_log(lab, source, options)
    if removed:
        path.unlink()
    else:
        path.write_bytes(b"new new new")
    daemon = lab.daemon(source, *options)
    copy = path.with_name("f.pvnfs-conflict-1")
    assert copy.read_bytes() == (b"\0\0\0\0ours" if removed else b"new oursnew")
    assert not path.exists() if removed else path.read_bytes() == b"new new new"
    assert "/d/f.pvnfs-conflict-1" in daemon.status()["last_error"]


def test_damage_names_the_file(lab):
    source, options = lab.source("local"), holding_back(lab)
    leave_a_log(lab, source, options, b"a phrase to find")
    store = store_file(options)
    store.write_bytes(store.read_bytes().replace(b"a phrase to find", b"a phrase to lose"))
    assert "/d/f" in lab.daemon(source, *options).log()
    assert (source.directory / "d/f").read_bytes() == b"old old old"


def test_a_guest_that_outlives_a_crash_hears_of_a_conflict(lab):
    source = lab.source("nfs4.2")
    daemon, fs = start(lab, source, holding_back(lab))
    files = [fs.create(ROOT, name) for name in "ab"]
    for file in files:
        fs.write(file, b"ours")
        fs.fsync(file)
    (source.directory / "a").write_bytes(b"their data")
    daemon.crash()
    fs.fsync(files[1])
    daemon.crash()
    with pytest.raises(OSError) as lost:
        fs.fsync(files[0])
    assert lost.value.errno == errno.EIO
    fs.fsync(files[0])
    assert (source.directory / "a").read_bytes() == b"their data"


def test_a_renamed_share_replays_its_old_log(lab):
    source, options = lab.source("local"), holding_back(lab)
    path = leave_a_log(lab, source, options)
    daemon = lab.service({"renamed": source.url}, f"cache-dir = {store_file(options).parent}")
    assert path.read_bytes() == b"old oursold"
    assert cache(daemon, "status")["logs"] == []


def test_a_log_waits_for_its_own_share_if_that_is_there(lab):
    source, options = lab.source("local"), holding_back(lab)
    path = leave_a_log(lab, source, options)
    shares = {"other": source.url, "default": source.url}
    daemon = lab.service(shares, f"cache-dir = {store_file(options).parent}")
    assert path.read_bytes() == b"old oursold"
    assert "takes over" not in daemon.log()


def test_a_log_goes_only_to_its_own_source(lab):
    source, options = lab.source("local"), holding_back(lab)
    path = leave_a_log(lab, source, options)
    words = [PVNFSD, "--socket-path", lab.directory() / "fs.sock", *options, "--shared-dir"]
    other = lab.directory()
    assert f"{source.url} has not received" in run(*words, other, status=1).stderr
    assert "without --readonly" in run(*words, source.url, "--readonly", status=1).stderr
    lab.daemon(str(other), *options, "--cache-discard-log", "default").stop()
    lab.daemon(source, *options)
    assert path.read_bytes() == b"old old old"


def test_only_a_log_that_is_not_in_use_can_be_dropped(lab):
    source, options = lab.source("local"), holding_back(lab)
    path = leave_a_log(lab, source, options)
    store = f"cache-dir = {store_file(options).parent}"
    settings = store, "cache-mode = write-back", "cache-drain-delay = 3600"
    service = lab.service({"other": str(lab.directory())}, *settings)
    fs = lab.virtiofs(service)
    file = fs.create(ROOT, "f")
    fs.write(file, b"new")
    fs.fsync(file)

    status = cache(service, "status")
    assert status["used_bytes"] >= status["log_bytes"] > 0
    assert "is using its log" in cache(service, "drop", "--log", "other", "--dry-run", status=1)
    assert "needs the name" in cache(service, "drop", "--yes", "--log", status=2)
    would = cache(service, "drop", "--log", "default", "--dry-run")
    assert would.pop("dry_run") and would["bytes"] > 0
    assert cache(service, "drop", "--log=default", "--yes") == would
    assert [log["share"] for log in cache(service, "status")["logs"]] == ["other"]
    service.stop()
    daemon = lab.daemon(source, *options, "--cache-discard-log", "default")
    assert "has no log of a share named default" in daemon.log()
    assert path.read_bytes() == b"old old old"


def block_of(number: int) -> bytes:
    return struct.pack("<Q", number) * (BLOCK // 8)


class History:
    """Groups of writes to two files, with a barrier after each. Write n fills a block with n."""

    BLOCKS = 64

    def __init__(self, directory):
        self.paths = [directory / "a", directory / "b"]
        for path in self.paths:
            path.write_bytes(bytes(self.BLOCKS * BLOCK))
        self.count = 0
        self.restart()

    def restart(self):
        self.start, self.groups = self.at_source(), []

    def at_source(self) -> list[int]:
        data = b"".join(path.read_bytes() for path in self.paths)
        numbers = [struct.unpack_from("<Q", data, at)[0] for at in range(0, len(data), BLOCK)]
        assert data == b"".join(map(block_of, numbers))
        return numbers

    def send_group(self, fs, files, chance):
        places = chance.sample(range(2 * self.BLOCKS), chance.choice([1, 1, 3, 20]))
        self.groups.append({place: self.count + i + 1 for i, place in enumerate(places)})
        self.count += len(places)
        return [
            fs.start.write(files[place // self.BLOCKS], block_of(n), place % self.BLOCKS * BLOCK)
            for place, n in self.groups[-1].items()
        ]

    def whole_groups_at_source(self) -> int:
        """The source must hold some whole groups, part of the next, and nothing else."""
        found, state = self.at_source(), list(self.start)
        whole = 0
        for group in self.groups:
            if not any(number > max(group.values()) for number in found) and any(
                found[place] != number for place, number in group.items()
            ):
                state = [
                    group.get(i) if group.get(i) == found[i] else n for i, n in enumerate(state)
                ]
                break
            state = [group.get(place, number) for place, number in enumerate(state)]
            whole += 1
        assert found == state
        return whole


@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_kills_lose_nothing_that_was_synced(lab, kind):
    source, chance = lab.source(kind), random.Random(1)
    options = cache_options(lab, "16M", "--cache-mode", "write-back", "--cache-drain-delay")
    history, synced = History(source.directory), 0
    for _ in range(KILLS + 1):
        daemon, fs = start(lab, source, [*options, chance.choice(["0.001", "0.02", "60"])])
        assert history.whole_groups_at_source() >= synced
        for copy in source.directory.glob("?.pvnfs-replaced-1"):
            copy.unlink()
        assert sorted(source.directory.iterdir()) == history.paths
        files = [fs.open_path(path.name) for path in history.paths]
        assert [read_open(fs, file) for file in files] == [p.read_bytes() for p in history.paths]

        history.restart()
        synced = chance.randrange(1, 150)
        for _ in range(synced):
            for write in history.send_group(fs, files, chance):
                write.result()
            for file in files:
                fs.fsync(file)
        history.send_group(fs, files, chance)
        crash(daemon, fs)
        source.server.freeze()
        history.whole_groups_at_source()
        source.server.thaw()
