"""What every NFS version must do, though each needs other calls cut or other replies forged."""

import errno
import os
import random

from .fuse import ROOT


def assert_no_win_is_claimed(share, cut_at, calls: dict[str, str], in_the_way):
    """Another client gets to each name first, while `cut_at(call, other_client)` holds ours back.

    `calls` has the call of each change that is not named after it. `in_the_way(path)` makes what
    the mkdir finds.
    """
    top = share.directory
    (top / "job").touch()
    (top / "file").touch()
    node = share.fs.lookup(ROOT, "file").node

    def loses(other_client, change: str, *arguments):
        trap = cut_at(calls.get(change, change.upper()), other_client)
        error = getattr(share.fs.start, change)(*arguments).error()
        trap.wait()
        return error

    def take_job():
        (top / "job").rename(top / "theirs")

    def their_symlink():
        (top / "d").symlink_to("theirs")

    exclusive = os.O_RDWR | os.O_EXCL
    assert loses((top / "a").touch, "create", ROOT, "a", 0o644, exclusive) == errno.EEXIST
    assert loses(lambda: in_the_way(top / "b"), "mkdir", ROOT, "b") == errno.EEXIST
    assert loses((top / "c").touch, "link", node, ROOT, "c") == errno.EEXIST
    assert loses(their_symlink, "symlink", ROOT, "d", "ours") == errno.EEXIST
    assert loses(take_job, "rename", ROOT, "job", ROOT, "file") == errno.ENOENT


def assert_small_requests_and_short_replies_work(lab, version: str, shorten):
    """`shorten` is a proxy's `rewrite` that cuts the data of a READ."""
    share = lab.faulty_share(version, server=("--export-option", "MaxRead = 8192; MaxWrite = 8192"))
    data = random.Random(1).randbytes(200_001)
    file = share.fs.create(ROOT, "a")
    assert share.fs.write(file, data, 3) == len(data)
    assert share.proxy.calls["WRITE"] == 25
    assert share.fs.read(file, 1 << 18, 3) == data
    share.proxy.rewrite = shorten
    assert share.fs.read(file, 1 << 18, 3) == data
