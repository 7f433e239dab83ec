"""Ordinary work in real guests, over every back end, checked against the server's own files."""

import os
import random
import re
import shutil
import stat

import pytest
from harness.programs import TOP, run
from harness.trees import describe_tree, sha256

FIO_VERIFY = """
[global]
size=6M
verify=crc32c
verify_fatal=1
verify_state_save=0
[buffered]
rw=randwrite
bsrange=512-64k
fsync=32
[direct]
rw=randwrite
bs=8k
size=3M
direct=1
ioengine=libaio
iodepth=8
[large]
rw=write
bs=1M
direct=1
[mapped]
rw=randwrite
bs=16k
ioengine=mmap
"""

PROGRAM = {
    "square.h": "int square(int n);",
    "square.c": '#include "square.h"\nint square(int n) { return n * n; }',
    "main.c": '#include "square.h"\nint main(void) { return square(7); }',
    "Makefile": "main: main.o libsquare.a\nlibsquare.a: square.o; $(AR) rcs $@ $^",
}


def add_oddities(top):
    top.mkdir()
    (top / "large").write_bytes(random.Random(1).randbytes((2 << 20) + 1))
    (top / "empty").touch()
    (top / "read-only").write_text("written all the same")
    (top / "read-only").chmod(0o444)
    (top / "set-id").write_text("#!/bin/sh\n")
    os.chown(top / "set-id", 1234, 5678)
    (top / "set-id").chmod(0o6751)
    (top / "private").mkdir(mode=0o700)
    os.chown(top / "private", 70000, 70001)
    os.link(top / "large", top / "private" / "hard link")
    (top / "relative").symlink_to("../main.c")
    (top / "dangling").symlink_to("/no/such/file")
    os.lchown(top / "dangling", 12, 34)
    os.mkfifo(top / "fifo")
    os.mknod(top / "device", stat.S_IFCHR | 0o640, os.makedev(1, 3))
    (top / ("é" * 127)).write_text("a long name")


@pytest.fixture(scope="module")
def project(module_lab):
    """A small C project as `tree`, as `tree.tar` with odd files added, and as `tree.git`."""
    top = module_lab.directory()
    tree = top / "tree"
    shutil.copytree(TOP / "core", tree / "core")
    for name, text in PROGRAM.items():
        (tree / name).write_text(text + "\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *arguments, cwd=tree)
    (tree / ".git").rename(top / "tree.git")
    add_oddities(tree / "odd")
    run("tar", "--format=posix", "--numeric-owner", "-cf", "tree.tar", "tree", cwd=top)
    return top


def test_fio_verifies_in_the_guest_and_on_the_server(folder):
    (folder.on_server / "job.fio").write_text(FIO_VERIFY)
    folder.run("fio job.fio")
    assert len(list(folder.on_server.glob("*.0.0"))) == 4
    # Older kernels' tmpfs has no O_DIRECT.
    (folder.on_server / "job.fio").write_text(FIO_VERIFY.replace("direct=1", ""))
    run("fio", "--verify_only", "job.fio", cwd=folder.on_server)


def test_unpacked_tree_is_identical_on_the_server(folder, project):
    shutil.copy(project / "tree.tar", folder.on_server)
    folder.run("tar --numeric-owner -xpf tree.tar")
    assert describe_tree(folder.on_server / "tree") == describe_tree(project / "tree")
    folder.run("tar --numeric-owner --compare -f tree.tar; rm -r tree")
    assert os.listdir(folder.on_server) == ["tree.tar"]


def test_clone_and_compile(folder, project):
    shutil.copytree(project / "tree.git", folder.on_server / "tree.git")
    folder.run("git clone -q --no-local tree.git clone; make -sC clone")
    folder.run("clone/main", status=49)
    clone = folder.on_server / "clone"
    run("git", "fsck", "--strict", cwd=clone)
    run("diff", "-r", clone / "core", project / "tree/core")
    run("git", "diff", "--exit-code", "HEAD", cwd=clone)
    assert folder.run("sha256sum <clone/main").split()[0] == sha256(clone / "main")


def test_the_callers_ids_reach_the_server(folder):
    make = "touch file; mkdir directory; ln -s file link; mkfifo fifo"
    folder.run(f"setpriv --reuid 1234 --regid 5678 --clear-groups sh -ec '{make}'")
    made = describe_tree(folder.on_server)
    owners = {name: entry["owner"] for name, entry in made.items()}
    assert owners == dict.fromkeys(["file", "directory", "link", "fifo"], (1234, 5678))


def test_truncate_allocate_rename_and_statfs(folder):
    blocks = folder.run("""
        printf 0123456789 >a; truncate -s 4 a; truncate -s 6 a
        fallocate --posix -l 1M b
        mkdir d; echo old >d/a; mv a d/a; mv d e
        sync e/a; sync -f .
        stat -f -c '%b * %S' .
    """)
    assert sorted(describe_tree(folder.on_server)) == ["b", "e", "e/a"]
    assert (folder.on_server / "e/a").read_bytes() == b"0123\0\0"
    assert (folder.on_server / "b").stat().st_size == 1 << 20
    count, size = map(int, blocks.split("*"))
    assert count * size == shutil.disk_usage(folder.on_server).total


def test_open_sees_a_change_made_on_the_server(folder):
    path = folder.on_server / "file"
    folder.run("printf first >file")
    assert path.read_text() == "first"
    # The shell's own `read` keeps each step far shorter than any attribute cache lasts.
    read = 'read -r line <file || true; printf %s "$line"'
    assert folder.run(read) == "first"
    for contents in ("FIRST", "a good deal longer", "short"):
        path.write_text(contents)
        assert folder.run(read) == contents

    before = path.stat()
    path.write_text("SHORT")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert folder.run(read) == "SHORT"


@pytest.mark.parametrize("machine", ["6.12"], indirect=True)
class TestWhatOnlyNewerGuestsShow:
    """6.1 uses one queue and has no trace points for FUSE."""

    def test_requests_of_1_mib(self, folder):
        trace = folder.run("""
            t=/sys/kernel/tracing
            mountpoint -q $t || mount -t tracefs none $t
            echo >$t/trace; echo 1 >$t/events/fuse/enable
            dd if=/dev/zero of=file bs=1M count=3 oflag=direct
            dd if=file of=/dev/null bs=1M count=3 iflag=direct
            echo 0 >$t/events/fuse/enable; cat $t/trace
        """)
        assert len(re.findall(r"fuse_request_send:.*\(FUSE_WRITE\)", trace)) == 3
        reply_header = 16
        assert len(re.findall(rf"fuse_request_end:.* len {(1 << 20) + reply_header} ", trace)) == 3

    def test_each_cpu_is_answered_on_its_own_queue(self, folder):
        def interrupts():
            table = folder.run(f"""
                tag=$(grep -lx {folder.mount_point[1:]} /sys/fs/virtiofs/*/tag)
                grep "$(basename "$(realpath "${{tag%tag}}device")")-requests" /proc/interrupts
            """)
            return [sum(map(int, line.split()[1:3])) for line in table.splitlines()]

        for cpu in (0, 1):
            before = interrupts()
            folder.run(f"taskset -c {cpu} dd if=/dev/zero of=file bs=4k count=200 oflag=direct")
            counts = [new - old for new, old in zip(interrupts(), before, strict=True)]
            assert len(counts) == 2
            assert counts[cpu] > counts[1 - cpu]
