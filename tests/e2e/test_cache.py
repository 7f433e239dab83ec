"""The host's cache, through the daemon: hits, sharing, validation, and a store that goes bad."""

import errno
import fcntl
import os
import tempfile
from pathlib import Path

import pytest
from harness.cache import (
    KIB,
    MIB,
    STEP,
    cache,
    cache_options,
    crash,
    let_age,
    nas_reads,
    read_file,
    read_open,
    store_file,
    write_open,
)
from harness.migration import xxh3
from harness.programs import PVNFSD, pvnfs, run, wait_until

SIZES = {"big": 3 * MIB + 1234, "small": 100, "block": 4 * KIB}
TOTAL = sum(SIZES.values())


@pytest.fixture(scope="module")
def server(module_lab):
    """Files that are old enough to trust. A test that changes one has its own."""
    server = module_lab.nfs_server()
    top = server.directory
    for name, size in SIZES.items():
        data = os.urandom(size)
        for tree in ("tree", "copy"):
            (top / tree).mkdir(exist_ok=True)
            (top / tree / name).write_bytes(data)
    for name in ("rewritten", "replaced", "down", "locked", "secret"):
        (top / name).write_bytes(b"1" * STEP)
    (top / "secret").chmod(0o600)
    (top / "hot").write_bytes(os.urandom(6 * MIB))
    (top / "scan").write_bytes(os.urandom(100 * MIB))
    let_age(top / "scan")
    return server


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(prefix="pvnfs-", dir="/var/tmp") as name:
        yield Path(name)


def start(lab, server, options, version="4.2"):
    daemon = lab.daemon(server.url(version), *options)
    return daemon, lab.virtiofs(daemon)


def add_share(lab, daemon, name, url, *options):
    socket = daemon.socket.with_name(f"{name}.sock")
    words = ["--socket-path", socket, "--control", daemon.control, "--cache", "never", *options]
    pvnfs("share", "add", name, url, *words)
    return lab.virtiofs(socket)


def check_tree(fs, server, tree="tree"):
    for name in SIZES:
        assert read_file(fs, f"{tree}/{name}") == (server.directory / tree / name).read_bytes()


def refusal(lab, *options) -> str:
    socket = lab.directory() / "fs.sock"
    words = ["--socket-path", socket, "--shared-dir", lab.directory(), *options]
    return run(PVNFSD, *words, status=1).stderr


@pytest.mark.threads
@pytest.mark.parametrize("medium", ["tmpfs", "disk", "mapped disk", "pmem"])
def test_warm_after_a_stop_and_after_a_crash(lab, server, disk, medium, monkeypatch):
    options = cache_options(lab)
    if "disk" in medium:
        options += ["--cache-dir", disk, "--cache-io", "pmem" if "mapped" in medium else "auto"]
    if medium == "pmem":
        monkeypatch.setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE")
    daemon, fs = start(lab, server, options)
    check_tree(fs, server)
    check_tree(fs, server)
    status = cache(daemon, "status")
    assert (status["io"] == "pmem") == (medium != "disk")
    assert nas_reads(daemon) == TOTAL
    assert status["shares"][0]["cache"]["hit_bytes"] == TOTAL
    assert status["shares"][0]["cache"]["miss_bytes"] == TOTAL
    assert status["index_bytes"] <= status["size_bytes"] * 0.005
    fs.close()
    daemon.stop()

    daemon, fs = start(lab, server, options)
    check_tree(fs, server)
    assert nas_reads(daemon) == 0
    assert TOTAL <= cache(daemon, "status")["used_bytes"] < 1.2 * TOTAL
    assert cache(daemon, "warm", "default", "/copy")["bytes"] == TOTAL
    crash(daemon, fs)

    daemon, fs = start(lab, server, options)
    check_tree(fs, server, "copy")
    assert nas_reads(daemon) == 0


@pytest.mark.threads
def test_shares_merge_their_misses(lab, server):
    proxy = lab.proxy(server)
    daemon = lab.daemon(proxy.url("3"), *cache_options(lab), "--workers", "2")
    guests = [lab.virtiofs(daemon)]
    guests += [add_share(lab, daemon, name, proxy.url("3")) for name in "abc"]
    files = [fs.open_path("hot", os.O_RDONLY) for fs in guests]
    proxy.delay = 0.05
    data = (server.directory / "hot").read_bytes()

    def fetched_for(at: int) -> int:
        before = nas_reads(daemon)
        reads = [fs.start.read(file, 8 * KIB, at) for fs, file in zip(guests, files, strict=True)]
        assert [read.result() for read in reads] == [data[at : at + 8 * KIB]] * 4
        return nas_reads(daemon) - before

    # A share waits only a second for another's fetch, so a stall of the machine spoils a try.
    assert any(fetched_for(at) == 8 * KIB for at in (MIB, 3 * MIB, 5 * MIB))


@pytest.mark.sanitize
@pytest.mark.parametrize("io", ["pmem", "direct"])
def test_copies_are_stored_once_within_a_domain(lab, server, io):
    daemon, fs = start(lab, server, cache_options(lab, "64M", "--cache-io", io))
    check_tree(fs, server)
    check_tree(fs, server, "copy")
    cache(daemon, "flush")
    status = cache(daemon, "status")
    assert status["deduplicated_bytes"] >= TOTAL
    assert status["used_bytes"] < 1.2 * TOTAL

    check_tree(add_share(lab, daemon, "a", server.url("4.2"), "--cache-domain", "other"), server)
    cache(daemon, "flush")
    assert nas_reads(daemon) == 3 * TOTAL
    assert cache(daemon, "status")["deduplicated_bytes"] == status["deduplicated_bytes"]


@pytest.mark.parametrize("version", ["3", "4.2"])
def test_a_hit_needs_the_servers_permission(lab, server, version):
    _, fs = start(lab, server, cache_options(lab), version)
    read_file(fs, "secret")
    with pytest.raises(OSError) as refused:
        read_file(fs.as_user(1000, 1000), "secret")
    assert refused.value.errno == errno.EACCES


def rewrite(path: Path, byte: bytes):
    """Keeps the size and the mtime."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(byte * STEP)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_changes_behind_the_cache_show(lab, server):
    top, options = server.directory, cache_options(lab)
    daemon, fs = start(lab, server, options)
    for name in ("rewritten", "replaced", "down", "locked") * 2:
        assert read_file(fs, name) == b"1" * STEP
    assert nas_reads(daemon) == 4 * STEP

    rewrite(top / "rewritten", b"2")
    assert read_file(fs, "rewritten") == b"2" * STEP
    (top / "replaced").unlink()
    (top / "replaced").write_bytes(b"3" * STEP)
    assert read_file(fs, "replaced") == b"3" * STEP

    file = fs.open_path("locked")
    fs.write(file, b"4" * STEP)
    fs.fsync(file)
    rewrite(top / "locked", b"5")
    fs.setlk(file, 1, fcntl.F_RDLCK)
    assert read_open(fs, file) == b"5" * STEP

    fs.close()
    daemon.stop()
    rewrite(top / "down", b"6")
    assert read_file(start(lab, server, options)[1], "down") == b"6" * STEP


@pytest.mark.parametrize("exclusive", [False, True], ids=["shared", "exclusive"])
def test_samba_is_trusted_across_opens_only_if_exclusive(lab, exclusive):
    """Its ctime is a copy of mtime, so a rewrite can leave no trace."""
    source = lab.source("smb")
    path = source.directory / "f"
    path.write_bytes(b"1" * STEP)
    os.utime(path, (1e9, 1e9))
    options = cache_options(lab, "64M", *["--cache-exclusive"] * exclusive)
    daemon = lab.daemon(source, *options)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("f", os.O_RDONLY)
    assert read_open(fs, file) == read_open(fs, file) == b"1" * STEP
    assert nas_reads(daemon) == STEP
    fs.close_file(file)
    if exclusive:
        fs.close()
        daemon.stop()
        daemon = lab.daemon(source, *options)
        fs = lab.virtiofs(daemon)
        assert read_file(fs, "f") == b"1" * STEP
        assert nas_reads(daemon) == 0
        path.write_bytes(b"2" * STEP)
    else:
        rewrite(path, b"2")
    assert read_file(fs, "f") == b"2" * STEP


def test_a_reused_inode_number_is_another_file(lab, disk):
    """Even for a share that trusts timestamps at once."""
    fs = lab.virtiofs(lab.daemon(str(disk), *cache_options(lab), "--cache-exclusive"))
    for number in range(20):
        (disk / "f").write_bytes(bytes([number]) * KIB)
        assert read_file(fs, "f") == bytes([number]) * KIB
        (disk / "f").unlink()


@pytest.mark.parametrize("mode", ["write-through", "write-back"])
def test_own_writes_stay_cached(lab, server, mode):
    options = cache_options(lab, "64M", "--cache-mode", mode, "--cache-exclusive")
    daemon, fs = start(lab, server, options)
    data = os.urandom(MIB + 10)
    file = fs.create(1, mode)
    write_open(fs, file, data)
    assert read_open(fs, file) == data
    fs.close_file(file)
    assert read_file(fs, mode) == data == (server.directory / mode).read_bytes()
    assert nas_reads(daemon) == 0
    fs.close()
    daemon.stop()

    daemon, fs = start(lab, server, options)
    assert read_file(fs, mode) == data
    assert nas_reads(daemon) == 0


def test_a_scan_leaves_hot_data(lab, server):
    daemon, fs = start(lab, server, cache_options(lab, "16M"))
    for _ in range(3):
        read_file(fs, "hot")
        cache(daemon, "flush")
    assert read_file(fs, "scan") == (server.directory / "scan").read_bytes()
    before = nas_reads(daemon)
    read_file(fs, "hot")
    assert nas_reads(daemon) == before


def test_the_write_budget_outlasts_a_restart(lab, server):
    options = cache_options(lab, "64M", "--cache-write-budget", "2M")
    daemon, fs = start(lab, server, options)
    first = cache(daemon, "status")["wear"]["written_today_bytes"]
    assert read_file(fs, "hot") == (server.directory / "hot").read_bytes()
    cache(daemon, "flush")
    assert first == 0 < cache(daemon, "status")["wear"]["written_bytes"] < 3.5 * MIB
    assert "budget is spent" in daemon.log()
    fs.close()
    daemon.stop()
    daemon, fs = start(lab, server, options)
    assert cache(daemon, "status")["state"] == "over budget"
    check_tree(fs, server)


@pytest.mark.sanitize
def test_damage_within_a_large_unaligned_read_is_not_delivered(lab, server):
    options = cache_options(lab)
    daemon, fs = start(lab, server, options)
    cache(daemon, "warm", "default", "tree/big")
    big, file = (server.directory / "tree/big").read_bytes(), fs.open_path("tree/big")
    offset, size = 5000, 300_001
    assert fs.read(file, size, offset) == big[offset:][:size]

    with store_file(options).open("r+b") as store:
        store.seek(store.read().index(big[21 * 4 * KIB :][: 4 * KIB]) + 9)
        store.write(b"damage")
    assert fs.read(file, size, offset) == big[offset:][:size]
    assert "found damaged data" in daemon.log()


@pytest.mark.sanitize
def test_drop_and_check(lab, server):
    options = cache_options(lab)
    daemon, fs = start(lab, server, options)
    assert cache(daemon, "warm", "default", "tree")["files"] == len(SIZES)
    assert "has no 'absent'" in cache(daemon, "warm", "default", "absent", status=1)
    assert cache(daemon, "check")["checked_bytes"] >= TOTAL

    big = (server.directory / "tree/big").read_bytes()
    with store_file(options).open("r+b") as store:
        content = store.read()
        for block in (3, 300):
            store.seek(content.index(big[block * 4 * KIB :][: 4 * KIB]) + 9)
            store.write(b"damage")
    assert fs.read(fs.open_path("tree/big"), 4 * KIB, 12 * KIB) == big[12 * KIB : 16 * KIB]
    assert "found damaged data" in daemon.log()
    assert cache(daemon, "check", status=1)["damaged_blocks"] == 1
    check_tree(fs, server)

    assert "--yes" in cache(daemon, "drop", status=1)
    would = cache(daemon, "drop", "--dry-run")
    assert would["dry_run"] and would["bytes"] >= TOTAL
    before = nas_reads(daemon)
    check_tree(fs, server)
    cache(daemon, "drop", "--yes")
    assert nas_reads(daemon) == before
    crash(daemon, fs)
    daemon, fs = start(lab, server, options)
    check_tree(fs, server)
    assert nas_reads(daemon) == TOTAL


def test_a_store_that_vanishes_passes_through(lab, server):
    options = cache_options(lab, "64M", "--cache-mode", "write-back")
    daemon, fs = start(lab, server, options)
    cache(daemon, "warm", "default", "tree")
    os.truncate(store_file(options), 0)
    check_tree(fs, server)
    file = fs.create(1, "after")
    fs.write(file, b"safe")
    fs.fsync(file)
    assert (server.directory / "after").read_bytes() == b"safe"
    wait_until(lambda: "straight to their sources" in daemon.log(), "the warning")
    assert cache(daemon, "status", status=1)["state"] == "failed"


def test_no_room_or_a_damaged_store_passes_through(lab, server):
    daemon, fs = start(lab, server, cache_options(lab, "8T"))
    check_tree(fs, server)
    assert "lower --cache-size" in daemon.log()

    options = cache_options(lab)
    store_file(options).write_bytes(b"x" * 16 * MIB)
    daemon, fs = start(lab, server, options)
    check_tree(fs, server)
    assert "--cache-format" in daemon.log()
    fs.close()
    daemon.stop()
    assert "may hold writes" in refusal(lab, *options, "--cache-mode", "write-back")
    assert store_file(options).read_bytes() == b"x" * 16 * MIB


def test_a_newer_store_is_never_overwritten(lab):
    options = cache_options(lab)
    lab.daemon(str(lab.directory()), *options).stop()
    with store_file(options).open("r+b") as store:
        fields = bytearray(store.read(4 * KIB)[8:])
        fields[16] += 1
        store.seek(0)
        store.write(xxh3(bytes(fields), 0).to_bytes(8, "little") + fields)
    before = store_file(options).read_bytes()
    for more in ((), ("--cache-format",)):
        assert "it has format 2" in refusal(lab, *options, *more)
    assert store_file(options).read_bytes() == before


def test_a_block_device_is_formatted_only_if_blank_or_told(lab, server, disk):
    image = disk / "image"
    run("mke2fs", "-q", image, "32M")
    device = run("losetup", "--find", "--show", image).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    before = image.read_bytes()
    assert "--cache-format overwrites it" in refusal(lab, "--cache-device", device)
    assert image.read_bytes() == before

    for reads in (TOTAL, 0):
        daemon, fs = start(lab, server, ["--cache-device", device, "--cache-format"])
        check_tree(fs, server)
        assert nas_reads(daemon) == reads
        assert "is in use" in refusal(lab, "--cache-device", device)
        fs.close()
        daemon.stop()


def test_a_mark_in_a_devices_last_sector_is_seen(lab, disk):
    """Such as a RAID member's. A store ends earlier, at a multiple of 2 MiB."""
    image, size = disk / "image", 33 * MIB + 512
    image.write_bytes(bytes(size - 1) + b"x")
    assert "--cache-format overwrites it" in refusal(lab, "--cache-device", image)
    image.write_bytes(bytes(size))
    daemon = lab.daemon(str(lab.directory()), "--cache-device", image)
    assert cache(daemon, "status")["state"] == "ok"


def test_two_daemons_cannot_share_a_store(lab, server):
    options = cache_options(lab)
    start(lab, server, options)
    assert "is in use" in refusal(lab, *options)


def test_settings_as_people_type_them(lab):
    directory = lab.directory()
    settings = [f"Cache_Dir = {directory}", "cache-size = 32.5 MB", "cache-write-budget = 1.5 GiB"]
    settings += ["cache-mode = WriteBack", "cache-drain-delay = 3600"]
    daemon = lab.service({"a": str(lab.directory())}, *settings)
    fs = lab.virtiofs(daemon)
    fs.write(fs.create(1, "f"), b"x")
    status = cache(daemon, "status")
    assert (status["size_bytes"], status["wear"]["budget_bytes"]) == (32 * MIB, 1536 * MIB)
    assert status["shares"][0]["cache"]["dirty_bytes"] == 1

    for key, value in ("write-budget", "100"), ("size", "1.000G"), ("size", "1,5T"):
        words = [PVNFSD, "--cache-dir", directory, f"--cache-{key}", value]
        assert f"cannot be '{value}'" in run(*words, status=2).stderr


@pytest.mark.guest
def test_in_a_guest(lab, server):
    options = cache_options(lab, "64M", "--cache-mode", "write-back", "--cache-exclusive")
    daemon = lab.daemon(server.url("4.2"), *options[2:])
    lab.guest(daemon).run("""
        cd /mnt
        fio --name=verify --size=4M --rw=randwrite --bs=8k --fsync=16 --verify=crc32c \\
            --verify_state_save=0
        cp -a tree guest && echo 3 >/proc/sys/vm/drop_caches && diff -r tree guest
    """)
    run("diff", "-r", server.directory / "tree", server.directory / "guest")
    counters = daemon.status()["cache"]
    assert counters["hit_bytes"] >= TOTAL
    assert counters["dirty_bytes"] == 0
