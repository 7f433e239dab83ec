"""Snapshot and clone commands that fail, are interrupted, or meet something in their way."""

import errno
import os
import subprocess
from contextlib import contextmanager

import pytest
from harness.cache import MIB, crash, holding_back, read_file
from harness.fuse import ROOT
from harness.nfs_server import Source
from harness.programs import PATIENCE, PVNFS, PVNFSD, pvnfs, run, wait_until
from harness.snapshots import Target, live_tree, part_of


def unmounted(share, name):
    """A daemon learns a moment late that its guest has gone."""
    wait_until(
        lambda: "mounted" not in share.snapshot("rollback", name, input="n\n", status=1).stderr,
        "the guest to go",
    )


@contextmanager
def asking(share, *words):
    """Gives a command that has checked all it can, and waits for a yes."""
    command = PVNFS, "snapshot", words[0], share.name, *words[1:], *share.options
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        said = ""
        while not said.endswith("[y/N] "):
            said += (letter := process.stderr.read(1))
            assert letter, said
        try:
            yield process
        finally:
            process.kill()


def test_a_guest_that_mounts_while_a_rollback_asks(lab):
    source = lab.source("local")
    daemon = lab.daemon(source)
    share = Target(daemon)
    share.snapshot("create", "s")
    (source.directory / "new").touch()
    with asking(share, "rollback", "s") as rollback:
        lab.virtiofs(daemon).lookup(ROOT, "new")
        assert "mounted" in rollback.communicate("y\n", PATIENCE)[1] and rollback.returncode == 1
    assert (source.directory / "new").exists()


@pytest.mark.parametrize("cure", ["again", "restart"])
@pytest.mark.sanitize
def test_half_a_rollback_is_never_served(lab, cure):
    directory, old = lab.directory(), os.urandom(MIB)
    run("mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "none", directory)
    lab.callback(run, "umount", "--lazy", directory)
    source = part_of(Source("local", str(directory), directory, None), "files")
    (source.directory / "big").write_bytes(old)
    daemon = lab.daemon(source)
    share = Target(daemon)
    share.snapshot("create", "s", "--full")
    (source.directory / "big").unlink()
    (source.directory / "added").touch()
    with pytest.raises(OSError, match="No space"):
        (directory / "ballast").write_bytes(bytes(4 * MIB))
    os.truncate(directory / "ballast", 2 * MIB)

    assert "stopped part of the way" in share.refusal("rollback", "s", "--yes")
    assert not (source.directory / "added").exists()
    with lab.virtiofs(daemon) as fs:
        for call, *arguments in [(fs.lookup, "big"), (fs.mkdir, "d"), (fs.opendir,)]:
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                call(ROOT, *arguments)
    assert "interrupted" in share.refusal("delete", "s", "--yes")
    assert "interrupted" in share.refusal("create", "t")
    serving = PVNFSD, "--socket-path", lab.directory() / "fs.sock", "--shared-dir", source.url
    assert "rollback has not finished" in run(*serving, "--readonly", status=1).stderr
    assert read_file(lab.virtiofs(lab.daemon(source, "--snapshot", "s")), "big") == old

    if cure == "restart":
        daemon.stop()
        assert "cannot finish an interrupted rollback" in run(*serving, status=1).stderr
    (directory / "ballast").unlink()
    if cure == "restart":
        daemon = lab.daemon(source)
    else:
        unmounted(share, "s")
        share.snapshot("rollback", "s", "--yes")
    assert read_file(lab.virtiofs(daemon), "big") == old


def test_a_directory_that_another_client_removed_does_not_stop_a_rollback(lab):
    source = lab.source("local")
    run("sh", "-ec", "mkdir d; touch d/f z", cwd=source.directory)
    Target(source).snapshot("create", "s")
    mount = lab.mount(source)
    run("sh", "-ec", "mv d moved; rm z", cwd=mount.path)
    mount.stop()
    run("rm", "-r", source.directory / "moved")
    assert "1 files could not be restored" in Target(source).refusal("rollback", "s", "--yes")
    assert os.listdir(lab.mount(source).path) == ["z"]


@pytest.mark.long
def test_a_rollback_outlasts_its_command(lab):
    """The daemon first looks for its client after 1,000 files."""
    source = lab.source("nfs3")
    for number in range(1100):
        (source.directory / f"{number:04}").touch()
    daemon = lab.daemon(source)
    share = Target(daemon)
    share.snapshot("create", "s")
    with lab.virtiofs(daemon) as fs:
        fs.unlink(ROOT, "1099")
    unmounted(share, "s")
    with asking(share, "rollback", "s") as rollback:
        rollback.stdin.write("y\n")
        rollback.stdin.flush()
        wait_until(
            lambda: rollback.poll() is not None or list(source.directory.glob(".pvnfs/rollback-*")),
            "the rollback to begin",
        )
    lab.virtiofs(daemon).lookup(ROOT, "1099")


@pytest.mark.parametrize("kind", [pytest.param("nfs4.2", marks=pytest.mark.long), "local"])
def test_a_nas_own_snapshots_pass_through(lab, kind):
    top = lab.source(kind)
    source, clone = part_of(top, "origin"), part_of(top, "clone")
    own = [source.directory / name for name in (".snapshot", "a/.zfs")]
    for directory in own:
        (directory / "old").mkdir(parents=True)
    (source.directory / "a/.snapshot").write_text("only a file")
    idle = Target(source)
    idle.snapshot("create", "instant")
    idle.snapshot("create", "full", "--full")
    idle.snapshot("create", "as-they-come", "--full", "--shared")
    assert not list(source.directory.glob(".pvnfs/full/**/old"))
    assert len(list(source.directory.glob(".pvnfs/full/*/a/.snapshot"))) == 2
    for directory in own:
        (directory / "old").rename(directory / "new")
    expected = live_tree(source.directory)

    for name in idle.space():
        mount = lab.mount(source)
        assert os.listdir(mount.path / ".snapshot") == ["new"]
        assert os.listdir(mount.path / ".snapshots" / name) == ["a"]
        run("sh", "-ec", "mkdir -p added/.snapshot/x; rm a/.snapshot", cwd=mount.path)
        mount.stop()
        assert idle.snapshot("rollback", name, "--yes").stdout == "A added\nD a/.snapshot\n"
        assert live_tree(source.directory).keys() == expected.keys()
        idle.snapshot("verify", name)

    idle.clone("instant", clone)
    mount = lab.mount(clone)
    (mount.path / ".snapshot/made-here").mkdir(parents=True)
    mount.stop()
    pvnfs("clone", "flatten", clone.url)
    assert sorted(live_tree(clone.directory)) == [
        ".snapshot",
        ".snapshot/made-here",
        "a",
        "a/.snapshot",
    ]


@pytest.mark.parametrize("cure", ["replay", "takeover"])
def test_idle_commands_wait_for_a_crashed_daemons_log(lab, cure):
    top = lab.source("nfs3")
    origin, clone = part_of(top, "origin"), part_of(top, "clone")
    (origin.directory / "f").write_bytes(b"old")
    Target(origin).snapshot("create", "base")
    Target(origin).clone("base", clone)
    options = holding_back(lab)
    daemon = lab.daemon(clone, *options)
    fs = lab.virtiofs(daemon)
    file = fs.open_path("f")
    fs.write(file, b"new")
    fs.fsync(file)
    crash(daemon, fs)

    for _ in range(2):
        assert "write-back log" in Target(clone).refusal("create", "s")
        assert "write-back log" in pvnfs("clone", "flatten", clone.url, status=1).stderr
    if cure == "replay":
        lab.daemon(clone, *options).stop()
    else:
        pvnfs("takeover", clone.url, "--yes")
    pvnfs("clone", "flatten", clone.url)
    assert (clone.directory / "f").read_bytes() == b"new" or cure == "takeover"


def test_shared_counts_for_a_running_share(lab):
    source = lab.source("local")
    share = Target(lab.daemon(source))
    lab.daemon(source)
    assert "--full" in share.refusal("create", "s", "--shared")
    assert "another share" in share.refusal("create", "s", "--full")
    share.snapshot("create", "s", "--full", "--shared")


def test_a_full_snapshot_that_was_about_to_go_is_kept_for_a_new_clone(lab):
    top = lab.source("local")
    origin, clone = part_of(top, "origin"), part_of(top, "clone")
    (origin.directory / "f").write_bytes(b"old")
    Target(origin).snapshot("create", "s", "--full")
    Target(origin).clone("s", clone)
    (copy,) = origin.directory.glob(".pvnfs/full/*")
    copy.rename(copy.with_name(f"closing-{copy.name}"))
    lab.daemon(origin)
    assert read_file(lab.virtiofs(lab.daemon(clone)), "f") == b"old"
