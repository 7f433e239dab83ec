"""What only NFSv3 has to cope with: no sessions, MOUNT, and servers that leave things out."""

import errno
import time
from pathlib import Path
from struct import pack

import pytest
from harness.fuse import ROOT
from harness.nfs_checks import (
    assert_no_win_is_claimed,
    assert_small_requests_and_short_replies_work,
)
from harness.nfs_wire import results
from harness.programs import PVNFS, SCRIPTS, run
from harness.proxy import BEFORE

pytestmark = pytest.mark.sanitize

NOT_SUPPORTED, BAD_COOKIE = 10004, 10003
ATTRIBUTES_SIZE = 84


@pytest.fixture
def share(lab):
    return lab.faulty_share("3")


def test_another_clients_win_is_not_claimed(share):
    def cut_at(name, other_client):
        return share.proxy.cut_at(name, moment=BEFORE, meanwhile=other_client)

    assert_no_win_is_claimed(share, cut_at, {}, Path.touch)


def test_create_leaves_no_trace_of_its_verifier(share):
    for name in "exclusive", "guarded":
        before = time.time() - 5
        share.fs.create(ROOT, name, 0o400)
        made = (share.directory / name).stat()
        assert made.st_mode == 0o100400
        assert before < made.st_atime < time.time() + 5 and before < made.st_mtime < time.time() + 5
        share.proxy.refuse(NOT_SUPPORTED, "CREATE")


def fill(directory, count=400) -> list[str]:
    names = [f"name-{number}" for number in range(count)]
    for name in names:
        (directory / name).touch()
    return sorted([".", "..", *names])


def test_listing_without_readdirplus(share):
    names = fill(share.directory)
    share.proxy.refuse(NOT_SUPPORTED, "READDIRPLUS", times=1000)
    assert sorted(entry.name for entry in share.fs.listdir(ROOT, plus=True)) == names
    assert share.proxy.calls["READDIRPLUS"] == 1


@pytest.mark.parametrize("remove_last", [False, True])
def test_listing_goes_on_after_a_bad_cookie(share, remove_last):
    names = fill(share.directory)
    directory = share.fs.opendir(ROOT)
    entries = share.fs.readdir(directory)
    if remove_last:
        (share.directory / entries[-1].name).unlink()
    trap = share.proxy.refuse(BAD_COOKIE, "READDIR", "READDIRPLUS")
    while page := share.fs.readdir(directory, entries[-1].offset):
        entries += page
    trap.wait()
    assert sorted(entry.name for entry in entries) == names


@pytest.mark.parametrize("plus", [False, True])
def test_listing_a_changing_directory_on_a_server_that_checks_cookies(lab, plus):
    share = lab.faulty_share("3", server=("--export-option", "UseCookieVerifier = true"))
    names = fill(share.directory)
    (share.directory / "gone").touch()
    share.fs.listdir(ROOT, plus)
    (share.directory / "gone").unlink()
    directory, entries = share.fs.opendir(ROOT), []
    while page := share.fs.readdir(directory, entries[-1].offset if entries else 0, plus=plus):
        entries += page
        share.fs.mkdir(ROOT, "passing")
        share.fs.rmdir(ROOT, "passing")
    assert sorted(entry.name for entry in entries) == names


def test_small_requests_and_short_replies(lab):
    def halve(call, reply):
        cursor = results(reply)
        if call.name != "READ" or cursor.number():
            return reply
        cursor.take(cursor.number() * ATTRIBUTES_SIZE)
        head, count = reply[: cursor.at], cursor.number()
        if count < 5000:
            return reply
        cursor.number()
        return head + pack(">3I", 3001, 0, 3001) + cursor.opaque()[:3001] + bytes(3)

    assert_small_requests_and_short_replies_work(lab, "3", halve)


def test_damaged_replies_give_eio(share):
    file = share.fs.create(ROOT, "a")
    share.fs.write(file, b"x" * 100)
    share.fs.fsync(file)
    directory = share.fs.opendir(ROOT)
    share.proxy.rewrite = lambda call, reply: reply[: results(reply).at + 8]
    fs = share.fs.start
    calls = [fs.lookup(ROOT, "a"), fs.read(file, 9), fs.write(file, b"y"), fs.readdir(directory)]
    assert [call.error() for call in calls] == [errno.EIO] * len(calls)
    assert "damaged reply" in share.daemon.log()
    share.proxy.rewrite = None
    assert share.fs.read(file, 9, 1) == b"x" * 9


def test_a_server_that_does_not_offer_nfs_yet_is_waited_for(share):
    file, refused = share.fs.create(ROOT, "a"), set()

    def unavailable_at_first(call, reply):
        first = call.name not in refused
        refused.add(call.name)
        return call.xid + pack(">5I", 1, 0, 0, 0, 1) if first else reply

    share.proxy.rewrite = unavailable_at_first
    assert share.fs.write(file, b"data") == 4
    share.fs.fsync(file)
    assert share.fs.read(file, 9) == b"data"
    assert refused >= {"WRITE", "COMMIT", "READ"}


def test_ports_come_from_the_portmapper(lab):
    directory = lab.directory()
    (directory / "a/b").mkdir(parents=True, mode=0o751)
    check = [PVNFS, "check", "nfs://127.0.0.1/export/a/b?version=3"]
    output = run(SCRIPTS / "nfs-server", "--own-network", directory, "20490", "--", *check).stdout
    assert "NFSv3" in output and "mode 0751" in output
