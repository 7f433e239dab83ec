"""What QEMU and the guest can do to a share while it is busy."""

import operator
import os
import random
import subprocess
import time
from pathlib import Path

import pytest
from harness.nfs_server import SOURCE_KINDS
from harness.programs import kill, pvnfs, wait_until

FIO = (
    "nice -n 19 fio --rw=randwrite --bs=16k --size=1M --direct=1 --ioengine=libaio --iodepth=16 "
    "--verify=crc32c --verify_backlog=32 --verify_fatal=1 --verify_state_save=0 "
    "--thread --loops=1000000"
)


class Load:
    """fio, writing and verifying in the background in each of the folders."""

    def __init__(self, folders):
        self.guest = folders[0].guest
        self.files = [folder.on_server / "load" for folder in folders]
        # fio opens its files anew for each loop. Through descriptors, it stays on the same mount.
        jobs = " ".join(
            f"--name=load --filename=/proc/self/fd/{fd}/load {fd}<{folder.in_guest}"
            for fd, folder in enumerate(folders, 3)
        )
        self.guest.run(f"rm -f /tmp/load; {FIO} {jobs} &>/tmp/load & echo $! >/tmp/load.pid")
        self.wait_for(lambda: all(map(Path.exists, self.files)), "fio's files")
        self.wait_for_progress()

    def wait_for(self, condition, what):
        try:
            wait_until(condition, what)
        except AssertionError:
            print(self.guest.run("cat /tmp/load").stdout)
            raise

    def wait_for_progress(self):
        def contents():
            return [path.read_bytes() for path in self.files]

        before = contents()
        self.wait_for(lambda: all(map(operator.ne, contents(), before)), "writes to every share")

    def finish(self):
        self.wait_for_progress()
        report = self.guest.run("""
            read -r pid </tmp/load.pid
            kill -INT $pid
            tail --pid $pid -s 0.1 -f /dev/null
            cat /tmp/load
        """).stdout
        assert report.count("err= 0") == len(self.files), report


@pytest.fixture
def folders(machine):
    return [machine.folder(kind) for kind in SOURCE_KINDS]


def test_pause_under_load(machine, folders):
    load = Load(folders)
    for _ in range(5):
        machine.guest.qmp("stop")
        time.sleep(0.05)
        machine.guest.qmp("cont")
        load.wait_for_progress()
    load.finish()


def test_unmount_and_remount_under_load(folders):
    """The load keeps its files on the detached mount. Once it ends, the guest drops the share."""
    data = random.Random(1).randbytes(1 << 20)
    guest = folders[0].guest

    def remount(flags):
        points = [folder.mount_point for folder in folders]
        mounts = [f"mount -t virtiofs {point[1:]} {point}" for point in points]
        guest.run("; ".join([f"umount {flags} {' '.join(points)}", *mounts]))

    for folder in folders:
        (folder.on_server / "original").write_bytes(data)
    load = Load(folders)
    remount("--lazy")
    load.finish()
    for folder in folders:
        folder.run("cp original copy")
    remount("")
    for folder in folders:
        assert (folder.on_server / "copy").read_bytes() == data
        folder.run("cmp original copy; rm load")
    Load(folders).finish()


def test_reboot_under_load(machine, folders):
    for folder in folders:
        folder.run("seq 100000 >kept; sync kept")
    Load(folders)
    machine.guest.reset()
    for folder in folders:
        assert (folder.on_server / "kept").read_text().split() == list(map(str, range(1, 100001)))
        folder.run("seq 100000 | cmp - kept; rm load")
    Load(folders).finish()


@pytest.fixture(scope="module")
def kernel_image(module_lab):
    """6.12, which mounts a share as its root by itself."""
    pvnfs("run", module_lab.directory(), "--", "true")
    return Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pvnfs/linux-6.12/kernel")


@pytest.mark.guest
@pytest.mark.parametrize("backend", ["memory-backend-ram", "memory-backend-memfd,share=off"])
def test_qemu_without_shared_memory_is_told_the_cure(lab, kernel_image, backend):
    daemon = lab.daemon(lab.source("local"))
    command = f"""
        qemu-system-x86_64 -nodefaults -display none -accel tcg -m 256M
        -object {backend},id=memory,size=256M -machine q35,memory-backend=memory
        -chardev socket,id=share,path={daemon.socket}
        -device vhost-user-fs-pci,chardev=share,tag=share
    """.split()
    command += ["-kernel", kernel_image, "-append", "no_timer_check root=share rootfstype=virtiofs"]
    qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    lab.callback(kill, qemu)
    wait_until(lambda: "share=on" in daemon.log(), "the daemon's advice")
    (line,) = (line for line in daemon.log().splitlines() if "share=on" in line)
    assert "memory" in line
