"""What tests/samples/ needs, both to be made and to be opened.

Snapshots, logs and saved guests know files by inode number, handle and ctime, and a server by its
address. So a sample has the NAS's whole disk, as an ext4 image, and that is always served at one
address, in a network of its own.
"""

import ctypes
import errno
import hashlib
import os
import struct
from contextlib import contextmanager
from pathlib import Path

from .lab import Lab
from .nfs_server import NfsServer, Source
from .programs import TOP, pvnfs, run
from .smb_server import SmbServer
from .trace import FIELDS, records
from .trees import describe_tree
from .virtiofs import VirtioFs

SAMPLES = TOP / "tests/samples"
CLONE_NEWNET = 0x40000000
NEVER = "--cache", "never"
GUEST_KINDS = "nfs4.2", "nfs3", "local"
HOLDER, WAITER, STRANGER = 11, 12, 13  # owners of locks


@contextmanager
def own_network():
    """For this thread, and what it starts meanwhile."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # see scripts/nfs-server
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def mount_disk(lab: Lab, image: Path) -> Path:
    top = lab.directory()
    run("mount", "-t", "ext4", "-o", "loop,noatime", image, top)
    lab.callback(run, "umount", "--lazy", top)
    return top


def serve(lab: Lab, disk: Path, clients=()) -> NfsServer:
    """`clients` are the server's records of those that may reclaim their locks."""
    lab.enter_context(own_network())
    state = lab.directory()
    has_ipv6 = not run("ip", "address", "add", "fd00::2/128", "dev", "lo", status=None).returncode
    address = "::ffff:127.0.0.1" if has_ipv6 else "127.0.0.1"
    for client in clients:
        (state / f"clients/v4recov/node0/{address}-{client}").mkdir(parents=True)
    grace = ["--grace", "120"] if clients else []  # which ends as soon as they have reclaimed
    server = NfsServer(disk, state, "--this-network", "127.0.0.1", *grace)
    lab.callback(server.kill)
    return server


def serve_smb(lab: Lab, disk: Path) -> Source:
    lab.enter_context(own_network())
    state = lab.directory()
    (state / "port").write_text("445")
    server = SmbServer(disk, state)
    lab.callback(server.kill)
    return Source("smb", server.url(), disk, server, server.login)


def source_in(server: NfsServer, name: str, kind="nfs4.2") -> Source:
    directory = server.directory / name
    if kind == "local":
        return Source(kind, str(directory), directory, None)
    return Source(kind, server.url(kind.removeprefix("nfs"), f"/export/{name}"), directory, server)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def tree_lines(top: Path) -> dict[str, str]:
    """Each path's mode, owner, mtime, contents, other names and extended attributes."""

    def is_live(name):
        return name.split("/")[0] != ".pvnfs"

    def line(name, facts):
        words = [facts["mode"], "{}:{}".format(*facts["owner"]), facts["mtime"]]
        words.append(str(facts["contents"])[:16])
        words += [other for other in facts["names"] if other != name and is_live(other)]
        if facts["mode"][0] in "-d":
            words += [f"{key}={os.getxattr(top / name, key).hex()}" for key in xattrs(top / name)]
        return " ".join(map(str, words))

    return {name: line(name, facts) for name, facts in describe_tree(top).items() if is_live(name)}


def tree_served(lab: Lab, source: Source) -> dict[str, str]:
    """For SMB, whose server keeps symlinks and attributes in forms of its own."""
    mount = lab.mount(source, *NEVER)
    tree = tree_lines(mount.path)
    mount.stop()
    return tree


def xattrs(path: Path) -> list[str]:
    try:
        return sorted(os.listxattr(path))
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP
        return []


def trace_lines(path: Path, scratch: Path) -> list[str]:
    """Each record as the product reads it, which shows in the copy that `anonymize` makes."""
    (scratch / "key").write_text("the key of the samples")
    pvnfs("trace", "anonymize", path, "--key", scratch / "key", "-o", scratch / "copy")
    fields = "op", "name", "name2", *FIELDS
    return [
        " ".join(f"{field}={vars(record)[field]}" for field in fields if vars(record)[field])
        for record in records(scratch / "copy")
    ]


def trimmed(value, like):
    """JSON without the fields that `like` lacks, which a later release is free to add."""
    if isinstance(value, dict) and isinstance(like, dict):
        return {name: trimmed(value[name], like[name]) for name in like if name in value}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(trimmed, value, like))
    return value


def requests_sent(fs: VirtioFs) -> int:
    return struct.unpack("<2xH", fs.driver.peek(fs.driver.ring_address(fs.queue, "avail"), 4))[0]
