"""System calls that Python lacks. The host and the guest both use this."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
MS_REC, MS_SLAVE = 1 << 14, 1 << 19
MNT_DETACH = 2

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: str | int) -> None:
    words = [os.fsencode(one) if isinstance(one, str) else ctypes.c_long(one) for one in arguments]
    if getattr(libc, name)(*words) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def hide_mounts() -> None:
    """From now on, what this process and its children mount is theirs, and goes with them."""
    call("unshare", CLONE_NEWNS)
    call("mount", "none", "/", 0, MS_REC | MS_SLAVE, 0)


@contextmanager
def in_network(namespace: str) -> Iterator[None]:
    """Sockets and NFS mounts that are made meanwhile stay in that namespace."""
    with open("/proc/thread-self/ns/net") as home, open(namespace) as away:
        call("setns", away.fileno(), CLONE_NEWNET)
        try:
            yield
        finally:
            call("setns", home.fileno(), CLONE_NEWNET)
