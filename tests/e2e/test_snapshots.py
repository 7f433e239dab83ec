"""`pvnfs snapshot`, seen through host mounts and on the server's side."""

import errno
import os
import shutil
import stat
import struct
import time

import pytest
from harness.cache import KIB, MIB, cache, cache_options, crash, holding_back, read_file
from harness.fuse import ROOT
from harness.programs import PVNFSD, pvnfs, run, shell, wait_until
from harness.snapshots import Target, bytes_used, live_tree, part_of
from harness.trees import describe_tree

CHUNK = 64 * KIB
every_back_end = pytest.mark.parametrize(
    "kind", ["nfs4.2", pytest.param("nfs3", marks=pytest.mark.long), "smb", "local"]
)

BUILD_TREE = """
    mkdir -p a/b/c empty
    seq 40000 >a/b/numbers
    echo one >a/b/c/linked; ln a/b/c/linked other-name
    echo gone >doomed; echo old >replaced; seq 30000 >cut
    truncate -s 3M sparse; echo middle | dd of=sparse bs=1 seek=1500000 conv=notrunc status=none
    ln -s a/b/numbers symlink
    chmod 640 cut; chown 12:34 doomed; touch -d 2001-02-03 replaced
"""
CHANGE_TREE = """
    mv a/b moved; rmdir empty; mkdir a/b
    echo X | dd of=moved/numbers bs=1 seek=70000 conv=notrunc status=none
    echo two >>other-name; rm moved/c/linked doomed symlink
    echo new >fresh; mv fresh replaced
    truncate -s 100 cut; chmod 600 cut
    echo start | dd of=sparse conv=notrunc status=none
"""


def overwrite(path, data, offset=0):
    with path.open("r+b", buffering=0) as file:
        file.seek(offset)
        file.write(data)
        os.fsync(file.fileno())


def errno_of(call, *arguments):
    with pytest.raises(OSError) as failure:
        call(*arguments)
    return failure.value.errno


def mounted(lab, source, *options):
    mount = lab.mount(source, "--cache", "never", *options)
    return mount, Target(mount)


@every_back_end
@pytest.mark.sanitize
def test_from_the_first_snapshot_to_the_last(lab, kind):
    source = lab.source(kind)
    mount, share = mounted(lab, source)
    shell(BUILD_TREE, mount.path)
    before = describe_tree(mount.path)
    assert not (source.directory / ".pvnfs").exists() and not (mount.path / ".snapshots").exists()

    share.snapshot("create", "first")
    shell(CHANGE_TREE, mount.path)
    share.snapshot("create", "second")
    after = describe_tree(mount.path)
    assert not [name for name in os.listdir(mount.path) if name.startswith(".")]
    assert not (mount.path / ".pvnfs").exists()
    assert sorted(os.listdir(mount.path / ".snapshots")) == ["first", "second"]
    assert describe_tree(mount.path / ".snapshots/first") == before
    assert errno_of((mount.path / ".snapshots/first/cut").write_text, "x") == errno.EROFS
    assert (source.directory / "replaced").read_text() == "new\n"
    beside = lab.mount(source, "--snapshot", "first")
    assert describe_tree(beside.path) == before
    beside.stop()

    changes = share.snapshot("diff", "first", "second").stdout
    assert {"A moved", "D doomed", "M cut", "M sparse"} <= set(changes.splitlines())
    assert share.report("diff", "second")["changes"] == []
    assert "mounted" in share.refusal("rollback", "first", "--yes")
    mount.stop()

    idle, on_server = Target(source), live_tree(source.directory)
    assert idle.snapshot("rollback", "first", "--dry-run").stdout == changes
    assert idle.snapshot("rollback", "first", input="n\n", status=1).stdout == changes
    assert live_tree(source.directory) == on_server
    idle.snapshot("rollback", "first", input="y\n")
    mount, share = mounted(lab, source)
    assert describe_tree(mount.path) == before
    assert describe_tree(mount.path / ".snapshots/second") == after

    for name in ("first", "second"):
        share.snapshot("verify", name)
        share.snapshot("delete", name, "--yes")
    assert not (source.directory / ".pvnfs").exists()
    assert describe_tree(mount.path) == before


@every_back_end
def test_a_small_write_to_a_huge_file_saves_one_chunk(lab, kind):
    source = lab.source(kind)
    old, middle = os.urandom(4 * CHUNK), 5 << 30
    (source.directory / "huge").touch()
    os.truncate(source.directory / "huge", 10 << 30)
    overwrite(source.directory / "huge", old, middle)
    mount, share = mounted(lab, source)
    share.snapshot("create", "s")
    overwrite(mount.path / "huge", bytes(8 * KIB), middle + CHUNK)
    assert share.space() == {"s": CHUNK} and bytes_used(source.directory / ".pvnfs/data") == CHUNK
    with (mount.path / ".snapshots/s/huge").open("rb") as file:
        assert os.pread(file.fileno(), len(old), middle) == old


@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_a_reader_outlasts_the_last_snapshot(lab, kind):
    """On SMB, what a reader has open keeps its name after it is removed."""
    source = lab.source(kind)
    (source.directory / "f").write_bytes(b"0")
    mount, share = mounted(lab, source)
    reader, _ = mounted(lab, source, "--readonly")
    for number in range(3):
        share.snapshot("create", "s")
        overwrite(mount.path / "f", b"%d" % (number + 1))
        assert (reader.path / ".snapshots/s/f").read_text() == str(number)
        share.snapshot("delete", "s", "--yes")
        assert share.space() == {}
        lab.daemon(source).stop()
    reader.stop()
    lab.daemon(source)
    assert os.listdir(source.directory) == ["f"]


def test_files_that_are_open_or_unlinked_at_the_instant(lab):
    mount, share = mounted(lab, lab.source("nfs4.2"))
    with (
        (mount.path / "open").open("w+b", buffering=0) as named,
        (mount.path / "unlinked").open("w+b", buffering=0) as nameless,
    ):
        os.unlink(nameless.name)
        for text in (b"before", b", after"):
            named.write(text)
            nameless.write(text)
            if not share.space():
                share.snapshot("create", "s")
        os.unlink(named.name)
        assert os.pread(nameless.fileno(), 99, 0) == os.pread(named.fileno(), 99, 0)
    assert os.listdir(mount.path / ".snapshots/s") == ["open"]
    assert (mount.path / ".snapshots/s/open").read_bytes() == b"before"
    share.snapshot("verify", "s")


def test_deleting_frees_space_in_any_order(lab):
    source = lab.source("local")
    mount, share = mounted(lab, source)
    versions = {name: os.urandom(MIB) for name in "abcde"}
    (mount.path / "f").touch()
    for name, data in versions.items():
        overwrite(mount.path / "f", data)
        share.snapshot("create", name)
    (mount.path / "f").unlink()
    assert share.space() == dict.fromkeys(versions, MIB)

    for name in "ce":
        used = bytes_used(source.directory)
        share.snapshot("delete", name, "--yes")
        assert bytes_used(source.directory) < used - 0.9 * MIB
        del versions[name]
        assert {n: (mount.path / f".snapshots/{n}/f").read_bytes() for n in versions} == versions
    assert share.snapshot("prune", "--keep", "1", "--dry-run").stdout == "a\nb\n"
    assert share.report("prune", "--keep", "1", "--yes")["deleted"] == ["a", "b"]
    assert list(share.space()) == ["d"]


@every_back_end
def test_a_change_behind_the_daemons_back(lab, kind):
    source = lab.source(kind)
    for name in ("spoiled", "sound"):
        (source.directory / name).write_text("old")
    mount, share = mounted(lab, source)
    share.snapshot("create", "s")
    time.sleep(0.1)  # for the server's clock to tick
    overwrite(source.directory / "spoiled", b"new")

    [fault] = share.report("verify", "s", status=1)["faults"]
    assert fault["path"] == "spoiled" and "behind" in fault["detail"]
    assert errno_of((mount.path / ".snapshots/s/spoiled").read_text) == errno.EIO
    assert (mount.path / ".snapshots/s/sound").read_text() == "old"


@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_a_shared_source_takes_only_full_snapshots(lab, kind):
    source = lab.source(kind)
    mount, share = mounted(lab, source, "--shared")
    shell(BUILD_TREE, mount.path)
    before = describe_tree(mount.path)
    assert "--full" in share.refusal("create", "s")
    share.snapshot("create", "s", "--full")
    shell(CHANGE_TREE, lab.mount(source, "--shared").path)
    assert describe_tree(mount.path / ".snapshots/s") == before
    share.snapshot("verify", "s")


def test_a_full_snapshot_is_copied_by_the_server(lab):
    source, data = lab.source("smb"), os.urandom(4 * MIB)
    (source.directory / "f").write_bytes(data)
    daemon = lab.daemon(source)
    Target(daemon).snapshot("create", "s", "--full")
    assert daemon.status()["nas"]["read_bytes"] < MIB
    overwrite(source.directory / "f", b"another client's")
    assert read_file(lab.virtiofs(daemon), ".snapshots/s/f") == data


@pytest.mark.parametrize("kind", ["nfs4.2", "local"])
def test_a_full_nas_keeps_both_versions_whole(lab, kind):
    directory, old = lab.directory(), os.urandom(MIB)
    run("mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "none", directory)
    lab.callback(run, "umount", "--lazy", directory)
    (directory / "f").write_bytes(old)
    (directory / "ballast").touch()
    url = str(directory) if kind == "local" else lab.nfs_server(directory=directory).url("4.2")
    mount, share = mounted(lab, url)
    share.snapshot("create", "s")
    overwrite(mount.path / "f", b"first")
    assert errno_of((directory / "ballast").write_bytes, bytes(4 * MIB)) == errno.ENOSPC

    assert errno_of(overwrite, mount.path / "f", b"second", CHUNK) == errno.ENOSPC
    assert (mount.path / "f").read_bytes() == b"first" + old[5:]
    assert (mount.path / ".snapshots/s/f").read_bytes() == old
    share.snapshot("delete", "s", "--yes")
    overwrite(mount.path / "f", b"second", CHUNK)


def test_saved_data_is_no_more_readable(lab):
    source = lab.source("nfs4.2")
    (source.directory / "secret").write_text("old")
    (source.directory / "secret").chmod(0o600)
    daemon = lab.daemon(source)
    Target(daemon).snapshot("create", "s")
    fs = lab.virtiofs(daemon)
    fs.write(fs.open_path("secret"), b"new")
    fs.setattr(fs.resolve("secret"), mode=0o644)
    assert stat.S_IMODE((source.directory / ".pvnfs").stat().st_mode) == 0o700
    assert errno_of(read_file, fs.as_user(1000, 1000), ".snapshots/s/secret") == errno.EACCES
    assert read_file(fs, ".snapshots/s/secret") == b"old"


def test_a_store_that_another_user_made_is_refused(lab):
    source = lab.source("local")
    store = source.directory / ".pvnfs"
    store.mkdir(0o700)
    (store / "stray").touch()  # an empty store is removed and made again
    os.chown(store, 1000, 1000)
    for options in ([], ["--full"]):
        assert "belongs to another user" in Target(source).refusal("create", "s", *options)


@pytest.mark.parametrize(("kind", "mode"), [("local", 0o700), ("nfs4.2", 0o700), ("nfs3", 0o777)])
def test_a_rollback_that_another_user_planted_is_not_carried_out(lab, kind, mode):
    source = lab.source(kind)
    store = source.directory / ".pvnfs"
    Target(source).snapshot("create", "empty", "--full")
    [copy] = (store / "full").iterdir()
    (store / f"rollback-{copy.name[:16]}").touch()
    os.chown(store, 1000, 1000)
    store.chmod(mode)
    (source.directory / "f").write_text("kept")

    socket = lab.directory() / "fs.sock"
    result = run(PVNFSD, "--socket-path", socket, "--shared-dir", source.url, status=1)
    assert "belongs to another user" in result.stderr
    assert (source.directory / "f").read_text() == "kept"


def test_a_source_that_squashes_root_is_refused(lab):
    source = lab.source("nfs4.2", "--root-squash")
    source.directory.chmod(0o777)
    assert "no_root_squash" in Target(source).refusal("create", "s")
    assert not list(source.directory.iterdir())


def refusal_to_serve(lab, source, *options) -> str:
    place = lab.directory()
    lab.callback(run, "umount", "--lazy", place, status=None)
    return pvnfs("mount", source.url, place, *source.login, *options, status=1).stderr


@pytest.mark.parametrize("kind", ["nfs4.2", "smb"])
def test_one_writer_at_a_time(lab, kind):
    source = lab.source(kind)
    Target(source).snapshot("create", "s")
    first = lab.daemon(source)
    fs = lab.virtiofs(first)
    complaint = refusal_to_serve(lab, source)
    assert f"on host {os.uname().nodename}" in complaint and "pvnfs takeover" in complaint
    assert f"held by share {source.url}" in Target(source).refusal("create", "t")
    lab.daemon(source, "--readonly")

    pvnfs("takeover", source.url, *source.login, "--yes")
    second = lab.daemon(source)
    assert errno_of(fs.mkdir, ROOT, "late") == errno.EROFS
    second.kill()
    lab.virtiofs(lab.daemon(source)).mkdir(ROOT, "after a restart")


def test_a_snapshot_includes_the_write_back_log(lab):
    source = lab.source("nfs4.2")
    (source.directory / "f").write_bytes(b"old")
    daemon = lab.daemon(source, *holding_back(lab))
    fs = lab.virtiofs(daemon)
    file = fs.open_path("f")
    for name in ("one", "two"):
        fs.write(file, name.encode())
        Target(daemon).snapshot("create", name)
    fs.write(file, b"new")
    fs.close_file(file)
    assert cache(daemon, "status")["wear"]["logged_bytes"]
    assert [read_file(fs, f".snapshots/{name}/f") for name in ("one", "two")] == [b"one", b"two"]


def crash_with_a_log(lab):
    source = lab.source("nfs3")
    (source.directory / "f").write_bytes(b"old")
    options = holding_back(lab)
    Target(source).snapshot("create", "s")
    daemon = lab.daemon(source, *options)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("f")
    fs.write(file, b"new")
    fs.fsync(file)
    crash(daemon, fs)
    return source, options


@pytest.mark.parametrize("taken_over", [False, True])
def test_a_writer_that_was_replaced_never_replays_its_log(lab, taken_over):
    source, options = crash_with_a_log(lab)
    if taken_over:
        pvnfs("takeover", source.url, "--yes")
        refused = lab.daemon(source, *options, ready=False)
        wait_until(lambda: "taken it over" in refused.log(), "the refusal")
        refused.kill()
        options += ["--cache-discard-log", "default"]
    fs = lab.virtiofs(lab.daemon(source, *options))
    assert read_file(fs, "f") == (b"old" if taken_over else b"new")
    assert read_file(fs, ".snapshots/s/f") == b"old"
    fs.close_file(fs.open_path("f"))
    assert not list(source.directory.glob(".pvnfs/deposed-*"))


def test_a_log_left_by_a_crash_is_not_replayed_over_a_rollback(lab):
    source, options = crash_with_a_log(lab)
    assert "write-back log" in Target(source).refusal("create", "in-case")
    Target(source).snapshot("rollback", "s", "--yes")
    refused = lab.daemon(source, *options, ready=False)
    wait_until(lambda: "rolled back" in refused.log() or "replaying" in refused.log(), "its start")
    refused.kill()
    assert "replaying" not in refused.log()
    fs = lab.virtiofs(lab.daemon(source, *options, "--cache-discard-log", "default"))
    assert read_file(fs, "f") == b"old"


@pytest.mark.parametrize("kind", ["smb", "local"])
def test_rollback_keeps_a_moved_file_that_it_cannot_restore(lab, kind):
    source = lab.source(kind)
    (source.directory / "data").mkdir()
    (source.directory / "data/f").write_text("old")
    mount, share = mounted(lab, source)
    share.snapshot("create", "s")
    time.sleep(0.1)  # for the server's clock to tick
    overwrite(source.directory / "data/f", b"new")
    (mount.path / "data").rename(mount.path / "moved")
    mount.stop()

    assert "1 files could not be restored" in Target(source).refusal("rollback", "s", "--yes")
    Target(source).snapshot("delete", "s", "--yes")
    assert os.listdir(source.directory) == ["data"]
    assert (source.directory / "data/f").read_text() == "new"


@pytest.mark.parametrize("make", ["echo data >a/f", "touch a/f", "ln -s target a/f", "mkfifo a/f"])
@pytest.mark.parametrize("place", ["early", "z"])
def test_rollback_keeps_a_hard_link_in_a_directory_that_has_moved(lab, make, place):
    source = lab.source("local")
    mount = lab.mount(source)
    shell(f"mkdir a early m z; {make}; ln -P a/f m/g", mount.path)
    Target(mount).snapshot("create", "s")
    (mount.path / "m").rename(mount.path / place / "m")
    mount.stop()
    Target(source).snapshot("rollback", "s", "--yes")
    assert (source.directory / "a/f").lstat().st_ino == (source.directory / "m/g").lstat().st_ino


def test_the_same_on_a_file_system_mounted_inside_the_source(lab):
    source = lab.source("local")
    (inner := source.directory / "inner").mkdir()
    run("mount", "-t", "tmpfs", "none", inner)
    try:
        shell("mkdir a early m; echo data >a/f; ln a/f m/g", inner)
        mount = lab.mount(source)
        Target(mount).snapshot("create", "s")
        (mount.path / "inner/m").rename(mount.path / "inner/early/m")
        mount.stop()
        Target(source).snapshot("rollback", "s", "--yes")
        assert (inner / "a/f").samefile(inner / "m/g")
    finally:
        run("umount", "--lazy", inner)


def test_an_interrupted_rollback_keeps_its_snapshot(lab):
    source = lab.source("local")
    (source.directory / "f").write_text("old")
    idle = Target(source)
    idle.snapshot("create", "s", "--full")
    [copy] = (source.directory / ".pvnfs/full").iterdir()
    (source.directory / f".pvnfs/rollback-{copy.name[:16]}").touch()
    (source.directory / "f").unlink()

    assert "rollback" in idle.refusal("delete", "s", "--yes")
    assert "rollback" in idle.refusal("prune", "--keep", "0", "--yes")
    idle.snapshot("rollback", "s", "--yes")
    idle.snapshot("delete", "s", "--yes")
    assert (source.directory / "f").read_text() == "old"


def test_rollback_through_a_daemon_with_a_relative_source(lab):
    source = part_of(lab.source("local"), "files")
    (source.directory / "f").write_text("old")
    daemon = lab.daemon("files", *cache_options(lab), cwd=source.directory.parent)
    share = Target(daemon)
    share.snapshot("create", "s")
    with lab.virtiofs(daemon) as fs:
        fs.write(fs.open_path("f"), b"new")
        assert read_file(fs, "f") == b"new"
        assert "mounted" in share.refusal("rollback", "s", "--yes")
    wait_until(lambda: not share.snapshot("rollback", "s", "--yes", status=None).returncode, "it")
    assert read_file(lab.virtiofs(daemon), "f") == b"old"


def test_mistakes_get_one_line(lab):
    source = lab.source("local")
    idle = Target(source)
    idle.snapshot("create", "s")
    for status, complaint, *words in [
        (1, "already a snapshot 's'", "create", "s"),
        (1, "letters, digits", "create", "../x"),
        (1, "letters, digits", "create", "x" * 129),
        *((1, "no snapshot 't'", verb, "t") for verb in ("diff", "delete", "rollback", "verify")),
        (2, "--keep", "prune"),
        (2, "give create", "take", "s"),
    ]:
        [line] = idle.snapshot(*words, status=status).stderr.splitlines()
        assert complaint in line
    assert "no snapshot 't'" in refusal_to_serve(lab, source, "--snapshot", "t")
    assert "--yes" in idle.refusal("delete", "s") and list(idle.space()) == ["s"]


def test_a_journal_that_is_damaged_or_newer(lab):
    source = lab.source("local")
    Target(source).snapshot("create", "s")
    [journal] = source.directory.glob(".pvnfs/snapshots-*")
    good = shutil.copy(journal, lab.directory())
    assert journal.read_bytes()[:16] == b"pvnfsjnl" + struct.pack(">II", 1, CHUNK)
    for offset, complaint in [(11, "format version 1"), (60, "is damaged"), (100, "is damaged")]:
        overwrite(journal, b"\x77", offset)
        assert complaint in refusal_to_serve(lab, source)
        shutil.copy(good, journal)
    assert list(Target(source).space()) == ["s"]


def test_a_newer_format_is_refused_where_there_are_only_full_snapshots(lab):
    source = lab.source("local")
    Target(source).snapshot("create", "s", "--full", "--shared")
    header = (b"pvnfsjnl" + struct.pack(">I", 2)).ljust(40, b"\0")
    (source.directory / f".pvnfs/snapshots-{1:016x}").write_bytes(header)
    assert "use a newer pvnfs" in refusal_to_serve(lab, source, "--shared")
    assert "use a newer pvnfs" in Target(source).refusal("delete", "s", "--yes")
