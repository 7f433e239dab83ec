"""Locks at an NFSv4 server outlast what they can, and a lost one is never passed off as held."""

import errno
import os
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK
from struct import pack

import pytest
from harness.fuse import END_OF_FILE, ROOT
from harness.nfs_wire import DELAY, results
from harness.programs import wait_until
from harness.proxy import AFTER, BEFORE, MOMENTS

NO_ACCESS, ADMIN_REVOKED, BAD_SESSION = 13, 10047, 10052
# Ganesha looks twice in a lease whether its grace period can end, so a long lease slows each
# restart. But the locks are lost if the machine stands still for two thirds of one.
WITH_GRACE = ("--grace", "9", "--lease", "10")
OWNER = 7


class Pair:
    """Two clients with the same file open: ours through the fault proxy, the rival directly."""

    def __init__(self, lab, *options: str, server=()):
        share = lab.faulty_share("4.1", *options, server=server)
        self.fs, self.proxy, self.daemon = share.fs, share.proxy, share.daemon
        self.path = share.directory / "a"
        self.path.write_bytes(b"old")
        self.rival = lab.virtiofs(lab.daemon(self.proxy.server.url("4.2"), "--cache", "never"))
        self.rival_file = self.rival.open_path("a")

    def obstacle(self, kind=F_WRLCK, start=0, end=END_OF_FILE) -> int:
        """The kind of lock that stands in the rival's way."""
        return self.rival.getlk(self.rival_file, OWNER, kind, start, end).type

    def locked_file(self):
        file = self.fs.open_path("a")
        self.fs.setlk(file, OWNER, F_WRLCK)
        return file

    def assert_lost(self, file):
        fs = self.fs.start
        calls = [fs.write(file, b"bad"), fs.read(file, 9), fs.setlk(file, OWNER, F_WRLCK)]
        assert [call.error() for call in calls] == [errno.EIO] * len(calls)
        assert fs.fsync(file).error() == errno.EIO
        assert self.path.read_bytes() != b"bad"
        assert self.daemon.log().count("a lock was lost") == 1
        self.fs.setlk(file, OWNER, F_UNLCK)
        assert self.fs.read(file, 9) == self.path.read_bytes()


def test_ranges_are_reclaimed_after_restarts(lab):
    pair = Pair(lab, server=WITH_GRACE)
    file = pair.fs.open_path("a")
    pair.fs.setlk(file, OWNER, F_WRLCK, 0, 99)
    pair.fs.setlk(file, OWNER, F_RDLCK, 10, 19)
    pair.fs.setlk(file, OWNER, F_UNLCK, 30, 39)
    pair.fs.setlk(file, OWNER + 1, F_RDLCK, 1000)
    expected = {9: F_WRLCK, 10: F_RDLCK, 20: F_WRLCK, 30: F_UNLCK, 99: F_WRLCK, 100: F_UNLCK}
    expected[1 << 62] = F_RDLCK

    # The server dies again half-way through the reclaim.
    trap = pair.proxy.cut_at("LOCK", meanwhile=pair.proxy.server.restart)
    pair.proxy.crash()
    trap.wait()
    assert {at: pair.obstacle(start=at, end=at) for at in expected} == expected
    assert pair.fs.write(file, b"new") == 3
    pair.fs.setlk(file, OWNER, F_UNLCK)
    assert pair.obstacle(end=999) == F_UNLCK
    assert "lost" not in pair.daemon.log()


def test_many_open_files_are_reclaimed(lab):
    share = lab.faulty_share("4.2", server=WITH_GRACE)
    files = [share.fs.create(ROOT, str(number)) for number in range(100)]
    for file in files:
        share.fs.setlk(file, OWNER, F_WRLCK)
    share.proxy.crash()
    assert all(share.fs.write(file, b"x") == 1 for file in files)
    assert (share.proxy.calls["OPEN"], share.proxy.calls["LOCK"]) == (200, 200)


def test_a_new_session_keeps_locks(lab):
    pair = Pair(lab)
    file = pair.locked_file()
    pair.proxy.refuse(BAD_SESSION, "SEQUENCE")
    pair.proxy.cut()
    wait_until(lambda: pair.proxy.calls["CREATE_SESSION"] == 2, "a new session")
    assert pair.fs.write(file, b"new") == 3
    assert pair.obstacle() == F_WRLCK
    assert pair.proxy.calls["LOCK"] == 1


@pytest.mark.sanitize
def test_lock_requests_take_effect_once(lab):
    pair = Pair(lab, server=WITH_GRACE)
    file, proxy = pair.fs.open_path("a"), pair.proxy
    disturbances = [lambda name, at=moment: proxy.cut_at(name, moment=at) for moment in MOMENTS]
    disturbances.append(lambda name: proxy.refuse(DELAY, name, times=2))
    disturbances.append(lambda name: proxy.cut_at(name, meanwhile=proxy.server.restart))
    for disturb in disturbances:
        for name, kind in ("LOCK", F_WRLCK), ("LOCKU", F_UNLCK):
            trap = disturb(name)
            pair.fs.setlk(file, OWNER, kind)
            trap.wait()
            assert pair.obstacle() == kind


def test_a_restart_without_grace_loses_only_the_lock(lab):
    pair = Pair(lab)
    file, bystander = pair.locked_file(), pair.fs.open_path("a")
    pair.proxy.crash()
    assert pair.fs.write(bystander, b"new") == 3
    pair.assert_lost(file)
    pair.fs.setlk(file, OWNER, F_WRLCK)
    assert pair.obstacle() == F_WRLCK


def test_a_write_that_waited_out_the_lease_never_lands(lab):
    pair = Pair(lab, server=("--lease", "4"))
    file = pair.locked_file()
    with pair.proxy.black_hole():
        write = pair.fs.start.write(file, b"bad")
        wait_until(lambda: pair.obstacle() == F_UNLCK, "the lease to expire")
        pair.rival.write(pair.rival_file, b"new")
    assert write.error() == errno.EIO
    pair.assert_lost(file)
    assert pair.path.read_bytes() == b"new"


@pytest.mark.parametrize("told_by", ["a refusal", "a flag"])
def test_revoked_state(lab, told_by):
    pair = Pair(lab)
    file = pair.locked_file()

    def revoke(call, reply):
        if call.name == "TEST_STATEID":
            return reply[:-4] + pack(">I", ADMIN_REVOKED)
        if call.name == "GETATTR":
            flags_at = results(reply).at + 52
            return reply[:flags_at] + pack(">I", 0x20) + reply[flags_at + 4 :]
        return reply

    pair.proxy.rewrite = revoke
    if told_by == "a flag":
        pair.fs.getattr(ROOT)
    else:
        pair.proxy.refuse(ADMIN_REVOKED, "WRITE")
    assert pair.fs.start.write(file, b"bad").error() == errno.EIO
    pair.proxy.rewrite = None
    assert pair.proxy.calls["FREE_STATEID"] == 2
    pair.assert_lost(file)


def test_writes_name_the_lock_so_that_the_server_can_fence_them(lab):
    share, locks, writes = lab.faulty_share("4.1"), [], []

    def note(call, reply):
        if call.name == "LOCK":
            locks.append(reply[-12:])
        if call.name == "WRITE":
            writes.append((call.stateid in locks, results(reply).number()))
        return reply

    share.proxy.rewrite = note
    file = share.fs.create(ROOT, "a")
    for kind in F_WRLCK, F_RDLCK, F_UNLCK:
        share.fs.setlk(file, OWNER, kind)
        share.fs.write(file, b"new")
    assert writes == [(True, 0), (True, 0), (False, 0)]


def test_a_restart_that_only_a_flag_tells_of(lab):
    """Some servers remember their clients, and forget only what those held."""
    share = lab.faulty_share("4.1")
    file = share.fs.create(ROOT, "a")

    def restarted(call, reply):
        flags_at = results(reply).at + 52
        return reply[:flags_at] + pack(">I", 0x100) + reply[flags_at + 4 :] if call.slot else reply

    share.proxy.rewrite = restarted
    for _ in range(3):
        share.fs.getattr(ROOT)
    assert (share.proxy.calls["OPEN"], share.proxy.calls["RECLAIM_COMPLETE"]) == (2, 2)
    assert share.fs.write(file, b"new") == 3


@pytest.mark.parametrize(("name", "kind"), [("LOCK", F_WRLCK), ("LOCKU", F_UNLCK)])
def test_a_request_that_times_out_leaves_no_lock_behind(lab, name, kind):
    pair = Pair(lab, "--nas-timeout", "2")
    file = pair.locked_file() if kind == F_UNLCK else pair.fs.open_path("a")
    if kind == F_UNLCK:
        pair.proxy.refuse(DELAY, name, times=10**6)
    else:
        pair.proxy.cut_at(name, moment=AFTER, meanwhile=pair.proxy.flowing.clear)
    assert pair.fs.start.setlk(file, OWNER, kind).error() == errno.EIO
    assert pair.obstacle() == F_WRLCK
    pair.proxy.disarm()
    pair.proxy.flowing.set()
    wait_until(lambda: pair.obstacle() == F_UNLCK, "the lock to be released")


def test_an_exclusive_lock_through_a_read_only_open(lab):
    pair = Pair(lab, server=WITH_GRACE)
    file = pair.fs.open_path("a", os.O_RDONLY)
    pair.fs.setlk(file, OWNER, F_WRLCK, flock=True)
    pair.proxy.crash()
    assert pair.obstacle(F_RDLCK) == F_WRLCK
    pair.fs.setlk(file, OWNER, F_UNLCK, flock=True)
    assert pair.proxy.calls["OPEN_DOWNGRADE"] == 1
    assert pair.fs.read(file, 9) == b"old"

    pair.proxy.refuse(NO_ACCESS, "OPEN")  # ganesha itself lets anyone widen an open
    assert pair.fs.start.setlk(file, OWNER, F_WRLCK, flock=True).error() == errno.EBADF
    pair.fs.setlk(file, OWNER, F_RDLCK, flock=True)
    assert (pair.obstacle(F_RDLCK), pair.obstacle(F_WRLCK)) == (F_UNLCK, F_RDLCK)


def test_the_server_is_left_with_nothing(lab):
    """It refuses to forget a client that has an open, a lock owner or a session."""
    share = lab.faulty_share("4.1")
    verdicts = []

    def note(call, reply):
        if call.name in ("LOCKU", "CLOSE", "DESTROY_CLIENTID"):
            verdicts.append((call.name, results(reply).number()))
        return reply

    share.proxy.rewrite = note
    first, second = share.fs.create(ROOT, "a"), share.fs.open_path("a")
    share.fs.setlk(first, OWNER, F_WRLCK, 0, 9)
    share.fs.setlk(second, OWNER, F_WRLCK, 20, 29)
    share.fs.close()
    share.daemon.stop()
    assert not any(status for _, status in verdicts)
    assert [name for name, _ in verdicts].count("CLOSE") == 2
    assert verdicts[-1][0] == "DESTROY_CLIENTID"


@pytest.mark.parametrize("creating", [False, True])
def test_an_open_whose_reply_is_lost_for_good_is_closed(lab, creating):
    share = lab.faulty_share("4.1")
    (share.directory / "a").touch()
    node = share.fs.lookup(ROOT, "a").node
    verdicts = {}

    def damage_the_open(call, reply):
        verdicts[call.name] = results(reply).number()
        first = call.name == "OPEN" and share.proxy.calls["OPEN"] == 1
        return reply[: results(reply).at + 8] if first else reply

    share.proxy.rewrite = damage_the_open
    # The old session then has to be ended from a connection that it has never seen.
    share.proxy.cut_at("DESTROY_SESSION", moment=BEFORE)
    opening = share.fs.start.create(ROOT, "b") if creating else share.fs.start.open(node)
    assert opening.error() == errno.EIO
    wait_until(lambda: "CLOSE" in verdicts, "the file to be closed")
    share.fs.close()
    share.daemon.stop()
    assert (verdicts["CLOSE"], verdicts["DESTROY_CLIENTID"]) == (0, 0)
