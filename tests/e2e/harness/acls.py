"""Checks that snapshots, clones and their copies admit nobody whom a POSIX ACL kept out.

As a program it takes a SOURCE and the server's side of it, so that it can run in a guest.
"""

import os
import struct
import sys
from pathlib import Path

from .lab import Lab
from .nfs_server import Source
from .programs import pvnfs, run
from .snapshots import Target, part_of

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
OWNER, USER, OWNING_GROUP, MASK, OTHER = 1, 2, 4, 16, 32
GROUP = 50
USERS = BARRED, MEMBER, STRANGER = (1000, 1000), (1001, GROUP), (1002, 1002)
FILES = "barred", "masked", "plain", "closed/inner", "handing/plain"
BY_MODE = {(user, "plain") for user in USERS} | {(MEMBER, "handing/plain")}
CHANGE_TREE = """
    echo new >barred; chmod 666 barred; chmod 777 masked; rm -r closed handing
    mkdir handing; echo new >handing/plain
"""


def encode(entries) -> bytes:
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_acl(path, users: dict[int, int], group, mask, other, name=ACCESS):
    entries = [(OWNER, 7, -1), *((USER, rights, uid) for uid, rights in users.items())]
    entries += [(OWNING_GROUP, group, -1), (MASK, mask, -1), (OTHER, other, -1)]
    os.setxattr(path, name, encode(entries))


def build_tree(top: Path):
    for name in FILES:
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text("old")
        os.chown(top / name, 0, GROUP)
    set_acl(top / "barred", {BARRED[0]: 0}, 4, 4, 4)  # looks like 744
    set_acl(top / "masked", {STRANGER[0]: 4}, 0, 4, 0)  # looks like 740
    set_acl(top / "closed", {BARRED[0]: 0}, 5, 5, 5)
    (top / "handing/plain").chmod(0o640)
    for directory in (top, top / "handing"):
        set_acl(directory, {BARRED[0]: 7}, 5, 7, 5, DEFAULT)


def acls_of(path: Path) -> dict:
    """Over NFSv4, one for the owner alone is the nearest to no default ACL that Linux takes."""
    private = encode([(OWNER, 7, -1), (OWNING_GROUP, 0, -1), (OTHER, 0, -1)])
    found = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return {name: acl for name, acl in found.items() if acl != private}


def rights(top: Path) -> dict:
    paths = (top / name for name in (*FILES, "closed", "handing", "."))
    return {path: (path.stat().st_mode, acls_of(path)) for path in paths}


def readers(top: Path) -> set:
    command = "sh", "-c", 'for f; do true <"$f" && echo "$f"; done; true', "sh", *FILES
    return {
        ((uid, gid), name)
        for uid, gid in USERS
        for name in run(*command, cwd=top, user=uid, group=gid, extra_groups=[]).stdout.split()
    }


def check_acls(lab: Lab, top: Source):
    source, clone = part_of(top, "origin"), part_of(top, "clone")
    build_tree(source.directory)
    before = rights(source.directory)
    assert readers(source.directory) == BY_MODE | {
        *((user, name) for user in (MEMBER, STRANGER) for name in ("barred", "closed/inner")),
        (STRANGER, "masked"),
    }
    idle = Target(source)
    idle.snapshot("create", "instant")
    idle.snapshot("create", "full", "--full")
    idle.clone("instant", clone)
    assert not acls_of(source.directory / ".pvnfs")

    for name in ("instant", "full"):
        mount, of_clone = (lab.mount(one, "--cache", "never") for one in (source, clone))
        views = mount.path / ".snapshots/instant", mount.path / ".snapshots/full", of_clone.path
        run("sh", "-ec", CHANGE_TREE, cwd=mount.path)
        assert [readers(view) for view in views] == [BY_MODE] * 3
        mount.stop()
        of_clone.stop()
        idle.snapshot("rollback", name, "--yes")
        assert rights(source.directory) == before, (rights(source.directory), before)
        assert idle.report("diff", name)["changes"] == []

    pvnfs("clone", "flatten", clone.url)
    assert readers(clone.directory) == BY_MODE

    idle.snapshot("create", "untouched")
    assert readers(lab.mount(source, "--snapshot", "untouched").path) == BY_MODE


if __name__ == "__main__":
    with Lab() as own_lab:
        check_acls(own_lab, Source("nfs", sys.argv[1], Path(sys.argv[2]), None))
