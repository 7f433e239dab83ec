"""Questions that an earlier reply from an NFS server has answered are not asked again.

What is kept lasts a second, so a stall can cost a call. Counts are therefore over several rounds.
"""

import errno
import os
import stat
import struct
import time

import pytest
from harness.cache import cache_options
from harness.fuse import ROOT, Op
from harness.proxy import AFTER, BEFORE
from harness.snapshots import Target
from harness.trace import Recording, mix
from harness.virtiofs import ATTR_OUT_SIZE, fails

pytestmark = [pytest.mark.sanitize, pytest.mark.parametrize("version", ["3", "4.2"])]

NAMES = [f"name-{number}" for number in range(20)]
FEW = len(NAMES) // 2


def serve(lab, version, *options):
    return lab.faulty_share(version, "--cache", "auto", *options)


def assert_true_of(attr, path):
    real = path.stat()
    assert (attr.mode, attr.nlink, attr.size) == (real.st_mode, real.st_nlink, real.st_size)
    assert attr.mtime * 10**9 + attr.mtime_ns == real.st_mtime_ns
    assert attr.ctime * 10**9 + attr.ctime_ns == real.st_ctime_ns


def calls_for(share, action) -> int:
    before = share.proxy.calls.copy()
    action()
    made = share.proxy.calls - before
    return made.total() - made["SEQUENCE"]


def questions_after(share, change) -> int:
    """Changes each of NAMES in the top directory, and checks its attributes each time."""
    count = 0
    for name in NAMES:
        change(name)
        count += calls_for(share, lambda: assert_true_of(share.fs.getattr(ROOT), share.directory))
    return count


def test_a_change_brings_its_directorys_attributes(lab, version):
    share = serve(lab, version)
    fs = share.fs
    for change in (
        lambda name: fs.close_file(fs.create(ROOT, name)),
        lambda name: fs.unlink(ROOT, name),
        lambda name: fs.mkdir(ROOT, f"directory-{name}"),
        lambda name: fs.symlink(ROOT, f"symlink-{name}", "target"),
        lambda name: fs.mknod(ROOT, f"fifo-{name}", stat.S_IFIFO | 0o600),
    ):
        assert questions_after(share, change) < FEW


def test_no_later_change_of_our_own_is_missed(lab, version):
    share = serve(lab, version)
    fs, file = share.fs, share.fs.create(ROOT, "file").node
    other = fs.mkdir(ROOT, "other").node
    changes = {
        "chmod": lambda node: fs.setattr(node, mode=0o711),
        "link": lambda node: fs.link(file, node, "link"),
        "rmdir": lambda node: fs.rmdir(node, "inner"),
        "move out": lambda node: fs.rename(node, "inner", other, "moved"),
        "move in": lambda node: fs.rename(other, "moved", node, "moved"),
        "move itself": lambda _: fs.rename(ROOT, "move itself", other, "itself"),
    }
    if version == "4.2":
        changes["xattr"] = lambda node: fs.start.setxattr(node, "user.a", b"b").outcome()
    for name, change in changes.items():
        node = fs.mkdir(ROOT, name).node
        fs.mkdir(node, "inner")
        time.sleep(0.02)  # for the server's clock
        change(node)
        path = share.directory / ("other/itself" if name == "move itself" else name)
        assert_true_of(fs.getattr(node), path)

    gone = fs.mkdir(ROOT, "gone").node
    fs.symlink(gone, "inner", "target")
    fs.unlink(gone, "inner")
    fs.rmdir(ROOT, "gone")
    assert fails(fs.start.getattr(gone)) == errno.ESTALE


def test_changes_side_by_side_leave_true_attributes(lab, version):
    share = serve(lab, version)
    for name in NAMES:
        for request in [share.fs.start.mkdir(ROOT, f"{name}-{one}") for one in range(8)]:
            request.result()
        assert share.fs.getattr(ROOT).nlink == share.directory.stat().st_nlink


def test_the_guest_keeps_them_only_for_what_is_left_of_the_timeout(lab, version):
    share = serve(lab, version, "--attr-timeout", "5")

    def validity(name):
        share.fs.mkdir(ROOT, name)
        time.sleep(0.02)
        reply = share.fs.request(Op.GETATTR, ROOT, bytes(16), reply=ATTR_OUT_SIZE)
        seconds, nanoseconds = struct.unpack_from("<QI", reply)
        return seconds + nanoseconds / 1e9

    assert sum(4 <= validity(name) <= 4.98 for name in NAMES) > FEW


@pytest.mark.parametrize(
    "options, wait", [(["--attr-timeout", "0.05"], 0.05), (["--cache", "always"], 1)]
)
def test_old_ones_are_not_given(lab, version, options, wait):
    share = serve(lab, version, *options)
    share.fs.mkdir(ROOT, "made")
    time.sleep(wait)
    assert calls_for(share, lambda: share.fs.getattr(ROOT)) == 1


def test_they_are_given_once_and_never_without_caching(lab, version):
    share = serve(lab, version)
    share.fs.mkdir(ROOT, "made")
    share.fs.getattr(ROOT)
    assert calls_for(share, lambda: share.fs.getattr(ROOT)) == 1

    share = serve(lab, version, "--cache", "never")
    assert questions_after(share, lambda name: share.fs.mkdir(ROOT, name)) == len(NAMES)


def test_they_pass_through_every_layer(lab, version):
    share = serve(lab, version, "--uid-map", "1000:0:1", *cache_options(lab), "--cache", "auto")
    Target(share.daemon).snapshot("create", "first")
    fs, path = share.fs.as_user(1000, 0), lab.directory() / "trace"
    top = fs.mkdir(ROOT, "top").node
    asked = 0
    with Recording(share.daemon.control, path):
        for name in NAMES:
            fs.symlink(top, name, "target")
            before = share.proxy.calls["GETATTR"]
            attr = fs.getattr(top)
            asked += share.proxy.calls["GETATTR"] - before
            assert attr.uid == 1000
            assert_true_of(attr, share.directory / "top")
    assert asked < FEW
    assert mix(path)["getattr"] == len(NAMES)


@pytest.mark.parametrize("seen_by", ["lookup", "listing"])
def test_a_name_that_was_just_seen_is_removed_in_one_call(lab, version, seen_by):
    share = serve(lab, version)
    count = 0
    for name in NAMES:
        (share.directory / name).touch()
    for name in NAMES:
        if seen_by == "lookup":
            share.fs.lookup(ROOT, name)
        else:
            share.fs.listdir(ROOT, plus=True)
        count += calls_for(share, lambda name=name: share.fs.unlink(ROOT, name))
    assert count < len(NAMES) + FEW
    assert not os.listdir(share.directory)


@pytest.mark.parametrize("moment", [BEFORE, AFTER])
def test_a_lost_removal_is_judged_by_the_names_last_object(lab, version, moment):
    share = serve(lab, version)
    fs = share.fs
    for name in "first", "second", "third":
        fs.symlink(ROOT, name, name)
    fs.rename(ROOT, "second", ROOT, "first")
    fs.rename(ROOT, "third", ROOT, "moved")
    fs.link(fs.lookup(ROOT, "first").node, ROOT, "third")
    fs.rename(ROOT, "moved", ROOT, "first")
    for name in "first", "third":
        trap = share.proxy.cut_at("REMOVE", moment=moment)
        fs.unlink(ROOT, name)
        trap.wait()
    assert not os.listdir(share.directory)


def lose(share, version, name, moment=BEFORE):
    """NFSv4 knows what became of a request unless its session goes too."""
    meanwhile = None if version == "3" else share.proxy.server.restart
    return share.proxy.cut_at(name, moment=moment, meanwhile=meanwhile)


def another_client(lab, share):
    return lab.virtiofs(lab.daemon(share.proxy.server.url("3"), "--cache", "never"))


@pytest.mark.parametrize("change", ["rename", "recreate"])
def test_a_late_lookup_does_not_undo_our_own_change(lab, version, change):
    share = serve(lab, version)
    fs = share.fs
    for name in "name", "temporary":
        fs.symlink(ROOT, name, "target")
    held = share.proxy.hold_reply("LOOKUP")
    lookup = fs.start.lookup(ROOT, "name")
    held.wait()
    if change == "rename":
        fs.rename(ROOT, "temporary", ROOT, "name")
    else:
        fs.unlink(ROOT, "name")
        fs.symlink(ROOT, "name", "new")
    held.release()
    lookup.result()

    lost = lose(share, version, "REMOVE")
    fs.unlink(ROOT, "name")
    lost.wait()
    assert "name" not in os.listdir(share.directory)


def test_a_lost_rename_is_not_judged_by_an_old_listing(lab, version):
    share = serve(lab, version)
    other = another_client(lab, share)
    for name in "from", "new":
        other.symlink(ROOT, name, name)
    share.fs.listdir(ROOT, plus=True)
    other.rename(ROOT, "new", ROOT, "from")
    lost = lose(share, version, "RENAME", AFTER)
    share.fs.rename(ROOT, "from", ROOT, "to")
    lost.wait()
    assert os.readlink(share.directory / "to") == "new"


def test_a_name_that_was_found_missing_cannot_be_removed(lab, version):
    share = serve(lab, version)
    other = another_client(lab, share)
    other.symlink(ROOT, "job", "target")
    share.fs.lookup(ROOT, "job")
    other.unlink(ROOT, "job")
    assert fails(share.fs.start.lookup(ROOT, "job")) == errno.ENOENT
    lose(share, version, "REMOVE")
    assert fails(share.fs.start.unlink(ROOT, "job")) == errno.ENOENT


@pytest.mark.parametrize("question", ["getattr", "lookup"])
def test_a_late_reply_does_not_bring_old_attributes_back(lab, version, question):
    share = serve(lab, version)
    fs, other = share.fs, another_client(lab, share)
    node = fs.mkdir(ROOT, "directory", 0o777).node
    held = share.proxy.hold_reply("SYMLINK", "CREATE")
    making = fs.start.symlink(node, "symlink", "target")
    held.wait()
    other.setattr(other.resolve("directory"), mode=0o700)
    told = fs.getattr(node) if question == "getattr" else fs.lookup(ROOT, "directory").attr
    held.release()
    making.result()
    assert told.mode == fs.getattr(node).mode == stat.S_IFDIR | 0o700


def test_a_change_whose_reply_is_cut_short_still_succeeds(lab, version):
    share = serve(lab, version)
    share.proxy.rewrite = lambda call, reply: (
        reply[:-8] if call.name in ("CREATE", "MKDIR", "REMOVE") else reply
    )
    assert questions_after(share, lambda name: share.fs.mkdir(ROOT, name)) == len(NAMES)


def test_the_wrong_kind_of_removal_is_still_refused(lab, version):
    fs = serve(lab, version).fs
    fs.mkdir(ROOT, "directory")
    fs.symlink(ROOT, "symlink", "directory")
    assert fails(fs.start.unlink(ROOT, "directory")) == errno.EISDIR
    assert fails(fs.start.rmdir(ROOT, "symlink")) == errno.ENOTDIR
