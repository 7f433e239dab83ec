"""The packages, and Debian guests without a disk. PVNFS_DEBS names a folder of built packages."""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness.debian import SLOW, System, download, in_tree, make_golden_tree, seal
from harness.guide import Site, recipe
from harness.installed import do_the_main_job
from harness.programs import SCRIPTS, TOP, pvnfs, run

pytestmark = [pytest.mark.guest, pytest.mark.long]

IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"


@pytest.fixture(scope="module")
def debs(module_lab) -> Path:
    if "PVNFS_DEBS" in os.environ:
        return Path(os.environ["PVNFS_DEBS"])
    directory = module_lab.directory()
    run(SCRIPTS / "build-debs", directory, timeout=SLOW)
    return directory


class Fleet:
    """A golden tree on a NAS, and a host."""

    def __init__(self, lab, top: Path, folder=""):
        self.folder, self.golden = folder, top / folder / "golden"
        self.server = lab.nfs_server(directory=top)
        self.service = lab.service({}, f"cache-dir = {lab.directory()}", "cache-size = 1G")
        self.control = ["--control", self.service.control]
        self.libvirt = lab.libvirt(self.service)

    def url(self, name: str) -> str:
        return self.server.url("4.2", f"/export/{self.folder}{name}")

    def boot(self, name: str) -> System:
        socket = self.service.socket_of(name)
        pvnfs(
            "share",
            "add",
            name,
            self.url(name),
            "--socket-path",
            socket,
            "--cache=always",
            "--local-locks",
            *self.control,
        )
        return System(self.libvirt, self.service, name)

    def snapshot(self, name: str):
        pvnfs("snapshot", "create", self.url("golden"), name, *self.control)

    def clone(self, snapshot: str, name: str):
        pvnfs("clone", "create", self.url("golden"), snapshot, self.url(name), *self.control)

    def counters(self, name: str) -> dict:
        return json.loads(pvnfs("stats", name, "--json", *self.control).stdout)["shares"][0]


def ready_fleet(lab, debs: Path) -> Fleet:
    """Its tree is made on the server's side, which is quicker."""
    top = lab.directory()
    make_golden_tree(top / "golden", debs)
    download(top / "golden", "hello")
    seal(top / "golden")
    return Fleet(lab, top)


def test_two_clones(lab, debs):
    fleet, nas_bytes, identities = ready_fleet(lab, debs), [], []
    fleet.snapshot("week1")
    for name in ("vm1", "vm2"):
        fleet.clone("week1", name)
        system = fleet.boot(name)
        counters = fleet.counters(name)
        nas_bytes.append(counters["nas"]["read_bytes"])
        print(f"{name} read {counters['read_bytes']} bytes, and {nas_bytes[-1]} from the NAS")
        system.log_in()
        assert system.run("systemctl is-system-running --wait || systemctl --failed") == "running"
        identities += system.run(IDENTITY).splitlines()
        if name == "vm1":
            fleet.libvirt.virsh("destroy", name)

    assert nas_bytes[1] < nas_bytes[0] / 20
    assert len({identity[:80] for identity in identities}) == 4
    assert system.run("cat /sys/class/bdi/$(mountpoint -d /)/read_ahead_kb") == "1024"
    system.run("apt-get install -y /root/debs/hello_*.deb")
    assert system.run("hello") == "Hello, world!"
    assert not (fleet.golden / "usr/bin/hello").exists()
    assert (fleet.golden / "etc/machine-id").read_text() == ""
    system.console.send("poweroff")
    system.console.expect("Power down", SLOW)


def test_the_golden_tree_and_its_weekly_update(lab, debs):
    """By the recipes of docs/root.md."""
    top = lab.directory()
    (top / "vms/golden").mkdir(parents=True)
    fleet = Fleet(lab, top, "vms/")
    site = Site(lab, fleet.server, fleet.service)
    tarball = run(SCRIPTS / "get-debian", timeout=SLOW).stdout.strip()
    site.stand_in("mmdebstrap", f"ln -s {tarball} debian.tar")
    shutil.copy(*debs.glob("pvnfs-guest_*.deb"), site.work)
    making = recipe("root.md", "mmdebstrap")
    site.paste(making.replace("    exit\n", "    passwd -d root; exit\n"), timeout=SLOW)
    fleet.clone("week1", "old")

    use = "apt-get -y install hello && ssh-keygen -A && systemd-machine-id-setup --print >/root/id"
    updating = recipe("root.md", "full-upgrade").replace("full-upgrade", f"full-upgrade && {use}")
    site.paste(making.splitlines(keepends=True)[0] + updating, timeout=SLOW)
    used = (top / "vms/golden/root/id").read_text().strip()
    fleet.clone("week2", "new")

    system = fleet.boot("new")
    system.log_in()
    assert system.run("hello") == "Hello, world!"
    assert system.run("cat /etc/machine-id") not in ("", used)
    overlay = "cd {}; mkdir u w; mount -t overlay none /mnt -o lowerdir=/etc,upperdir=u,workdir=w"
    system.run(overlay.format("/srv"), status=32)
    system.run(overlay.format("/run") + " && cmp /etc/passwd /mnt/passwd")
    old = lab.mount(fleet.url("old")).path
    assert (old / "usr/bin/bash").exists() and not (old / "usr/bin/hello").exists()


def test_the_service_and_its_upgrade(lab, debs):
    """The guest plays the host here, since it has a real systemd."""
    fleet = ready_fleet(lab, debs)
    download(fleet.golden, *debs.glob("pvnfs_*.deb"))
    in_tree(fleet.golden, "dpkg -i /root/debs/*.deb /root/pvnfs_*.deb")
    (fleet.golden / "etc/pvnfs/conf.d/a.conf").write_text(
        "[daemon]\ncache-dir = /var/cache/pvnfs\ncache-size = 16M\ncache-io = direct\n"
        "[share a]\nsource = /dev/shm\nsocket-path = /run/pvnfs/a.sock\nmax-iops = 20\n"
    )
    system = fleet.boot("golden")
    system.log_in()
    system.run("systemctl start pvnfs; pvnfs status || { journalctl -u pvnfs; false; }")
    assert system.run("systemctl is-active pvnfs-metrics", status=None) == "inactive"
    assert "libvirtd.service" in system.run("systemctl show pvnfs -p Before")
    print(system.run("systemd-analyze security pvnfs | tail -n 1"))

    load = "pvnfs bench load --socket-path /run/pvnfs/a.sock --size 1M --depth 1 --timeout 600"
    serving = "readlink /proc/[0-9]*/exe | grep -cx /usr/bin/pvnfsd"
    system.run(f"pvnfs share add b /dev/shm --socket-path /run/pvnfs/b.sock; {load} --seconds 0.2")
    main = system.run("systemctl show pvnfs -p MainPID")
    system.run(f"{load} --seconds 3600 2>/tmp/load & :")
    system.run("until pvnfs status a | grep -q mounted; do sleep 1; done")
    system.run("dpkg -i /root/pvnfs_*.deb")
    assert int(system.run(serving)) > 0
    system.run("systemctl is-enabled pvnfs-metrics", status=1)
    assert system.run("systemctl show pvnfs -p MainPID") == main
    first, second = (system.run("sleep 2; pvnfs stats a | grep requests") for _ in range(2))
    assert first != second and ", 0 failed" in second
    assert system.run("kill -0 $! && cat /tmp/load") == ""
    system.run("kill $!; wait; pvnfs status b")

    system.run(
        "systemctl start pvnfs-metrics; until exec 3<>/dev/tcp/127.0.0.1/9649; do sleep 1; done"
    )
    assert "pvnfs_up 1" in system.run(r"printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; grep _up <&3")
    assert system.run("systemctl stop pvnfs; systemctl show pvnfs -p Result") == "Result=success"

    drop_in = "/etc/systemd/system/pvnfs.service.d"
    settings = recipe("operations.md", "[Service]").replace("\n", r"\n")
    system.run(f"groupadd -f kvm; useradd -r pvnfs; mkdir {drop_in}")
    system.run(f"printf '{settings}' >{drop_in}/user.conf; systemctl daemon-reload")
    system.run("systemctl start pvnfs && systemctl reload pvnfs || { journalctl -u pvnfs; false; }")
    assert system.run(f"{load} --seconds 0.2 >/dev/null && stat -c %U /run/pvnfs/a.sock") == "pvnfs"
    assert system.run("systemctl stop pvnfs; systemctl show pvnfs -p Result") == "Result=success"


def test_the_package_does_the_main_job(lab, debs):
    stage = lab.directory()
    run("dpkg-deb", "--extract", *debs.glob("pvnfs_*.deb"), stage)
    do_the_main_job(lab, stage / "usr")


def test_lintian_finds_no_error(debs):
    run("lintian", "--allow-root", "--fail-on", "error", *debs.glob("*.deb"), timeout=SLOW)


def test_a_fresh_clone_does_the_main_job(lab):
    clone, prefix = lab.directory() / "pvnfs", lab.directory()
    run("git", "clone", "--quiet", TOP, clone)
    run("meson", "setup", "build", f"--prefix={prefix}", "-Dtests=false", cwd=clone)
    run("meson", "install", "-C", "build", cwd=clone, timeout=SLOW)
    shutil.rmtree(clone)
    do_the_main_job(lab, prefix)
