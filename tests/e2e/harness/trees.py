"""Describes a tree of files so that two can be compared."""

import hashlib
import os
import stat
from pathlib import Path


def describe_tree(top: Path) -> dict:
    """Maps each path to its type, mode, owner, time, contents and hard links."""
    entries = {str(path.relative_to(top)): path.lstat() for path in sorted(top.rglob("*"))}
    names = {}
    for name, status in entries.items():
        names.setdefault(status.st_ino, []).append(name)
    return {
        name: {
            "mode": stat.filemode(status.st_mode),
            "owner": (status.st_uid, status.st_gid),
            # nfs-ganesha ignores a request to set a symbolic link's times.
            "mtime": None if stat.S_ISLNK(status.st_mode) else status.st_mtime_ns,
            "contents": _contents(top / name, status),
            "names": names[status.st_ino],
        }
        for name, status in entries.items()
    }


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _contents(path: Path, status: os.stat_result):
    if stat.S_ISREG(status.st_mode):
        return sha256(path)
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    return status.st_rdev
