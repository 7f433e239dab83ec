"""`pvnfs share show` and `pvnfs share kernel`. test_libvirt.py gives their output to libvirt."""

import json
import os
import shlex
from xml.etree import ElementTree

import pytest
from harness.programs import PVNFSD, pvnfs, wait_until


def test_odd_paths_survive_the_shell_qemu_and_xml(lab):
    odd = lab.directory() / "a, <b>&'$c"
    odd.mkdir()
    service = lab.service({})
    control = ["--control", service.control]
    pvnfs(
        "share",
        "add",
        "vm",
        lab.directory(),
        "--socket-path",
        odd / "s",
        "--directory",
        odd,
        *control,
    )

    def show(*options, **more):
        return pvnfs("share", "show", "vm", "--tag", "x,'y", *control, *options, **more).stdout

    words = shlex.split(show("--format", "qemu"))
    assert words == json.loads(show("--json"))["qemu"]
    assert words[1].endswith(f"path={odd}/s".replace(",", ",,")) and "tag=x,,'y," in words[3]
    by_socket, launched = (
        ElementTree.fromstring(show(f"--format={f}")) for f in ("libvirt", "launched")
    )
    assert by_socket.find("source").attrib == {"socket": f"{odd}/s"}
    assert by_socket.find("target").attrib == {"dir": "x,'y"}
    assert launched.find("source").attrib == {"dir": str(odd)}
    assert launched.find("binary").attrib == {"path": str(PVNFSD)}
    assert all(show("--format", form) in show() for form in ("qemu", "libvirt", "launched"))
    show("--tag", "x" * 37, status=2)
    show("--format", "schema", status=2)


@pytest.mark.sanitize
def test_the_kernel_comes_from_inside_the_share(lab):
    source, out = lab.source("local"), lab.directory() / "boot"
    root, image = source.directory, os.urandom(3_000_001)
    (root / "boot").mkdir()
    (root / "boot/vmlinuz-1").write_bytes(image)
    (root / "boot/initrd.img-1").write_bytes(b"initrd")
    (root / "vmlinuz").symlink_to("../../boot/./vmlinuz-1")
    (root / "boot/initrd.img").symlink_to("/boot/initrd.img-1")
    daemon = lab.daemon(source)

    def fetch(status, *options):
        wait_until(lambda: daemon.status()["guest"] == "absent", "the socket to be free")
        words = ["default", out, "--control", daemon.control, *options]
        return pvnfs("share", "kernel", *words, status=status)

    assert fetch(0).stdout == ""
    (out / "vmlinuz").unlink()
    assert json.loads(fetch(0, "--json").stdout) == {"schema": 1}
    (root / "boot/vmlinuz-1").write_bytes(b"newer")
    hosts_file = lab.directory() / "secret"
    hosts_file.write_text("secret")
    for target, cause in (
        (hosts_file, "No such file"),
        ("initrd.img", "symbolic links"),
        ("..", "not a file"),
    ):
        (root / "boot/initrd.img").unlink()
        (root / "boot/initrd.img").symlink_to(target)
        failed = fetch(1, "--json")
        assert cause in failed.stderr and not failed.stdout
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {
        "vmlinuz": image,
        "initrd.img": b"initrd",
    }

    lab.virtiofs(daemon)
    assert (
        "in use"
        in pvnfs("share", "kernel", "default", out, "--control", daemon.control, status=1).stderr
    )


def test_the_vhost_library_makes_no_directory(lab, monkeypatch):
    """Root's would be /run/dpdk, but for this variable. A sandbox would hide the attempt."""
    runtime = lab.directory()
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(runtime))
    lab.virtiofs(lab.daemon(lab.source("local"), "--sandbox", "none"))
    assert not os.listdir(runtime)
