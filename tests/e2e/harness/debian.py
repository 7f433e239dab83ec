"""A Debian system that has a share for its root."""

import re
import shutil
import time
from pathlib import Path

from .libvirt import Console
from .programs import PATIENCE, SCRIPTS, TOP, pvnfs, run

SLOW = 10 * PATIENCE


def in_tree(root: Path, script: str):
    """As docs/root.md has it, with nothing started."""
    enter = """mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"
        exec chroot "$0" sh -ec "$1" """
    private = ["unshare", "--mount", "--net", "--pid", "--fork"]
    environment = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
    run(*private, "sh", "-ec", enter, root, script, timeout=SLOW, env=environment)


def seal(root: Path):
    run(TOP / "guest-driver/guest/pvnfs-seal", root)


def make_golden_tree(root: Path, debs: Path):
    """Debian with pvnfs-guest, a root who needs no password, and the packages in /root."""
    root.mkdir()
    tarball = run(SCRIPTS / "get-debian", timeout=SLOW).stdout.strip()
    run("tar", "-C", root, "--numeric-owner", "-xf", tarball)
    for package in debs.glob("*.deb"):
        shutil.copy(package, root / "root")
    in_tree(root, "dpkg -i /root/pvnfs-guest_*.deb; passwd -d root")


def download(root: Path, *packages):
    """Puts what the tree lacks for `packages` in its /root/debs, since guests have no network."""
    (root / "root/debs/partial").mkdir(parents=True, exist_ok=True)
    options = [
        f"-oDir::State::status={root}/var/lib/dpkg/status",
        f"-oDir::Cache={root}/var/cache/apt",
    ]
    options += [f"-oDir::Cache::archives={root}/root/debs", "-oDebug::NoLocking=1"]
    run(
        "apt-get",
        *options,
        "install",
        "-y",
        "--download-only",
        "--no-install-recommends",
        *packages,
    )


class System:
    """Boots the share's own kernel, and returns at the login prompt."""

    def __init__(self, libvirt, service, share: str):
        control, boot = ["--control", service.control], libvirt.directory / share
        pvnfs("share", "kernel", share, boot, *control)
        device = pvnfs("share", "show", share, "--tag=root", "--format=libvirt", *control).stdout
        arguments = (
            f"root=pvnfs:root rw systemd.hostname={share} systemd.default_timeout_start_sec={SLOW}"
        )
        images = [boot / "vmlinuz", boot / "initrd.img"]
        self.console: Console = libvirt.start(share, images, arguments, device, memory=768)
        self.console.expect(f"{share} login: ", SLOW)

    def log_in(self):
        self.console.send("root")
        self.console.expect(":~# ", SLOW)
        self.run("stty -echo; dmesg -n 1; export SYSTEMD_PAGER= SYSTEMD_COLORS=0")

    def run(self, line: str, status=0) -> str:
        print(f"{time.strftime('%T')} {line}", flush=True)
        self.console.send(f"echo '<<''<'; {{ {line}; }} </dev/null; echo \">>\"\">$?.\"")
        self.console.expect("<<<", SLOW)
        output = re.sub(r"\033\[[0-9;?]*[a-zA-Z]", "", self.console.expect(">>>", SLOW)).strip()
        code = int(self.console.expect("."))
        assert status in (None, code), f"{line} exited with {code}:\n{output}"
        return output
