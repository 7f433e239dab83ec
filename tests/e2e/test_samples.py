"""What each release has stored opens whole. docs/testing.md says what to do if it does not."""

import errno
import fcntl
import json
import lzma
import os
import struct
from pathlib import Path

import pytest
from harness import migration, samples
from harness.cache import cache, nas_reads, read_file
from harness.fuse import ROOT, File, Op
from harness.launcher import environment_for
from harness.programs import PVNFSD, SCRIPTS, pvnfs, run, wait_until
from harness.samples import HOLDER, NEVER, STRANGER, WAITER, digest, source_in, tree_lines
from harness.snapshots import Target, part_of
from harness.trace import mix, trace
from harness.virtiofs import fails
from test_released_names import fields

RELEASES = sorted(folder.name for folder in samples.SAMPLES.iterdir())


@pytest.fixture(scope="module", params=[*RELEASES, pytest.param("new", marks=pytest.mark.long)])
def release(request, module_lab) -> Path:
    if request.param != "new":
        return samples.SAMPLES / request.param
    folder = module_lab.directory()
    run(SCRIPTS / "make-samples", folder)
    return folder


@pytest.fixture
def expected(release) -> dict:
    return json.loads((release / "expected.json").read_text())


def unpack(sample: Path, to: Path) -> Path:
    to.write_bytes(lzma.decompress(sample.read_bytes()))
    return to


@pytest.fixture
def disk(lab, release) -> Path:
    return samples.mount_disk(lab, unpack(release / "disk.xz", lab.directory() / "disk"))


@pytest.fixture
def server(lab, disk):
    return samples.serve(lab, disk)


def test_the_first_release_has_samples():
    assert "0.1.0" in RELEASES


def assert_listed(idle: Target, expected):
    for now, then in zip(idle.report("list")["snapshots"], expected["list"], strict=True):
        assert then.items() <= now.items()


def assert_shown(mount, expected):
    top = mount.path / ".snapshots"
    assert {name: tree_lines(top / name) for name in os.listdir(top)} == expected["shown"]
    mount.stop()


@pytest.mark.parametrize("kind", ["nfs4.2", "local"])
def test_snapshots(lab, server, expected, kind):
    source, expected = source_in(server, kind, kind), expected[f"snapshots {kind}"]
    idle = Target(source)
    if kind != "local":  # it has a clone, and its last writer was killed
        assert "on host sample" in idle.refusal("delete", "two", "--yes")
        pvnfs("takeover", source.url, "--yes")
        assert "clone" in idle.refusal("delete", "two", "--yes")
    assert_listed(idle, expected)

    assert tree_lines(source.directory) == expected["live"]
    assert_shown(lab.mount(source), expected)
    idle.snapshot("rollback", "one", "--yes")
    assert tree_lines(source.directory) == expected["rolled back"]
    assert_shown(lab.mount(source), expected)


def test_clones(lab, server, expected):
    trees = expected["clones"]
    first, second = source_in(server, "clone"), source_in(server, "clone-of-clone")
    top = lab.mount(first).path
    assert tree_lines(top) == trees["clone"]
    (top / "large").write_text("a change on top of the old ones")
    assert tree_lines(top / ".snapshots/inner") == trees["inner"]
    pvnfs("clone", "flatten", second.url, "--yes")
    assert tree_lines(second.directory) == trees["clone-of-clone"]


@pytest.fixture
def smb(lab, release):
    """An origin, its clone, and what they hold."""
    disk = samples.mount_disk(lab, unpack(release / "disk-smb.xz", lab.directory() / "disk"))
    share = samples.serve_smb(lab, disk)
    origin, clone = (part_of(share, name, make=False) for name in ("origin", "clone"))
    return origin, clone, json.loads((release / "expected-smb.json").read_text())


def test_snapshots_on_smb(lab, smb):
    source, _, expected = smb
    idle = Target(source)
    assert "clone" in idle.refusal("delete", "two", "--yes")
    assert_listed(idle, expected)

    assert_shown(lab.mount(source), expected)
    idle.snapshot("rollback", "one", "--yes")
    assert samples.tree_served(lab, source) == expected["shown"]["one"]
    assert_shown(lab.mount(source), expected)


def test_a_clone_on_smb(lab, smb):
    _, clone, expected = smb
    mount = lab.mount(clone)
    assert tree_lines(mount.path) == expected["clone"]
    (mount.path / "large").write_text("a change on top of the old ones")
    assert tree_lines(mount.path / ".snapshots/inner") == expected["inner"]


def test_a_store_with_a_write_back_log(lab, server, release, expected):
    source, folder = source_in(server, "logged"), lab.directory()
    unpack(release / "store.xz", folder / "pvnfs.store")

    def at_source():
        return {path.name: digest(path.read_bytes()) for path in source.directory.iterdir()}

    assert at_source() != expected["log"]
    daemon = lab.daemon(source, *NEVER, "--cache-dir", folder)
    assert at_source() == expected["log"] and not daemon.status()["last_error"]
    assert cache(daemon, "check")["damaged_blocks"] == 0
    before = nas_reads(daemon)
    assert digest(read_file(lab.virtiofs(daemon), "cached")) == expected["log"]["cached"]
    assert nas_reads(daemon) == before


def test_a_trace(lab, release, expected):
    path, expected = release / "trace", expected["trace"]
    assert samples.trace_lines(path, lab.directory()) == expected["records"]
    assert mix(path) == expected["operations"]
    report = trace("replay", path, lab.directory(), "--pipeline", "1")
    assert report["complete"] and report["differences"] == []


def test_imported_traces(lab, release):
    path = release / "trace-imported"
    expected = json.loads((release / "expected-imported.json").read_text())
    assert samples.trace_lines(path, lab.directory()) == expected["records"]
    for name, facts in expected["summaries"].items():
        assert samples.trimmed(trace("summary", release / name), like=facts) == facts
        report = trace("replay", release / name, lab.directory(), "--pipeline", "1")
        assert report["complete"] and report["differences"] == []


def test_a_later_trace_is_refused(lab, release):
    data, later = (release / "trace").read_bytes(), lab.directory() / "later"
    later.write_bytes(data[:8] + b"\x63" + data[9:])
    assert "format version 99" in pvnfs("trace", "summary", later, status=1).stderr


def test_a_restart_from_a_later_daemon_is_refused(lab):
    """A supervisor asks the installed program in this way whether it could take over."""
    folder = lab.directory()
    (folder / "records").write_bytes(struct.pack("<I", 99))
    command = PVNFSD, "--socket-path", folder / "socket", "--shared-dir", lab.directory()
    with (folder / "records").open("rb") as records:
        environment = environment_for(None, folder) | {"PVNFS_TRIAL": str(records.fileno())}
        result = run(*command, env=environment, pass_fds=[records.fileno()], status=1)
    assert "the running daemon has version 99" in result.stdout + result.stderr


def render(results: dict, out: Path) -> tuple[dict, str]:
    """The results as they are saved again, and the report."""
    (out / "results.json").write_text(json.dumps(results))
    pvnfs("bench", "compare", "--out", out, "--render")
    return json.loads((out / "results.json").read_text()), (out / "report.html").read_text()


def test_a_comparison_is_rendered_and_loses_nothing(release, tmp_path):
    then = json.loads((release / "results.json").read_text())
    now, _ = render(then, tmp_path)
    assert set(fields(then)) <= set(fields(now))
    then["summary"] = {"rates": then["summary"]["rates"]}  # verdicts may be judged anew
    assert samples.trimmed(now, like=then) == then


def test_each_of_the_daemons_figures_reaches_the_report(release, tmp_path):
    results = json.loads((release / "results.json").read_text())
    _, before = render(results, tmp_path)
    for name in sorted({name for one in results["runs"] for name in one["daemon"]}):
        for one in results["runs"]:
            if name in one["daemon"]:
                one["daemon"][name] += 1000
        _, after = render(results, tmp_path)
        assert after != before, name
        before = after


def stand_in_for(lab, guest: dict):
    """A paused guest whose ring is as the saved one's was, and the request that waits there."""
    daemon = lab.daemon(lab.source("local"))
    fs, waiting = lab.virtiofs(daemon), None
    file = fs.create(ROOT, "file")
    fs.setlk(file, HOLDER, fcntl.F_WRLCK)
    waits = "waiting descriptor" in guest
    while samples.requests_sent(fs) < guest["requests"] - 2 * waits:
        fs.getattr(ROOT)
    if waits:
        waiting = fs.start.setlk(file, WAITER, fcntl.F_WRLCK, wait=True)
        assert waiting.chain.head == guest["waiting descriptor"]
        wait_until(lambda: daemon.status()["waiting"], "the request")
        fs.getattr(ROOT)
    fs.driver.pause()
    if waits:
        node, handle, _ = guest["files by content"]["open"]
        lock = struct.pack("<4Q2I8x", handle, WAITER, 15, 15, fcntl.F_WRLCK, 1)
        message = fs.message(Op.SETLKW, node, lock)
        fs.driver.poke(waiting.message[0], message[:8] + waiting.unique + message[16:])
    return fs, waiting


def assert_has_its_locks(fs, file, waiting):
    def obstacle(at):
        return fs.getlk(file, STRANGER, fcntl.F_WRLCK, at, at).type

    kinds = {9: fcntl.F_UNLCK, 10: fcntl.F_WRLCK, 19: fcntl.F_WRLCK, 20: fcntl.F_UNLCK}
    kinds |= {29: fcntl.F_UNLCK, 30: fcntl.F_RDLCK, 39: fcntl.F_RDLCK, 40: fcntl.F_UNLCK}
    assert {at: obstacle(at) for at in kinds} == kinds and not waiting.finished
    fs.setlk(file, HOLDER, fcntl.F_UNLCK)
    waiting.result()
    assert [obstacle(at) for at in (10, 15, 30)] == [fcntl.F_UNLCK, fcntl.F_WRLCK, fcntl.F_UNLCK]
    assert fails(fs.start.setlk(file, STRANGER, fcntl.F_RDLCK)) == errno.EAGAIN


@pytest.mark.parametrize("kind", samples.GUEST_KINDS)
def test_a_saved_guest(lab, disk, release, expected, kind):
    guest = expected[f"guest {kind}"]
    source = source_in(samples.serve(lab, disk, guest.get("clients", ())), f"guest-{kind}", kind)
    daemon = lab.daemon(source, *NEVER)
    fs, waiting = stand_in_for(lab, guest)
    link = migration.connect(daemon.socket)
    state = lzma.decompress((release / f"guest-{kind}.xz").read_bytes())
    assert migration.load(link, state), daemon.log()
    migration.run_on(fs, link)

    files = {content: File(*file) for content, file in guest["files by content"].items()}
    for content, file in files.items():
        assert fs.read(file, 100) == content.encode()
    for node, number in guest["inode numbers"]:
        assert fs.getattr(node).ino == number
    if waiting:
        assert_has_its_locks(fs, files["open"], waiting)
    rest = [entry.name for entry in fs.readdir(File(*guest["listing"]), guest["cookie"])]
    assert sorted(guest["listed"] + rest) == sorted([".", "..", *map(str, range(20))])

    fs.write(files["open"], b"O")
    for file in files.values():
        fs.close_file(file, WAITER)
    assert (source.directory / "open").read_text() == "Open"
    assert not list(source.directory.glob(".pvnfs-orphan-*"))
