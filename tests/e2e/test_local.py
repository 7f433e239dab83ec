"""What is special to serving a local directory: mounts inside it, and bad directories."""

import errno
import os

import pytest
from harness.fuse import ROOT
from harness.programs import PVNFSD, run

pytestmark = pytest.mark.sanitize


def mount(lab, target, *arguments):
    target.mkdir(exist_ok=True)
    run("mount", *arguments, target)
    lab.callback(run, "umount", "--lazy", target)


def test_mounts_inside_the_share_are_served(lab):
    top = lab.directory()
    for name in "one", "two":
        mount(lab, top / name, "-t", "tmpfs", "-o", "size=1m", "none")
        (top / name / "file").write_text(name)
    mount(lab, top / "one/loop", "--bind", top)
    fs = lab.virtiofs(lab.daemon(str(top)))

    files = [fs.open_path(f"{name}/file") for name in ("one", "two")]
    assert [fs.read(file, 10) for file in files] == [b"one", b"two"]
    assert fs.getattr(files[0].node).ino != fs.getattr(files[1].node).ino
    assert {entry.name for entry in fs.listdir(fs.resolve("one/loop"))} >= {"one", "two"}
    one, two = fs.resolve("one"), fs.resolve("two")
    assert fs.start.rename(one, "file", two, "moved").error() == errno.EXDEV
    space = fs.statfs(one)
    assert space.blocks * space.unit == 1 << 20

    block = bytes(768 << 10)
    assert fs.write(files[0], block) == len(block)
    assert fs.write(files[0], block, len(block)) == 256 << 10
    assert fs.start.write(files[0], block, 1 << 20).error() == errno.ENOSPC
    fs.syncfs()


def test_the_kernels_own_file_systems_stay_shut(lab):
    top = lab.directory()
    mount(lab, top / "proc", "-t", "proc", "none")
    (top / "version").touch()
    run("mount", "--bind", "/proc/version", top / "version")
    lab.callback(run, "umount", "--lazy", top / "version")
    fs = lab.virtiofs(lab.daemon(str(top)))

    proc = fs.resolve("proc")
    assert fs.start.lookup(proc, "self").error() == errno.EACCES
    assert fs.start.opendir(proc).error() == errno.EACCES
    assert fs.start.open(fs.resolve("version"), os.O_RDONLY).error() == errno.EACCES


def test_a_file_keeps_its_handle_when_overlayfs_copies_it_up(lab):
    layers = lab.directory()
    for name in "lower/dir", "upper", "work":
        (layers / name).mkdir(parents=True)
    (layers / "lower/dir/file").write_text("old")
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work"
    mount(lab, layers / "top", "-t", "overlay", "-o", options, "none")
    fs = lab.virtiofs(lab.daemon(str(layers / "top")))

    directory, node = fs.resolve("dir"), fs.resolve("dir/file")
    file = fs.open_path("dir/file")
    fs.write(file, b"newer")
    fs.close_file(file)
    assert fs.getattr(node).size == 5
    assert fs.lookup(directory, "file").node == node


def test_an_id_that_means_no_change_is_not_root(lab):
    top = lab.directory()
    fs = lab.virtiofs(lab.daemon(str(top)))
    for caller in fs.as_user(2**32 - 1, 5), fs.as_user(5, 2**32 - 1):
        assert caller.start.mkdir(ROOT, "dir").error() == errno.EPERM
    assert not list(top.iterdir())


@pytest.mark.parametrize(
    ("path", "cure"),
    [("missing", "create it"), ("file", "name a directory"), ("/proc", "name another directory")],
)
def test_a_bad_directory_is_explained(tmp_path, path, cure):
    (tmp_path / "file").touch()
    share = ["--socket-path", tmp_path / "sock", "--shared-dir", tmp_path / path]
    lines = run(PVNFSD, *share, status=1).stderr.splitlines()
    assert len(lines) == 1 and path in lines[0] and cure in lines[0]
