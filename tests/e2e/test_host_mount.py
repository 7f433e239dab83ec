"""`pvnfs mount` itself, and what depends on how the source is set up."""

import errno
import mmap
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness.mount import is_mounted
from harness.programs import PATIENCE, PVNFS, pvnfs, run, wait_until


def mount_tmpfs(lab, path, size="16m"):
    path.mkdir(exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "none", path)
    lab.callback(run, "umount", "--lazy", path)
    return path


def test_returns_once_mounted_and_ends_with_umount(lab, nfs_server):
    place, control = lab.directory(), lab.directory() / "control.sock"
    lab.callback(run, "umount", "--lazy", place, status=None)
    result = pvnfs("mount", nfs_server.url("3"), place, "--control", control)
    assert "locks stay inside the guest" in result.stderr
    (place / "f").write_text("data")
    assert (nfs_server.directory / "f").read_text() == "data"
    run("umount", place)
    wait_until(lambda: not control.exists(), "the daemon to end")


def test_a_signal_to_the_callers_group_spares_the_mount(lab):
    place, control = lab.directory(), lab.directory() / "control.sock"
    lab.callback(run, "umount", "--lazy", place, status=None)
    command = [PVNFS, "mount", lab.directory(), place, "--control", control]
    caller = subprocess.Popen(command, start_new_session=True)
    assert caller.wait(PATIENCE) == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(caller.pid, 0)
    run("umount", place)
    wait_until(lambda: not control.exists(), "the daemon to end")


def test_sigterm_unmounts(lab):
    mount = lab.mount(lab.source("local"))
    mount.process.terminate()
    assert mount.process.wait(PATIENCE) == 0 and not is_mounted(mount.path)


def test_a_snapshot_is_mounted_read_only(lab):
    source = lab.source("local")
    pvnfs("snapshot", "create", source.url, "s")
    for options in ["--snapshot", "s"], ["--snapshot=s"], ["--readonly=yes"]:
        assert os.statvfs(lab.mount(source, *options).path).f_flag & os.ST_RDONLY


def test_a_failure_leaves_nothing_mounted(lab, nfs_server):
    place = lab.directory()
    for status, complaint, *arguments in [
        (1, "/export/absent", nfs_server.url(path="/export/absent"), place),
        (2, "unknown option '--colour'", nfs_server.url(), place, "--colour"),
        (2, "has no socket", nfs_server.url(), place, "--socket-path", lab.directory() / "s"),
        (2, "already has its --shared-dir", nfs_server.url(), place, "--shared-dir", "/srv"),
        (1, "one lies inside the other", place.parent, place),
        (1, "give a directory that exists", nfs_server.url(), place / "absent"),
    ]:
        [line] = pvnfs("mount", *arguments, status=status).stderr.splitlines()
        assert complaint in line and not is_mounted(place)


def test_inode_numbers_differ_across_file_systems(lab):
    top = lab.directory()
    for name in "a", "b":
        (mount_tmpfs(lab, top / name) / "f").write_text(name)
    os.link(top / "a/f", top / "a/g")
    assert (top / "a/f").stat().st_ino == (top / "b/f").stat().st_ino
    mount = lab.mount(str(top)).path
    numbers = {name: (mount / name).stat().st_ino for name in (".", "a", "b", "a/f", "b/f")}
    assert len(set(numbers.values())) == 5 and numbers["."] == top.stat().st_ino
    assert {entry.inode() for entry in os.scandir(mount / "a")} == {numbers["a/f"]}


@pytest.mark.parametrize("version", ["3", "4.2"])
@pytest.mark.parametrize("mapped", [False, True], ids=["write", "mmap"])
def test_a_full_disk_is_reported(lab, version, mapped):
    server = lab.nfs_server(directory=mount_tmpfs(lab, lab.directory(), "1m"))
    path = lab.mount(server.url(version)).path / "f"
    with pytest.raises(OSError) as raised, path.open("w+b", buffering=0) as file:
        if mapped:
            file.truncate(4 << 20)
            with mmap.mmap(file.fileno(), 0) as memory:
                memory[:] = b"x" * len(memory)
        else:
            for _ in range(64):
                file.write(b"x" * 65536)
        os.fsync(file.fileno())
    assert raised.value.errno == errno.ENOSPC
    path.unlink()
    wait_until(lambda: not any(server.directory.iterdir()), "the space")
    path.write_text("room again")


@pytest.mark.parametrize("version", ["3", "4.2"])
def test_write_back_on_a_root_squashed_export_is_the_openers(lab, version):
    """The kernel writes mapped pages back as root, whom the server would refuse."""
    server = lab.nfs_server("--root-squash")
    server.directory.chmod(0o777)
    mount = lab.mount(server.url(version)).path
    script = """if True:
        import mmap, os
        os.setgid(1000), os.setuid(1000)
        fd = os.open("private", os.O_CREAT | os.O_RDWR, 0o600)
        os.ftruncate(fd, 4)
        memory = mmap.mmap(fd, 4)
        memory[:] = b"mine"
        print(flush=True), input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=mount, **pipes) as user:
        assert user.stdout.readline()
        run("sync", "--file-system", mount)
        wait_until(lambda: (server.directory / "private").read_bytes() == b"mine", "the pages")
        user.communicate(b"\n")
    assert (server.directory / "private").stat().st_uid == 1000
    with pytest.raises(PermissionError):
        Path(mount / "private").read_bytes()


def test_a_large_directory_changes_while_it_is_read(lab, source):
    """Both the reader and another client change it. PVNFS_ENTRIES sets its size."""
    count = int(os.environ.get("PVNFS_ENTRIES", 3000))
    for number in range(count):
        os.mknod(source.directory / str(number))
    mount, other = lab.mount(source).path, lab.mount(source).path
    seen, removed_unseen = [], set()
    for entry in os.scandir(mount):
        seen.append(entry.name)
        if len(seen) % 100 == 0 and entry.name.isdigit():
            (mount / entry.name).unlink(missing_ok=True)
            (other / f"new-{len(seen)}").mkdir()
            removed_unseen.add(victim := str(len(seen) * 7919 % count))
            (other / victim).unlink(missing_ok=True)
    assert len(seen) == len(set(seen))
    assert {str(number) for number in range(count)} - set(seen) <= removed_unseen
