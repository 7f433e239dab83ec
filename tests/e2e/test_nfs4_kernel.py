"""Recovery against a second server: the Linux kernel's, in a guest, through a host mount there."""

import pytest
from harness.programs import PVNFS

# nfsdcld remembers clients over a restart, which lets them reclaim. It returns before it watches
# for the server, which waits a second for it and then remembers clients in some other way.
SCRIPT = f"""
modprobe -a nfsd fuse
mount -t tmpfs none /var/lib/nfs
mkdir /tmp/export /tmp/one /tmp/two /var/lib/nfs/{{nfsdcld,pipes}}
touch /var/lib/nfs/etab
mount -t tmpfs none /tmp/export
mount -t nfsd none /proc/fs/nfsd
mount -t rpc_pipefs none /var/lib/nfs/pipes
nfsdcld --pipefsdir /var/lib/nfs/pipes
until grep -qs ^inotify /proc/"$(pidof -s nfsdcld)"/fdinfo/*; do sleep 0.1; done
exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/tmp/export
rpc.mountd --no-nfs-version 2 --no-nfs-version 3
start() {{
    rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 2
    dmesg --read-clear | grep 'Using nfsdcld' >&2
}}
start

/host{PVNFS} mount 'nfs://127.0.0.1/?version=4.2' /tmp/one --cache never
first_client=$(echo /proc/fs/nfsd/clients/*)
/host{PVNFS} mount 'nfs://127.0.0.1/?version=4.1' /tmp/two --cache never
rival() {{ flock --nonblock /tmp/two/a echo free || echo held; }}
exec 7>/tmp/one/a
flock 7

echo expire >"$first_client/ctl"
echo expired >&7 2>/dev/null || echo refused
rival
flock --unlock 7
flock 7
echo before >&7

rpc.nfsd 0
start
echo after >&7
rival
exec 7>&-
cat /tmp/two/a
umount /tmp/one /tmp/two
"""


@pytest.mark.guest
def test_locks_through_an_expiry_and_a_restart(lab):
    sse4 = ["--qemu-arg=-cpu", "--qemu-arg=Nehalem"]  # which Debian's DPDK needs
    guest = lab.guest(lab.daemon(str(lab.directory())), options=["--cpus", "1", *sse4])
    assert guest.run(SCRIPT).stdout.split() == ["refused", "free", "held", "before", "after"]
