"""`pvnfs trace record`, `anonymize` and `replay`."""

import errno
import fcntl
import json
import os
import shutil
import signal
import stat
import subprocess

import pytest
from harness.fuse import ROOT
from harness.programs import PATIENCE, PVNFS, TOP, halt, pvnfs, run, wait_until
from harness.trace import IDS, Recording, mix, records, trace
from harness.trees import describe_tree
from harness.virtiofs import fails

USER = 54321
READDIR, MKDIR, RMDIR = 26, 97, 100

MAKEFILE = """
objects = buf.o error.o hash.o health.o histogram.o list.o log.o parse.o util.o words.o
output/library.a: $(addprefix output/,$(filter-out list.o hash.o,$(objects)))
\tar rcs $@.new $^ && mv $@.new $@ && ln -sf library.a output/latest
output/%.o: core/%.c
\tmkdir -p output && gcc -D_GNU_SOURCE -I. -MMD -save-temps=obj -c $< -o $@
"""
BUILD_SCRIPT = "make -sj4 && touch core/log.h core/log.c && make -sj4 && ls -lR && rm -r output"


def assert_replays_alike(path, *target):
    report = trace("replay", path, *target)
    assert report["differences"] == [] and report["complete"]
    assert report["operations"] == mix(path)
    return report


def lay_out_project(top):
    shutil.copytree(TOP / "core", top / "project/core")
    (top / "project/Makefile").write_text(MAKEFILE)
    run("chown", "-R", f"{USER}:{USER + 1}", top / "project")


@pytest.fixture(scope="module")
def built(module_lab):
    """A source build, as recorded and as anonymized."""
    source, folder = module_lab.source("nfs4.2"), module_lab.directory()
    lay_out_project(source.directory)
    mount = module_lab.mount(source)
    with Recording(mount.control, folder / "plain") as recording:
        user = {"user": USER, "group": USER + 1}
        run("sh", "-c", f"cd {mount.path}/project && {BUILD_SCRIPT}", **user)
    assert recording.report["dropped"] == 0
    assert recording.report["total"] == sum(mix(folder / "plain").values())
    (folder / "key").write_bytes(b"sixteen or more bytes")
    pvnfs("trace", "anonymize", folder / "plain", "-o", folder / "hidden", "--key", folder / "key")
    return folder


@pytest.mark.sanitize
def test_anonymizing_leaves_no_name_or_id_and_keeps_the_shape(built):
    plain, hidden = records(built / "plain"), records(built / "hidden")
    assert mix(built / "hidden") == mix(built / "plain")
    assert b"#include" not in (built / "plain").read_bytes()

    def pairs(*fields):
        both = zip(plain, hidden, strict=True)
        both = [(a, b) for a, b in both if a.op > 2 or fields[0] not in ("uid", "gid")]
        return {(getattr(a, field), getattr(b, field)) for a, b in both for field in fields}

    names = pairs("name", "name2") - {(b"", b""), (b".", b"."), (b"..", b"..")}
    for mapping in names, pairs(*IDS) - {(0, 0)}, pairs("uid"), pairs("gid"):
        before, after = map(set, zip(*mapping, strict=True))
        assert len(before) == len(after) == len(mapping) and not before & after
    assert {b"Makefile", b"histogram.o", b"project"} <= {name for name, _ in names}
    assert USER in dict(pairs("uid"))
    data = (built / "hidden").read_bytes()
    assert not [name for name, _ in names if len(name) > 5 and name in data]


def test_the_key_decides(built, tmp_path):
    def anonymized(*options):
        words = "anonymize", built / "plain", "-o", tmp_path / "out", "--json", *options
        assert json.loads(pvnfs("trace", *words).stdout) == {"schema": 1}
        return (tmp_path / "out").read_bytes()

    (tmp_path / "key").write_bytes(b"sixteen or more bytes\n")
    hidden = (built / "hidden").read_bytes()
    assert anonymized("--key", built / "key") == hidden
    assert len({hidden, anonymized("--key", tmp_path / "key"), anonymized(), anonymized()}) == 4
    (tmp_path / "key").write_text("short")
    arguments = built / "plain", "-o", tmp_path / "out", "--key", tmp_path / "key"
    assert "16 to 4096 bytes" in pvnfs("trace", "anonymize", *arguments, status=1).stderr


@pytest.mark.sanitize
@pytest.mark.parametrize("through_socket", [False, True])
def test_a_build_replays_alike_and_touches_nothing(built, lab, source, through_socket):
    lay_out_project(source.directory)
    before = describe_tree(source.directory)
    target = ["--socket-path", lab.daemon(source).socket] if through_socket else [source.url]
    report = assert_replays_alike(built / "hidden", *target, "--pipeline", "32")
    print(report["total"], report["operations"])
    assert report["operations"]["write"] > 50 and report["tree"]["bytes"] > 10_000
    assert report["lag_us"] is None
    assert describe_tree(source.directory) == before


def test_a_build_replays_on_smb(built, lab):
    source = lab.source("smb")
    assert_replays_alike(built / "hidden", source.url, *source.server.login, "--pipeline", "8")


def test_a_sealed_replay_refuses_a_server_that_cannot_encrypt(built, lab):
    server = lab.smb_server("--global", "server max protocol = SMB2_10")
    replay = "trace", "replay", built / "hidden", server.url(), *server.login
    assert "does not offer SMB 3" in pvnfs(*replay, "--seal", status=1).stderr


@pytest.mark.guest
@pytest.mark.long
def test_a_build_in_a_guest(lab, tmp_path):
    source = lab.source("nfs4.2")
    lay_out_project(source.directory)
    daemon = lab.daemon(source)
    guest = lab.guest(daemon)
    with Recording(daemon.control, tmp_path / "plain"):
        guest.run(f"cd /mnt/project && {BUILD_SCRIPT}")
    pvnfs("trace", "anonymize", tmp_path / "plain", "-o", tmp_path / "hidden")
    for pace in ["--pipeline", "64"], ["--speed", "4"]:
        print(assert_replays_alike(tmp_path / "hidden", source.url, *pace)["total"])


def test_times_are_kept_or_scaled(built, lab):
    """Only that it is never early: lateness depends on the machine."""
    calls = [record.start for record in records(built / "hidden") if record.op > 2]
    span = (max(calls) - min(calls)) / 1e9
    speed = span / 0.5
    report = assert_replays_alike(built / "hidden", lab.directory(), "--speed", f"{speed:.6f}")
    assert report["seconds"] >= 0.499 and report["lag_us"]["max"] > 0
    text = pvnfs("trace", "replay", built / "hidden", lab.directory(), "--speed=1000").stdout
    assert "results that differ from the trace: 0" in text and "lag behind" in text


@pytest.fixture(scope="module")
def varied(module_lab):
    """Every kind of operation, on files that were there, and open, before the recording."""
    top, path = module_lab.directory(), module_lab.directory() / "trace"
    for name in "full/inner", "gone/deep", "moved/kid":
        (top / name).mkdir(parents=True)
    for name in "early", "a", "b", "moved/kid/leaf":
        (top / name).write_bytes(bytes(70_000))
    os.link(top / "a", top / "twin")
    os.setxattr(top / "a", "user.colour", b"red")
    (top / "link").symlink_to("/etc/passwd")
    daemon = module_lab.daemon(str(top), "--cache", "never")
    fs = module_lab.virtiofs(daemon)
    early, kid = fs.open_path("early"), fs.resolve("moved/kid")

    with Recording(daemon.control, path):
        assert len(fs.read(early, 8192, 65536)) == 4464
        fs.write(early, b"x" * 100, 80_000)
        assert len(fs.read(early, 8192, 75_000)) == 5100
        fs.unlink(ROOT, "early")
        fs.read(early, 10)
        fs.close_file(early)
        fs.lookup(kid, "leaf")
        fs.rename(ROOT, "moved", ROOT, "arrived")
        fs.close_file(fs.open_path("arrived/kid/leaf"))
        assert fails(fs.start.rmdir(ROOT, "full")) == errno.ENOTEMPTY
        assert fails(fs.start.mkdir(ROOT, "gone")) == errno.EEXIST
        assert fails(fs.start.unlink(ROOT, "nothing")) == errno.ENOENT
        assert fails(fs.start.rmdir(ROOT, "gone")) == errno.ENOTEMPTY
        fs.rmdir(fs.resolve("gone"), "deep")
        fs.rmdir(ROOT, "gone")
        fs.readlink(fs.resolve("link"))
        fs.symlink(ROOT, "way out", "../../..")
        fs.mknod(ROOT, "disk", stat.S_IFBLK | 0o666, 0x0801)
        a, b = fs.open_path("twin"), fs.open_path("b")
        assert fs.getxattr(a.node, "user.colour") == b"red"
        fs.setxattr(b.node, "user.size", b"large")
        fs.listxattr(b.node)
        fs.removexattr(a.node, "user.colour")
        assert fails(fs.start.getxattr(a.node, "user.colour")) == errno.ENODATA
        fs.setlk(a, 1, fcntl.F_WRLCK, 5, 10)
        fs.getlk(a, 2, fcntl.F_RDLCK, 20, 30)
        fs.setlk(a, 1, fcntl.F_UNLCK, 5, 10)
        fs.setlk(b, 1, fcntl.F_RDLCK)
        fs.copy_file_range(a, 0, b, 70_000, 30_000)
        assert len(fs.read(b, 8192, 99_000)) == 1000
        fs.fallocate(b, 0, 200_000)
        fs.lseek(a, 100, os.SEEK_DATA)
        fs.setattr(a.node, size=10, mode=0o6000)
        assert len(fs.read(a, 100)) == 10
        fs.fsync(a)
        fs.link(a.node, kid, "third")
        fs.lookup(ROOT, "a")
        fs.rename(ROOT, "a", ROOT, "b", flags=2)
        fs.close_file(fs.create(kid, "new"))
        fs.getattr(kid)
        fs.listdir(kid, plus=True)
        fs.listdir(kid)
        directory = fs.opendir(kid)
        fs.fsyncdir(directory)
        fs.statfs()
        fs.syncfs()
    return path


@pytest.mark.sanitize
@pytest.mark.parametrize("through_socket", [False, True])
@pytest.mark.parametrize("depth", ["1", "64"])
def test_every_operation_replays_alike(varied, lab, through_socket, depth):
    assert len(mix(varied)) == 35
    top = lab.directory()
    target = lab.daemon(str(top)).socket if through_socket else top
    report = assert_replays_alike(varied, target, "--pipeline", depth, "--keep")
    assert os.listdir(top) == [report["kept_folder"]]
    made = {path.name: path for path in top.rglob("*")}
    assert made["third"].stat().st_nlink == 3 and made["third"].stat().st_mode == 0o100700
    assert made["leaf"].stat().st_size == 70_000 and made["leaf"].parent.parent.name == "arrived"
    assert made["disk"].is_fifo() and os.readlink(made["link"]) == "x" * len("/etc/passwd")


def test_a_listing_keeps_its_place_among_changes_of_names(lab, tmp_path):
    """Its result is not compared, but its latency means little if it meets other entries."""
    daemon = lab.daemon(str(lab.directory()), "--cache", "never")
    with lab.virtiofs(daemon) as fs, Recording(daemon.control, tmp_path / "first"):
        folder, names = fs.mkdir(ROOT, "d").node, [str(number) for number in range(20)]
        listing = fs.opendir(folder)
        for change in fs.mkdir, fs.rmdir:
            for name in names:
                change(folder, name)
            fs.readdir(listing)
            fs.readdir(listing)
    with Recording(daemon.control, tmp_path / "second"):
        assert_replays_alike(tmp_path / "first", daemon.socket, "--pipeline", "64")
    done = records(tmp_path / "second")
    (folder,) = (record.found for record in done if (record.op, record.name) == (MKDIR, b"d"))
    order = [r.op for r in done if r.object == folder and r.op in (READDIR, MKDIR, RMDIR)]
    assert order[:44] == [MKDIR] * 20 + [READDIR] * 2 + [RMDIR] * 20 + [READDIR] * 2


def test_results_that_differ_are_reported(varied, lab):
    report = trace("replay", varied, lab.source("nfs3").url, "--pipeline", "1")
    assert report["differing_by_operation"]["getxattr"] == 2
    found = {(d["operation"], d["traced"], d["replayed"]) for d in report["differences"]}
    assert {("lock", "ok", "EOPNOTSUPP"), ("read", "1000 bytes", "0 bytes")} <= found


@pytest.mark.parametrize("ending", ["interrupted", "does not answer"])
def test_a_replay_that_ends_early_says_so(built, lab, ending):
    top = lab.directory()
    daemon = lab.daemon(str(top))
    speed = "0.00001" if ending == "interrupted" else "0.1"
    command = [PVNFS, "trace", "replay", built / "hidden", daemon.socket, "--speed", speed]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list(top.glob("*/*"))) > 0, "the tree")
        process.terminate() if ending == "interrupted" else daemon.kill()
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1 and ending in errors
    assert ("remove it by hand" in errors) == bool(os.listdir(top)) == (ending != "interrupted")


@pytest.fixture
def long_names(lab):
    """A directory whose listing is more than a socket's buffer holds."""
    top = lab.directory()
    for number in range(2000):
        (top / f"{number:0250}").touch()
    return top


@pytest.mark.sanitize
def test_a_stuck_reader_costs_records_and_never_stalls_the_share(lab, long_names, tmp_path):
    daemon = lab.daemon(str(long_names), "--cache", "never")
    fs = lab.virtiofs(daemon)
    with Recording(daemon.control, tmp_path / "once"):
        fs.listdir(ROOT, size=65536)
    each = len(records(tmp_path / "once")) - 1

    with Recording(daemon.control, tmp_path / "trace") as recording:
        halt(recording.process.pid)
        for _ in range(14):
            fs.listdir(ROOT, size=65536)
        recording.process.send_signal(signal.SIGCONT)
    dropped = recording.report["dropped"]
    assert dropped > 0 and "fell behind" in recording.errors
    assert trace("summary", tmp_path / "trace")["dropped"] == dropped
    kept = [record for record in records(tmp_path / "trace") if record.op not in (1, 2)]
    assert len(kept) + dropped == 14 * each


@pytest.mark.sanitize
@pytest.mark.threads
@pytest.mark.parametrize("ending", ["stop", "kill", "stop while stuck"])
def test_a_recording_outlives_its_daemon(lab, long_names, tmp_path, ending):
    daemon = lab.daemon(str(long_names))
    fs, path = lab.virtiofs(daemon), tmp_path / "trace"
    with Recording(daemon.control, path) as recording:
        second = "record", "default", "-o", tmp_path / "second", "--control", daemon.control
        assert "being recorded already" in pvnfs("trace", *second, status=1).stderr
        fs.mkdir(ROOT, "made")
        wait_until(lambda: b"made" in path.read_bytes(), "the record")
        if ending == "stop while stuck":
            halt(recording.process.pid)
            fs.listdir(ROOT, size=65536)
        daemon.kill() if ending == "kill" else daemon.stop()
        recording.process.send_signal(signal.SIGCONT)
        recording.wait(0 if ending == "stop" else 1)
    assert ("share stopped" if ending == "stop" else "broke off") in recording.errors
    assert mix(path)["mkdir"] == 1 and not (tmp_path / "second").exists()


def test_a_recording_that_cannot_be_written_frees_the_share(lab, tmp_path):
    daemon = lab.daemon(str(lab.directory()))

    def record(share, path, status=1):
        command = "record", share, "-o", path, "--control", daemon.control, "--seconds", "0.05"
        return pvnfs("trace", *command, status=status)

    assert "no share" in record("other", tmp_path / "trace").stderr
    assert "No space left" in record("default", "/dev/full").stderr
    assert "No such file" in record("default", tmp_path / "nowhere/trace").stderr
    record("default", tmp_path / "trace", 0)
    assert mix(tmp_path / "trace") == {}
    result = pvnfs("trace", "replay", tmp_path / "trace", tmp_path, status=1)
    assert "no operation to replay" in result.stderr


@pytest.mark.sanitize
@pytest.mark.parametrize("verb", ["summary", "anonymize", "replay"])
def test_damaged_and_foreign_traces(built, tmp_path, verb):
    good = (built / "plain").read_bytes()
    rest = {"summary": [], "anonymize": ["-o", tmp_path / "out"], "replay": [tmp_path]}[verb]
    for data, complaint in (
        (b"", "is empty"),
        (b"#!/bin/sh\n" * 9, "not a pvnfs trace"),
        (b"\xd4\xc3\xb2\xa1" + bytes(40), "is a packet capture"),
        (good[:8] + b"\2" + good[9:], "format version 2"),
        (good[:20], "cut short"),
        (good[:17] + bytes([good[17] ^ 1]) + good[18:], "damaged in its header"),
        (good[:-12], "cut short"),
        (good[:-13] + bytes([good[-13] ^ 1]) + good[-12:], "damaged after byte"),
        (good + good, "followed by other data"),
    ):
        (tmp_path / "in").write_bytes(data)
        assert complaint in pvnfs("trace", verb, tmp_path / "in", *rest, status=1).stderr
        assert os.listdir(tmp_path) == ["in"]


def test_partial_uses_what_is_whole(built, tmp_path):
    (tmp_path / "cut").write_bytes((built / "plain").read_bytes()[:-12])
    assert mix(tmp_path / "cut", "--partial") == mix(built / "plain")


@pytest.mark.parametrize(
    "words",
    [
        "",
        "record default",
        "import a.pcap -o",
        "summary a b",
        "summary a --speed 2",
        "summary a --cache-size lots",
        "replay a",
        "replay a /tmp --speed 0",
        "replay a /tmp --speed 2 --pipeline 2",
        "replay a /tmp --pipeline 1025",
        "replay a nfs://",
    ],
)
def test_wrong_usage(words):
    assert "pvnfs trace --help" in pvnfs("trace", *words.split(), status=2).stderr


def test_the_daemons_own_syncs_are_not_recorded(lab):
    """Over SMB it syncs for each 8 MiB, and cannot take 16 MiB without."""
    daemon, path = lab.daemon(lab.source("smb")), lab.directory() / "trace"
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")
    with Recording(daemon.control, path):
        for offset in range(0, 24 << 20, 1 << 19):
            fs.write(file, bytes(1 << 19), offset)
        fs.fsync(file)
    assert mix(path) == {"write": 48, "fsync": 1}
