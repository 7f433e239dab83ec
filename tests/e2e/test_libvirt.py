"""A real libvirtd starts guests whose only file system is a share."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from harness.cache import MIB, cache, let_age
from harness.programs import PATIENCE, PVNFSD, TOP, pvnfs, run, wait_until

pytestmark = pytest.mark.guest

INIT = """#!/bin/sh
mount -t proc proc /proc
mount -t sysfs sysfs /sys
readahead() { read -r size </sys/class/bdi/$(mountpoint -d /mnt)/read_ahead_kb; echo "$1 $size"; }
mount -t pvnfs root /mnt && readahead default
mount -t pvnfs -o remount,noexec,readahead=4096 root /mnt && readahead given
mount -t pvnfs -o readahead=lots root /mnt || echo refused
sha256sum /mnt/data | tee /sum-$name
echo finished
read -r _
"""


def make_root(root: Path):
    """A few of the host's programs, and their libraries."""
    programs = ["/bin/sh", "/bin/mount", "/bin/mountpoint", "/bin/sha256sum", "/bin/tee"]
    libraries = re.findall(r"\s(/\S+) \(0x", run("ldd", *programs).stdout)
    for path in {*programs, *libraries}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for name in ("dev", "mnt", "proc", "run", "sbin", "sys"):
        (root / name).mkdir()
    shutil.copy(TOP / "guest-driver/guest/mount.pvnfs", root / "sbin")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)


def stock_kernel(lab) -> Path:
    """6.12 needs no initramfs to mount virtiofs."""
    kernel = Path(
        os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pvnfs/linux-6.12/kernel"
    )
    if not kernel.exists():
        pvnfs("run", lab.directory(), "--", "true", timeout=3 * PATIENCE)
    return kernel.resolve()


def test_both_ways_and_one_cache(lab, nfs_server):
    root, data, placeholder = nfs_server.directory, os.urandom(16 * MIB), lab.directory()
    make_root(root)
    (root / "data").write_bytes(data)
    url = nfs_server.url("4.2")
    settings = [f"cache-dir = {lab.directory()}", "cache-size = 128M"]
    settings += ["[share launched]", f"source = {url}", f"directory = {placeholder}"]
    service = lab.service({"socket": url}, *settings)
    libvirt, kernel = lab.libvirt(service), stock_kernel(lab)
    control = ["--control", service.control]
    let_age(root / "data")

    def device(share: str) -> str:
        form = "launched" if share == "launched" else "libvirt"
        return pvnfs("share", "show", share, "--tag", "root", "--format", form, *control).stdout

    def start(name: str, devices: str, **options):
        arguments = f"root=root rootfstype=virtiofs rw init=/init name={name}"
        return libvirt.start(name, [kernel], arguments, devices, **options)

    def shares() -> dict[str, dict]:
        return {
            share["name"]: share
            for share in json.loads(pvnfs("stats", "--json", *control).stdout)["shares"]
        }

    tuning = "<cache mode='always'/><sandbox mode='chroot'/>"
    tuning += "<lock posix='off' flock='off'/><thread_pool size='4'/>"
    tuned = re.sub("(<binary [^>]*)/>", rf"\1 xattr='on'>{tuning}</binary>", device("launched"))
    for name, devices in (("launched", tuned), ("socket", device("socket"))):
        output = start(name, devices).expect("finished")
        assert re.search(
            r"default 1024\n(.*\n)*given 4096\n.*readahead takes.*\nrefused\n", output
        ), output
        assert (root / f"sum-{name}").read_text().split()[0] == hashlib.sha256(data).hexdigest()
        cache(service, "flush")

    both = shares()
    assert [share["guest"] for share in both.values()] == ["mounted", "mounted"]
    first, second = (both[name]["nas"]["read_bytes"] for name in ("launched", "socket"))
    assert (
        first >= len(data)
        and second < first / 2
        and both["socket"]["cache"]["hit_bytes"] > len(data) / 2
    )
    assert "handed the guest to share launched" in libvirt.log() and not os.listdir(placeholder)

    libvirt.virsh("destroy", "launched")
    wait_until(lambda: shares()["launched"]["guest"] == "absent", "the guest to leave")
    pvnfs("share", "remove", "launched", *control)
    start("orphan", tuned, status=1)
    assert "is not served in its place" in libvirt.log()


@pytest.mark.long
def test_a_plain_directory_needs_no_service(lab):
    root = lab.directory()
    make_root(root)
    (root / "data").write_bytes(b"")
    libvirt = lab.libvirt(None)
    device = f"""<filesystem type='mount'><driver type='virtiofs'/><binary path='{PVNFSD}'/>
        <source dir='{root}'/><target dir='root'/></filesystem>"""
    arguments = "root=root rootfstype=virtiofs rw init=/init name=plain"
    libvirt.start("plain", [stock_kernel(lab)], arguments, device).expect("finished")
    assert (root / "sum-plain").read_text().split()[0] == hashlib.sha256().hexdigest()
