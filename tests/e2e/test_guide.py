"""The recipes of docs/operations.md and docs/root.md. test_debian.py has those that need Debian."""

import ctypes
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from harness.cache import MIB, read_file
from harness.fuse import ROOT
from harness.guide import Site, recipe
from harness.programs import PATIENCE, PVNFS, TOP, halt, pvnfs, wait_until

MNT_DETACH = 2  # umount(8) would look at the mount first
GOLDEN = "golden=nfs://filer/vol/vms/golden\n"


@pytest.fixture
def site(lab, nfs_server):
    for name in ("batch", "home", "pg1", "web1", "vms/golden"):
        (nfs_server.directory / name).mkdir(parents=True)
    return Site(lab, nfs_server, lab.service({}))


def share(name: str, *settings: str) -> str:
    lines = [f"source = nfs://filer/vol/{name}", f"socket-path = /run/pvnfs/{name}.sock"]
    return "\n".join([f"[share {name}]", *lines, *settings, ""])


def snapshots(site, target: str) -> list[str]:
    report = json.loads(site.paste(f"pvnfs snapshot list {target} --json").stdout)
    return [snapshot["name"] for snapshot in report["snapshots"]]


def test_a_placeholder_and_limits(site):
    launched = recipe("operations.md", "directory =").replace("/var/lib", str(site.work))
    site.configure("a", launched + recipe("operations.md", "max-iops"))
    assert f"<source dir='{site.work}/pg1-share'/>" in site.paste("pvnfs share show pg1").stdout
    assert os.listdir(site.work / "pg1-share") == []
    site.paste("pvnfs status batch")


def test_the_queries_name_real_metrics_and_top_has_those_columns(site, lab):
    site.configure(
        "a", f"[daemon]\ncache-dir = {lab.directory()}\ncache-size = 16M\n{share('pg1')}"
    )
    page = (TOP / "docs/operations.md").read_text()
    named = set(re.findall(r"(?<![./])\bpvnfs_[a-z_]+", page))
    assert len(named) > 10
    assert named <= set(re.findall(r"(?m)^\w+", site.paste("pvnfs metrics").stdout))
    assert f"    {site.paste('pvnfs top --interval 0.1').stdout.splitlines()[1]}\n" in page


@pytest.mark.guest
@pytest.mark.long
def test_a_database_moves_to_an_export_that_squashes_root(lab):
    server = lab.nfs_server("--root-squash")
    shutil.chown(server.directory, "daemon", "daemon")
    guest = lab.guest(lab.daemon(server.url()))
    tag = guest.run("findmnt -no SOURCE /mnt; cd /; umount -l /mnt").stdout.strip()
    steps = recipe("operations.md", "rsync").replace("'pg1 ", f"'{tag} ")
    guest.run(f"""set -e; cd /; mount -t tmpfs none /srv; mount -t tmpfs none /var/lib
        cp -a /etc /srv/etc; mount --bind /srv/etc /etc
        old=/var/lib/postgresql; mkdir -p -m 700 $old/main; touch $old/main/pid
        echo early >$old/main/table; chown -R daemon: $old
        systemctl() {{ echo later >$old/main/table; rm $old/main/pid; }}
        {steps.replace("-u postgres", "-u daemon")}""")
    [table] = (server.directory / "main").iterdir()
    assert (table.read_text(), table.owner()) == ("later\n", "daemon")
    assert table.parent.stat().st_mode & 0o777 == 0o700


def test_nightly_snapshots_and_a_backup(site, nfs_server):
    site.configure("a", share("pg1") + share("web1"))
    script = site.work / "nightly"
    script.write_text(recipe("operations.md", "cron.daily"))
    script.chmod(0o755)
    (nfs_server.directory / "pg1/table").write_text("rows")
    for day in range(1, 16):
        site.stand_in("date", f"echo {day}")
        site.paste("./nightly")
    kept = [f"nightly-{day}" for day in range(2, 16)]
    assert snapshots(site, "pg1") == snapshots(site, "web1") == kept

    site.stand_in("date", "echo 16")
    site.paste("pvnfs share remove pg1; ./nightly", status=1)
    assert snapshots(site, "web1")[-1] == "nightly-16"
    backup = recipe("operations.md", "--snapshot").replace("NAME", kept[0])
    site.paste(backup.replace("/backup", str(site.work)))
    assert (site.work / "pg1/table").read_text() == "rows"


def test_shared_homes(site, lab, nfs_server):
    (nfs_server.directory / "home").chmod(0o777)
    first = recipe("operations.md", "desk1-home")
    site.configure("a", first + first.replace("desk1", "desk2"))
    one, other = (lab.virtiofs(site.service.socket_of(f"desk{n}-home")) for n in (1, 2))
    file = one.create(ROOT, "notes")
    one.write(file, b"hello")
    one.close_file(file)
    assert read_file(other, "notes") == b"hello"
    assert (nfs_server.directory / "home/notes").stat().st_uid == 65534
    assert "--full" in site.paste("pvnfs snapshot create desk1-home now", status=1).stderr
    site.paste("pvnfs snapshot create desk1-home now --full")
    assert snapshots(site, "desk2-home") == ["now"]


def test_the_caches_device_is_replaced_under_a_guest(site, lab, nfs_server):
    old, new, data = lab.directory(), lab.directory(), os.urandom(MIB // 8)
    settings = "[daemon]\ncache-dir = {}\ncache-size = 64M\n"
    settings += share("pg1", "cache-mode = write-back")
    site.configure("a", settings.format(old))
    fs = lab.virtiofs(site.service.socket_of("pg1"))
    file = fs.create(ROOT, "table")
    fs.write(file, data)
    site.paste("pvnfs cache flush")
    fs.write(file, data, len(data))
    fs.fsync(file)
    site.configure("a", settings.format(new))
    (old / "pvnfs.store").unlink()
    assert (nfs_server.directory / "pg1/table").read_bytes() == 2 * data
    assert fs.read(file, len(data), len(data)) == data and os.listdir(new) == ["pvnfs.store"]


def test_a_snapshot_waits_for_a_mount_that_is_ending(lab, nfs_server):
    url = nfs_server.url("4.2")
    pvnfs("snapshot", "create", url, "week1")
    mount = lab.mount(url)
    assert "held by" in pvnfs("snapshot", "create", url, "week2", status=1).stderr
    daemon = json.loads(pvnfs("status", "--json", "--control", mount.control).stdout)["pid"]
    halt(daemon)
    try:
        assert ctypes.CDLL(None).umount2(bytes(mount.path), MNT_DETACH) == 0
        command = [PVNFS, "snapshot", "create", url, "week2"]
        process = lab.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        assert "waiting for the last mount" in process.stderr.readline()
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert process.wait(PATIENCE) == mount.process.wait(PATIENCE) == 0


def test_a_guest_is_added_and_replaced(site, lab, nfs_server):
    site.stand_in("virsh", "true")

    def update(week: str):
        site.paste(f"""{GOLDEN}pvnfs mount $golden /mnt --cache always
            echo {week} | tee /mnt/vmlinuz >/mnt/initrd.img
            umount /mnt
            pvnfs snapshot create $golden {week}""")

    update("week1")
    assert "<target dir='root'/>" in site.paste(GOLDEN + recipe("root.md", "share add")).stdout
    with lab.virtiofs(site.service.socket_of("web1")) as fs:
        site.configure("web1", recipe("root.md", "[share web1]"))
        update("week2")
        assert read_file(fs, "vmlinuz") == (site.work / "web1/vmlinuz").read_bytes() == b"week1\n"
    wait_until(lambda: site.service.status()["guest"] == "absent", "the guest to leave")

    site.stand_in("systemctl", "pvnfs restart")
    site.paste(GOLDEN + recipe("root.md", "clone delete"))
    assert (site.work / "web1/vmlinuz").read_text() == "week2\n"
    site.paste(GOLDEN + "pvnfs snapshot prune $golden --keep 1 --yes")
    assert snapshots(site, "nfs://filer/vol/vms/golden") == ["week2"]
