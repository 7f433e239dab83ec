"""Captures of the kernel's NFS client in a guest: counted as tshark counts them, and replayed."""

import pytest
from harness.capture import tshark_counts
from harness.trace import mix, trace

VERSIONS = "3", "4.0", "4.1", "4.2"
PCAP_HEADER = 24

WORK = """
import fcntl, os, shutil
from pathlib import Path

Path("old/big").read_bytes()
os.readlink("old/link")
sorted(entry.stat() for entry in os.scandir("old/many"))
os.statvfs(".")
os.makedirs("new/deep")
with open("new/file", "wb+") as file:
    file.write(os.urandom(300_000))
    file.flush()
    os.fsync(file.fileno())
    fcntl.lockf(file, fcntl.LOCK_EX, 10, 5)
    fcntl.lockf(file, fcntl.LOCK_UN, 10, 5)
    if VERSION == "4.2":
        os.posix_fallocate(file.fileno(), 0, 400_000)
        os.lseek(file.fileno(), 0, os.SEEK_HOLE)
os.truncate("new/file", 5000)
os.chmod("new/file", 0o640)
os.link("new/file", "new/deep/again")
os.symlink("file", "new/link")
os.mkfifo("new/fifo")
os.rename("old/small", "new/deep/moved")
Path("new/deep/moved").read_bytes()
assert not os.path.exists("old/missing")
try:
    os.rmdir("old/full")
except OSError:
    shutil.rmtree("new")
"""


def prepare(top, version):
    (top / "old/many").mkdir(parents=True)
    (top / "old/full/inner").mkdir(parents=True)
    (top / "old/big").write_bytes(bytes(1_200_000))
    (top / "old/small").write_text("small")
    (top / "old/link").symlink_to("big")
    for number in range(120):
        (top / f"old/many/entry-{number}").touch()
    (top / "work.py").write_text(f"VERSION = '{version}'\n{WORK}")


@pytest.fixture(scope="module")
def captures(module_lab):
    """One for each version, and the server's port."""
    server, folder = module_lab.nfs_server(), module_lab.directory()
    dump = folder / "all.pcap"
    words = ["-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net"]
    words += ["-object", f"filter-dump,id=dump,netdev=net,file={dump}"]
    options = ["--cpus", "1", *(f"--qemu-arg={word}" for word in words)]
    # 6.12 reads with READ_PLUS, from which it gets no data out of nfs-ganesha 4.3.
    guest = module_lab.guest(module_lab.daemon(str(folder)), kernel="6.1", options=options)
    guest.run("""modprobe -a virtio_net nfsv3 nfsv4
        ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0 && mkdir /tmp/nfs""")

    for version in VERSIONS:
        prepare(server.directory / version, version)
        settings = f"vers={version},addr=10.0.2.2,port={server.port},proto=tcp"
        if version == "3":
            settings += f",mountport={server.mount_port},mountproto=tcp,nolock"
        start = dump.stat().st_size
        guest.run(f"""mount -i -t nfs -o {settings} 10.0.2.2:/export /tmp/nfs
            (cd /tmp/nfs/{version} && /usr/bin/python3 -S work.py)
            umount /tmp/nfs""")
        guest.qmp("stop")
        data = dump.read_bytes()
        guest.qmp("cont")
        (folder / f"{version}.pcap").write_bytes(data[:PCAP_HEADER] + data[start:])
    return folder, server.port


@pytest.mark.guest
@pytest.mark.parametrize("version", VERSIONS)
def test_counts_equal_tsharks_and_the_replay_agrees(lab, captures, version):
    folder, port = captures
    capture, path = folder / f"{version}.pcap", folder / f"{version}.trace"
    skipped = trace("import", capture, "-o", path)["skipped"]
    assert not skipped["cut_messages"] and not skipped["lost_bytes"]

    counts = mix(path)
    print(version, sum(counts.values()), counts)
    assert counts == tshark_counts(capture, port)
    assert {"read", "write", "lookup", "rename", "link", "remove", "readlink"} <= set(counts)
    assert ("sequence" in counts) == (version in ("4.1", "4.2"))
    assert trace("summary", path)["writes"]["bytes"] == 300_000

    report = trace("replay", path, lab.directory(), "--pipeline", "8")
    assert report["differences"] == []
    assert report["total"] + sum(report["omitted"].values()) == sum(counts.values())
    assert report["operations"]["write"] == counts["write"]
    assert report["tree"]["bytes"] > 1_200_000


@pytest.mark.guest
def test_the_guest_is_known_by_its_address(captures):
    [client] = trace("clients", captures[0] / "4.1.pcap")["clients"]
    assert (client["verdict"], client["hypervisor"]) == ("virtual", "KVM")


KERNEL_SERVER = """
modprobe -a nfsd nfsv3 nfsv4
mount -t tmpfs none /var/lib/nfs
mkdir /tmp/export /tmp/nfs /var/lib/nfs/{nfsdcld,pipes}
touch /var/lib/nfs/etab
mount -t tmpfs none /tmp/export
cp -a /mnt/tree/. /tmp/export
mount -t nfsd none /proc/fs/nfsd
mount -t rpc_pipefs none /var/lib/nfs/pipes
nfsdcld --pipefsdir /var/lib/nfs/pipes
exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=0 '[::1]:/tmp/export'
rpc.mountd --no-nfs-version 2 --no-nfs-version 3
rpc.nfsd --no-nfs-version 3 --host ::1 2

tcpdump -Z root -i any -B 65536 -U -w /tmp/capture tcp 2>/tmp/log &
until grep -q listening /tmp/log; do sleep 0.1; done
mount -i -t nfs -o vers=4.2,proto=tcp6,addr=::1,clientaddr=::1 '[::1]:/' /tmp/nfs
cd /tmp/nfs
/usr/bin/python3 -S work.py
setfattr -n user.colour -v red old/many/entry-1
getfattr -d old/many/entry-1 old/many/entry-2
setfattr -x user.colour old/many/entry-1
cp old/big copy
fallocate --punch-hole --offset 65536 --length 65536 copy
dd if=copy of=/dev/null bs=256k iflag=direct
cd /
umount /tmp/nfs
sleep 2
kill $!
wait
cp /tmp/capture /mnt
"""


@pytest.mark.guest
@pytest.mark.long
def test_the_kernels_server_over_ipv6_in_cooked_frames(lab):
    folder = lab.directory()
    prepare(folder / "tree", "4.2")
    lab.guest(lab.daemon(str(folder)), options=["--cpus", "1"]).run(KERNEL_SERVER)
    assert not any(trace("import", folder / "capture", "-o", folder / "trace")["skipped"].values())
    counts = mix(folder / "trace")
    print(sum(counts.values()), counts)
    assert counts == tshark_counts(folder / "capture")
    assert {"read_plus", "deallocate", "setxattr", "copy", "removexattr"} <= set(counts)
    assert trace("replay", folder / "trace", lab.directory(), "--pipeline=8")["differences"] == []
