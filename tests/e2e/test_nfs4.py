"""NFSv4.1 and 4.2: sessions, limits and odd servers. test_nas_failures.py has the common part."""

import errno
import os
import pwd
import random
import socket
import stat
import threading
import time
from collections import Counter
from pathlib import Path
from struct import pack

import pytest
from harness.fuse import ROOT
from harness.nfs_checks import (
    assert_no_win_is_claimed,
    assert_small_requests_and_short_replies_work,
)
from harness.nfs_wire import DELAY, SEQUENCE, results
from harness.programs import pvnfs, run, wait_until
from harness.proxy import BEFORE

STALE, NO_QUOTA, WRONG_SECURITY, NOT_SAME = 70, 69, 10016, 10027
GETATTR = 9
DATA = random.Random(4).randbytes(2_500_001)


@pytest.fixture
def share(lab):
    return lab.faulty_share("4.2")


def after_sequence(reply: bytes):
    """A cursor at the second result."""
    cursor = results(reply)
    cursor.number(), cursor.opaque(), cursor.number(), cursor.take(44)
    return cursor


def write_all(fs, file, data: bytes, step=500_000):
    for at in range(0, len(data), step):
        assert fs.write(file, data[at : at + step], at) == len(data[at : at + step])


@pytest.mark.parametrize("version", ["4.1", "4.2"])
def test_libnfs_reads_it_back(lab, nfs_server, version):
    fs = lab.virtiofs(lab.daemon(nfs_server.url(version)))
    file = fs.create(fs.mkdir(ROOT, "d").node, "a")
    write_all(fs, file, DATA)
    fs.close_file(file)
    url = f"nfs://127.0.0.1/export/d/a?version=4&nfsport={nfs_server.port}"
    assert run("nfs-cat", url, text=False).stdout == DATA


def test_one_round_trip_each(share):
    fs, calls = share.fs, share.proxy.calls

    def once(operation, *arguments, **options):
        before = Counter(calls)
        result = operation(*arguments, **options)
        sent = calls - before
        del sent["SEQUENCE"], sent["NULL"], sent["COMMIT"]  # these go by the clock
        assert sent.total() == 1, (operation.__name__, sent)
        return result

    file = once(fs.create, ROOT, "a")
    once(fs.write, file, DATA[:8192])
    once(fs.read, file, 8192)
    once(fs.getattr, file.node)
    once(fs.setattr, file.node, mode=0o600)
    once(fs.fallocate, file, 0, 1 << 20)
    once(fs.release, file)
    once(fs.lookup, ROOT, "a")
    once(fs.open, file.node)
    once(fs.link, file.node, ROOT, "b")
    once(fs.mkdir, ROOT, "d")
    once(fs.readlink, once(fs.symlink, ROOT, "s", "target").node)


def test_a_new_file_has_its_mode_and_the_time(share):
    before = time.time() - 5
    file = share.fs.create(ROOT, "a", 0o440)
    made = (share.directory / "a").stat()
    assert made.st_mode == stat.S_IFREG | 0o440
    assert before < made.st_atime < time.time() + 5 and before < made.st_mtime < time.time() + 5
    assert share.fs.write(file, b"x") == 1


def test_an_idle_client_renews_its_lease(lab):
    share = lab.faulty_share("4.1", server=("--lease", "3"))
    wait_until(lambda: share.proxy.calls["SEQUENCE"] >= 2, "two renewals")


def test_small_requests_and_short_replies(lab):
    def shorten(call, reply):
        if call.name != "READ":
            return reply
        cursor = after_sequence(reply)
        cursor.take(16)
        head, _, data = reply[: cursor.at], cursor.number(), cursor.opaque()
        return reply if len(data) < 5000 else head + pack(">2I", 0, 3001) + data[:3001] + bytes(3)

    assert_small_requests_and_short_replies_work(lab, "4.1", shorten)


def test_a_server_that_grants_one_slot(share):
    def one_slot(call, reply):
        if not call.slot:
            return reply
        slots.add(call.slot[-4:])
        end = after_sequence(reply).at
        return reply[: end - 8] + bytes(4) + reply[end - 4 :]

    slots = set()
    share.proxy.rewrite = one_slot
    file = share.fs.create(ROOT, "a")
    slots.clear()
    for write in [share.fs.start.write(file, DATA[at : at + 99], at) for at in range(0, 4950, 99)]:
        assert write.result() == 99
    assert share.fs.read(file, 5000) == DATA[:4950]
    assert slots == {bytes(4)}


def test_a_change_is_not_repeated_when_only_its_getattr_is_delayed(share):
    def delay_getattr(call, reply):
        at = reply.find(pack(">2I", GETATTR, 0), after_sequence(reply).at)
        if call.name not in ("OPEN", "CREATE", "LINK") or at < 0:
            return reply
        status = results(reply).at
        return reply[:status] + pack(">I", DELAY) + reply[status + 4 : at + 4] + pack(">I", DELAY)

    share.proxy.rewrite = delay_getattr
    file = share.fs.create(ROOT, "a")
    assert stat.S_ISDIR(share.fs.mkdir(ROOT, "d").attr.mode)
    assert share.fs.link(file.node, ROOT, "b").attr.nlink == 2
    assert [share.proxy.calls[name] for name in ("OPEN", "CREATE", "LINK")] == [1, 1, 1]


def test_another_clients_win_is_not_claimed(share):
    def restart_at(name, other_client):
        """The session dies with the call in flight, and another client acts before we are back."""

        def meanwhile():
            share.proxy.server.restart()
            other_client()

        return share.proxy.cut_at(name, moment=BEFORE, meanwhile=meanwhile)

    calls = {"create": "OPEN", "mkdir": "CREATE", "symlink": "CREATE"}
    assert_no_win_is_claimed(share, restart_at, calls, Path.mkdir)


@pytest.mark.parametrize("grace", ["0", "30"])
def test_a_file_made_read_only_stays_writable_after_a_restart(lab, grace):
    share = lab.faulty_share("4.1", server=("--grace", grace, "--lease", "4"))
    share.directory.chmod(0o777)
    fs = share.fs.as_user(4321, 4321)
    file = fs.create(ROOT, "a", 0o444)
    fs.write(file, b"before ")
    share.proxy.crash()
    fs.write(file, b"after", 7)
    fs.close_file(file)
    assert (share.directory / "a").read_bytes() == b"before after"


def test_quota(share):
    file = share.fs.create(ROOT, "a")
    share.proxy.refuse(NO_QUOTA, "WRITE")
    assert share.fs.start.write(file, b"x").error() == errno.EDQUOT


@pytest.mark.parametrize("status", [NOT_SAME, STALE])
def test_a_listing_goes_on_after_a_passing_refusal(share, status):
    names = [f"name-{number}" for number in range(400)]
    for name in names:
        (share.directory / name).touch()
    directory = share.fs.opendir(ROOT)
    entries = share.fs.readdir(directory)
    trap = share.proxy.refuse(status, "READDIR")
    while page := share.fs.readdir(directory, entries[-1].offset):
        entries += page
    trap.wait()
    assert sorted(entry.name for entry in entries) == sorted([".", "..", *names])


def test_an_export_that_spans_file_systems(lab):
    directory = lab.directory()
    for name in "one", "two":
        (directory / name).mkdir()
        run("mount", "-t", "tmpfs", name, directory / name)
        lab.callback(run, "umount", "--lazy", directory / name)
        (directory / name / "a").write_text(name)
    assert (directory / "one/a").stat().st_ino == (directory / "two/a").stat().st_ino

    fs = lab.faulty_share("4.1", directory=directory).fs
    files = [fs.open_path(f"{name}/a") for name in ("one", "two")]
    assert [fs.read(file, 9) for file in files] == [b"one", b"two"]
    assert len({fs.getattr(file.node).ino for file in files}) == 2
    one, two = fs.resolve("one"), fs.resolve("two")
    assert fs.start.rename(one, "a", two, "b").error() == errno.EXDEV


def test_owners_as_names(lab, nfs_server):
    names = {11111111: b"daemon@x", 22222222: b"root@x.y", 33333333: b"4321@x.y"}
    names[44444444] = b"no\nbdy@x"

    def with_names(_, reply):
        for number, name in names.items():
            reply = reply.replace(b"%d" % number, name)
        return reply

    os.chown(nfs_server.directory, 11111111, 0)
    for number in names:
        (nfs_server.directory / str(number)[0]).touch()
        os.chown(nfs_server.directory / str(number)[0], number, 0)
    proxy = lab.proxy(nfs_server)
    proxy.rewrite = with_names
    daemon = lab.daemon(proxy.url("4.1"))
    fs = lab.virtiofs(daemon)
    owners = [fs.lookup(ROOT, name).attr.uid for name in "1234"]
    assert owners == [pwd.getpwnam("daemon").pw_uid, 0, 4321, 65534]
    assert daemon.log().count("numeric ids") == 1


@pytest.mark.parametrize("keep", [8, 64, 72])
def test_damaged_replies_give_eio(share, keep):
    file = share.fs.create(ROOT, "a")
    share.fs.write(file, b"x" * 100)
    share.fs.fsync(file)
    directory = share.fs.opendir(ROOT)

    def cut_short(call, reply):
        damaged = call.name in ("LOOKUP", "READ", "WRITE", "READDIR")
        return reply[: results(reply).at + keep] if damaged else reply

    share.proxy.rewrite = cut_short
    fs = share.fs.start
    calls = [fs.lookup(ROOT, "a"), fs.read(file, 9), fs.write(file, b"y"), fs.readdir(directory)]
    assert [call.error() for call in calls] == [errno.EIO] * len(calls)
    assert share.daemon.log().count("malformed reply") == 1
    share.proxy.rewrite = None
    assert share.fs.read(file, 9, 1) == b"x" * 9


def test_a_reply_for_another_slot_is_refused(share):
    def other_slot(call, reply):
        at = reply.find(pack(">2I", SEQUENCE, 0)) + 28
        return reply[:at] + pack(">I", 77) + reply[at + 4 :] if call.name == "LOOKUP" else reply

    (share.directory / "a").touch()
    share.proxy.rewrite = other_slot
    assert share.fs.start.lookup(ROOT, "a").error() == errno.EIO
    share.proxy.rewrite = None
    assert share.fs.lookup(ROOT, "a").node


def test_kerberos_and_symlinks_are_explained(lab, nfs_server):
    proxy = lab.proxy(nfs_server)
    (nfs_server.directory / "link").symlink_to(".")
    for path in "/export/link", "/export/link/deeper":
        assert "symlink" in pvnfs("check", proxy.url("4.1", path), status=1).stderr
    proxy.refuse(WRONG_SECURITY, "LOOKUP")
    assert "allow sec=sys" in pvnfs("check", proxy.url("4.1"), status=1).stderr


def test_a_host_name_and_ipv6(lab, nfs_server):
    def pump(source, target):
        with source:
            try:
                while data := source.recv(1 << 16):
                    target.sendall(data)
            except OSError:
                pass

    def forward(listener):
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", nfs_server.port))
        threading.Thread(target=pump, args=(server, client), daemon=True).start()
        pump(client, server)

    listener = lab.enter_context(socket.create_server(("::1", 0), family=socket.AF_INET6))
    threading.Thread(target=forward, args=(listener,), daemon=True).start()
    (nfs_server.directory / "a").write_text("found")
    for place in f"localhost:{nfs_server.port}", f"[::1]:{listener.getsockname()[1]}":
        fs = lab.virtiofs(lab.daemon(f"nfs://{place}/export?version=4.1"))
        assert fs.read(fs.open_path("a"), 9) == b"found"
