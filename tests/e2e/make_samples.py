"""Has this build write a sample of each stored format. scripts/make-samples runs it.

test_samples.py opens the samples of every release, so add to what is made here, and rename nothing.
"""

import ctypes
import fcntl
import json
import lzma
import os
import re
import socket
import stat
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness import migration, samples
from harness.acls import set_acl
from harness.cache import KIB, MIB, cache, crash, let_age, read_file
from harness.capture import Tap, Wire, pcap
from harness.fuse import ROOT
from harness.lab import Lab
from harness.programs import pvnfs, run, wait_until
from harness.samples import HOLDER, NEVER, WAITER, digest, source_in, tree_lines
from harness.snapshots import Target, part_of
from harness.trace import Recording, mix, trace

CLONE_NEWNS, CLONE_NEWUTS = 0x20000, 0x4000000
CHUNK = 64 * KIB
ROUNDS = range(1, 6)
USER = 1000, 50


def text(label: str, size: int) -> bytes:
    """No two blocks are alike, and yet it compresses well."""
    blocks = (f"{label} {at};".encode().ljust(4096, b".") for at in range(0, size, 4096))
    return b"".join(blocks)[:size]


def write_at(path: Path, offset: int, data: bytes):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def build_files(top: Path):
    (top / "tree0/deep").mkdir(parents=True)
    names = ["untouched", "owned", "linked", "sparse", "é and a space", "tree0/deep/file"]
    for name in names + [f"{fate}{n}" for fate in ("removed", "replaced") for n in ROUNDS]:
        (top / name).write_bytes(text(name, 100))
    for name in "large", "shrunk":
        (top / name).write_bytes(text(name, 3 * CHUNK + 5))
    write_at(top / "sparse", 4 * MIB + CHUNK, b"beyond the first 64 chunks")
    os.link(top / "linked", top / "tree0/link")
    os.symlink("untouched", top / "symlink")


def build_tree(top: Path, has_xattrs: bool):
    build_files(top)
    os.mkfifo(top / "fifo")
    os.mknod(top / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.chown(top / "owned", *USER)
    (top / "owned").chmod(0o4750)
    if has_xattrs:
        os.setxattr(top / "owned", "user.round", b"0")
        (top / "guarded").write_text("has an ACL")
        set_acl(top / "guarded", {USER[0]: 0}, 4, 4, 4)


def change_files(top: Path, n: int):
    """Makes the changes that SMB can keep."""
    write_at(top / "large", n * CHUNK // 2 - 10, text(f"round {n}", 5000))
    for offset in n * CHUNK, 4 * MIB + CHUNK + n:
        write_at(top / "sparse", offset, b"%d" % n)
    os.truncate(top / "shrunk", 3 * CHUNK - n * 30_000)
    write_at(top / "linked", n, b"%d" % n)
    tree = next(top.glob("tree?")).rename(top / f"tree{n}")
    (tree / f"new{n}").write_bytes(text(f"new {n}", 200))
    (tree / f"new{n}").replace(top / f"replaced{n}")
    (tree / f"folder{n}").mkdir()
    (tree / "passing").write_text("gone before the next snapshot")
    (tree / "passing").unlink()
    (top / f"removed{n}").unlink()
    (top / "symlink").unlink()
    os.symlink(f"target{n}", top / "symlink")


def change_tree(top: Path, n: int):
    """Makes every kind of change that a journal has a record for."""
    change_files(top, n)
    os.chown(top / "device", n, n + 10)
    (top / "fifo").chmod(0o600 + n)
    if (top / "guarded").exists():
        os.setxattr(top / "owned", "user.round", b"%d" % n)
        (top / "guarded").chmod(0o770 + n)


def make_snapshots(lab: Lab, source) -> dict:
    source.directory.mkdir()
    build_tree(source.directory, source.kind == "local")
    mount = lab.mount(source, *NEVER)
    share, plain = Target(mount), {}
    for n, name in enumerate(["one", "merged", "two", "full"], 1):
        plain[name] = tree_lines(source.directory)
        share.snapshot("create", name, *["--full"] * (name == "full"))
        if name == "full":  # leaves a checkpoint, which the last round's frames follow
            share.snapshot("delete", "merged", "--yes")
            del plain["merged"]
        change_tree(mount.path, n)

    shown = {name: tree_lines(mount.path / ".snapshots" / name) for name in plain}
    for name, tree in shown.items():  # a snapshot shows an ACL as a narrowed mode
        assert tree | {"guarded": ""} == plain[name] | {"guarded": ""}, (tree, plain[name])
    mount.stop()
    live = tree_lines(source.directory)
    return {"shown": shown, "rolled back": plain["one"], "live": live}


def fill_clone(lab: Lab, clone, change) -> dict:
    """Changes it before and after a snapshot of its own."""
    mount = lab.mount(clone, *NEVER)
    change(mount.path, 3)
    trees = {"inner": tree_lines(mount.path)}
    Target(mount).snapshot("create", "inner")
    change(mount.path, 4)
    trees["clone"] = tree_lines(mount.path)
    mount.stop()
    return trees


def make_clones(lab: Lab, server) -> dict:
    """The second is a clone of the first's own snapshot."""
    first, second = source_in(server, "clone"), source_in(server, "clone-of-clone")
    Target(source_in(server, "nfs4.2")).clone("two", first)
    trees = fill_clone(lab, first, change_tree)

    Target(first).clone("inner", second)
    mount = lab.mount(second, *NEVER)
    change_tree(mount.path, 5)
    trees["clone-of-clone"] = tree_lines(mount.path)
    mount.stop()
    return trees


def fill_smb_disk(disk: Path) -> dict:
    with Lab(show_logs=False) as lab:
        share = samples.serve_smb(lab, disk)
        source, clone = part_of(share, "origin"), part_of(share, "clone", make=False)
        mount, shown = lab.mount(source, *NEVER), {}
        build_files(mount.path)
        (mount.path / 'Mapped: "?').write_text("has characters that SMB forbids")
        for n, name in enumerate(["one", "two", "full"], 1):
            shown[name] = tree_lines(mount.path)
            Target(mount).snapshot("create", name, *["--full"] * (name == "full"))
            change_files(mount.path, n)
        (mount.path / 'Mapped: "?').unlink()
        assert {name: tree_lines(mount.path / ".snapshots" / name) for name in shown} == shown
        mount.stop()

        Target(source).clone("two", clone)
        trees = fill_clone(lab, clone, change_files)
        return trees | {"shown": shown, "list": Target(source).report("list")["snapshots"]}


def leave_a_dead_writer(lab: Lab, source):
    daemon = lab.daemon(source)
    daemon.kill()
    assert list(source.directory.glob(".pvnfs/writer-*"))


def make_log(lab: Lab, source, store: Path) -> dict:
    """Has writes that are done, and others that overlap, cross chunks and fill a segment."""
    source.directory.mkdir()
    files = {name: bytearray(text(name, 2 * CHUNK + 5)) for name in ("cached", "first", "second")}
    for name, data in files.items():
        (source.directory / name).write_bytes(data)
        os.chown(source.directory / name, *USER)
    let_age(*source.directory.iterdir())
    options = "--cache-dir", store, "--cache-size", "16M", "--cache-mode", "write-back"
    daemon = lab.daemon(source, *NEVER, *options, "--cache-drain-delay", "1000")
    fs = lab.virtiofs(daemon).as_user(*USER)
    opened = {name: fs.open_path(name) for name in ("first", "second")}

    def write(name, offset, size):
        data = text(f"logged at {offset}", size)
        fs.write(opened[name], data, offset)
        files[name] += bytes(max(0, offset - len(files[name])))
        files[name][offset : offset + size] = data
        fs.fsync(opened[name])

    read_file(fs, "cached")
    write("first", 0, 9000)
    cache(daemon, "flush")
    at_source = tree_lines(source.directory)
    write("first", 100, 10)
    write("second", CHUNK - 1000, 5 * CHUNK)
    write("first", 105, 6000)
    write("first", 5 * CHUNK + 1, 3)
    crash(daemon, fs)
    assert tree_lines(source.directory) == at_source
    return {name: digest(data) for name, data in files.items()}


def make_trace(lab: Lab, path: Path) -> dict:
    daemon = lab.daemon(lab.source("local"), *NEVER)
    root = lab.virtiofs(daemon)
    folder = root.mkdir(ROOT, "folder", 0o777).node
    root.setattr(folder, mode=0o777)
    fs = root.as_user(*USER)
    with Recording(daemon.control, path):
        file, copy = (fs.create(fs.resolve("folder"), name) for name in ("file", "copy"))
        fs.write(file, bytes(70_000), 5)
        fs.read(file, 4096, 69_000)
        fs.copy_file_range(file, 10, copy, 20, 30)
        fs.fallocate(file, 0, 80_000)
        fs.setlk(file, HOLDER, fcntl.F_WRLCK, 10, 19)
        fs.setxattr(file.node, "user.name", b"value")
        fs.setattr(file.node, size=1000, mode=0o600)
        fs.fsync(file)
        fs.close_file(file, HOLDER)
        fs.close_file(copy)
        fs.link(file.node, folder, "link")
        fs.readlink(fs.symlink(folder, "symlink", "file").node)
        fs.rename(folder, "copy", fs.mkdir(folder, "inner").node, "renamed")
        fs.listdir(folder, plus=True)
        fs.unlink(folder, "link")
        assert fs.start.rmdir(folder, "inner").error()
    return {"operations": mix(path), "records": samples.trace_lines(path, lab.directory())}


def converse(server, version: str) -> list:
    """The messages between a daemon and its server, as a guest does a little of everything."""
    (server.directory / version).mkdir()
    (server.directory / version / "old").write_bytes(text("old", 5000))
    with Lab(show_logs=False) as lab:
        tap = Tap(server.port)
        lab.callback(tap.close)
        fs = lab.virtiofs(lab.daemon(server.url(version, f"/export/{version}", tap.port), *NEVER))
        fs.listdir(ROOT, plus=True)
        fs.read(fs.open_path("old"), 4096, 1000)
        folder = fs.mkdir(ROOT, "folder").node
        file = fs.create(folder, "new")
        fs.write(file, bytes(3000), 5)
        fs.close_file(file)
        fs.rename(folder, "new", ROOT, "renamed")
        assert fs.start.rmdir(ROOT, "missing").error()
        return list(tap.messages)


def trace_facts(path: Path) -> dict:
    """What a summary takes from the header and the records, without its estimates."""
    summary = trace("summary", path)
    names = "origin", "anonymous", "clients", "operations", "total", "errors", "without_result"
    return {name: summary[name] for name in names}


def make_imported_traces(lab: Lab, out: Path) -> dict:
    """Has a client for each version of NFS, whose last reply the capture lacks."""
    server, capture, packets = lab.nfs_server(), lab.directory() / "capture", []
    conversations = [converse(server, version)[:-1] for version in ("3", "4.2")]
    for client, messages in zip(["192.0.2.10", "192.0.2.11"], conversations, strict=True):
        start = conversations[0][0].time
        packets += Wire(client=client).packets([replace(m, time=m.time - start) for m in messages])
    capture.write_bytes(pcap(packets))
    imported, key = out / "trace-imported", capture.with_name("key")
    trace("import", capture, "-o", imported)
    key.write_text("the key of the anonymous sample")
    trace("anonymize", imported, "--key", key, "-o", out / "trace-anonymous")
    return {
        "records": samples.trace_lines(imported, lab.directory()),
        "summaries": {path.name: trace_facts(path) for path in sorted(out.glob("trace-*"))},
    }


def make_comparison(lab: Lab, path: Path):
    """Has every part, and a path that is skipped. Its figures mean nothing."""
    folder = lab.directory()
    options = "--quick --size 16M --seconds 0.1 --rounds 1 --runners native --networks fast"
    options += " --workloads db --workers 1,2 --delays 0,500,1000"
    options += " --paths direct,pvnfs,pvnfs-warm,disk-raw,re-export"
    pvnfs("bench", "compare", "--out", "results", *options.split(), cwd=folder, timeout=600)
    results = json.loads((folder / "results/results.json").read_text())
    results["machine"] = dict.fromkeys(results["machine"], "left out")
    write_json(path, results)


def make_guest(lab: Lab, source, path: Path) -> dict:
    """Returns what the guest remembers."""
    (source.directory / "listed").mkdir(parents=True)
    for name in "open", "removed", *(f"listed/{number}" for number in range(20)):
        (source.directory / name).write_text(name)
        os.chown(source.directory / name, *USER)
    has_locks = source.kind == "nfs4.2"
    if not has_locks:  # taking the right to write would have to wait out the grace period
        Target(source).snapshot("create", "before")
    daemon = lab.daemon(source, *NEVER)
    fs = lab.virtiofs(daemon)
    files = {"open": fs.as_user(*USER).open_path("open")}
    if source.kind != "local":
        files["removed"] = fs.open_path("removed")
        fs.unlink(ROOT, "removed")
    if not has_locks:
        files["listed/7"] = fs.open_path(".snapshots/before/listed/7", os.O_RDONLY)
    nodes = [fs.resolve("listed/3"), *(file.node for file in files.values())]
    listing = fs.opendir(fs.resolve("listed"))
    seen = fs.readdir(listing, size=256)
    guest = {
        "files by content": files,
        "inode numbers": [[node, fs.getattr(node).ino] for node in nodes],
        "listing": listing,
        "listed": [entry.name for entry in seen],
        "cookie": seen[-1].offset,
    }
    if has_locks:
        fs.setlk(files["open"], HOLDER, fcntl.F_WRLCK, 10, 19)
        fs.setlk(files["open"], HOLDER, fcntl.F_RDLCK, 30, 39)
        waiting = fs.start.setlk(files["open"], WAITER, fcntl.F_WRLCK, 15, 15, wait=True)
        wait_until(lambda: daemon.status()["waiting"], "the request")
        fs.getattr(ROOT)  # or the record of the ring's last step would stand in for the wait's
        records = source.server.state.glob("clients/v4recov/node0/*")
        guest["clients"] = [record.name.partition("-")[2] for record in records]
        guest["waiting descriptor"] = waiting.chain.head
    guest["requests"] = samples.requests_sent(fs)
    fs.driver.pause()
    path.write_bytes(lzma.compress(migration.save(fs)))
    fs.close()
    daemon.stop()
    return guest


def fill_disk(disk: Path, store: Path, out: Path) -> dict:
    expected = {}
    with Lab(show_logs=False) as lab:
        server = samples.serve(lab, disk)
        for kind in samples.GUEST_KINDS:  # first, while the server knows of no other client
            source = source_in(server, f"guest-{kind}", kind)
            expected[f"guest {kind}"] = make_guest(lab, source, out / f"guest-{kind}.xz")
        for kind in "nfs4.2", "local":
            expected[f"snapshots {kind}"] = make_snapshots(lab, source_in(server, kind, kind))
        expected["clones"] = make_clones(lab, server)
        for kind in "nfs4.2", "local":
            listed = Target(source_in(server, kind, kind)).report("list")
            expected[f"snapshots {kind}"]["list"] = listed["snapshots"]
        leave_a_dead_writer(lab, source_in(server, "nfs4.2"))
        expected["log"] = make_log(lab, source_in(server, "logged"), store)
        expected["trace"] = make_trace(lab, out / "trace")
    return expected


def pack(path: Path, to: Path):
    data = path.read_bytes()
    assert not (found := re.findall(rb".{0,40}/dev/shm.{0,60}", data)), found
    to.write_bytes(lzma.compress(data, preset=9 | lzma.PRESET_EXTREME))


def write_json(path: Path, content: dict):
    path.write_text(json.dumps(content, indent=1) + "\n")


@contextmanager
def new_disk(lab: Lab, packed: Path):
    image = lab.directory() / "disk"
    run("mke2fs", "-qt", "ext4", "-b4096", "-I256", "-N1024", "-O^has_journal", image, "32M")
    disk = samples.mount_disk(lab, image)
    yield disk
    for reserve in disk.glob("*/.pvnfs/reserve"):  # random filler, which nothing reads
        write_at(reserve, 0, bytes(reserve.stat().st_size))
    run("sync", "--file-system", disk)
    run("fstrim", disk)
    run("mount", "-o", "remount,ro", disk)
    run("tune2fs", "-M", "", image)  # where it was last mounted
    pack(image, packed)


def main(out: Path):
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0
    run("mount", "--make-rprivate", "/")
    socket.sethostname("sample")
    os.umask(0o022)
    with Lab() as lab:
        scratch = lab.directory()
        with new_disk(lab, out / "disk.xz") as disk:
            expected = fill_disk(disk, scratch, out)
        pack(scratch / "pvnfs.store", out / "store.xz")
        with new_disk(lab, out / "disk-smb.xz") as disk:
            write_json(out / "expected-smb.json", fill_smb_disk(disk))
        write_json(out / "expected-imported.json", make_imported_traces(lab, out))
        make_comparison(lab, out / "results.json")
    expected["made by"] = pvnfs("--version").stdout.strip()
    write_json(out / "expected.json", expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
