"""Two clients on one source: close-to-open consistency, and locks."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys

import pytest
from harness.fuse import ROOT
from harness.programs import pvnfs, wait_until

# Attributes cached for this long can only have been refreshed by the open itself.
LONG_CACHE = ("--attr-timeout", "3600")


def waiting(daemon):
    report = json.loads(pvnfs("status", "--json", "--control", daemon.control).stdout)
    return report["shares"][0]["waiting"]


def test_open_sees_what_another_client_closed(lab, source):
    one, two = (lab.mount(source, *LONG_CACHE).path / "f" for _ in range(2))
    for data in b"first", b"FIRST", b"much longer now", b"", b"short":
        one.write_bytes(data)
        assert two.read_bytes() == data
    for path, mark in (one, b"1"), (two, b"2"), (one, b"3"):
        with path.open("a+b") as file:
            file.write(mark)
    assert (source.directory / "f").read_bytes() == b"short123"


def test_a_rewrite_with_the_same_size_and_mtime_is_seen(lab, source):
    behind, seen = source.directory / "f", lab.mount(source, *LONG_CACHE).path / "f"
    for data in b"aaaa", b"bbbb", b"cccc":
        behind.write_bytes(data)
        os.utime(behind, (1, 1))
        assert seen.read_bytes() == data


def test_a_file_replaced_on_the_server(lab, source):
    mount, other = lab.mount(source, *LONG_CACHE).path, lab.mount(source).path
    (other / "f").write_text("old")
    assert (mount / "f").read_text() == "old"

    (other / "f").rename(other / "backup")
    (other / "f").write_text("the old one lives on")
    assert (mount / "f").read_text() == "the old one lives on"

    (other / "new").write_text("the old one is gone")
    (other / "new").replace(other / "f")
    assert (mount / "f").read_text() == "the old one is gone"

    (other / "f").unlink()
    with pytest.raises(FileNotFoundError):
        (mount / "f").read_text()


def test_opens_never_fail_while_another_client_keeps_writing(lab):
    source = lab.source("nfs4.2")
    path = lab.mount(source, *LONG_CACHE).path / "log"
    path.write_bytes(b"")
    script = "import os\nfd = os.open('log', os.O_WRONLY | os.O_APPEND)\n"
    script += "for _ in range(10**7): os.write(fd, b'x')"
    writer = subprocess.Popen([sys.executable, "-c", script], cwd=source.directory)
    lab.callback(writer.wait)
    lab.callback(writer.kill)
    wait_until((source.directory / "log").read_bytes, "the writer")
    for _ in range(100):
        least = (source.directory / "log").stat().st_size
        with path.open("rb") as file:
            assert os.fstat(file.fileno()).st_size >= least


def test_a_name_that_another_client_has_just_made_is_opened(lab, source):
    mount = lab.mount(source, "--negative-timeout", "3600").path
    assert not (mount / "f").exists()
    (source.directory / "f").write_text("theirs")
    assert not (mount / "f").exists()
    with (mount / "f").open("a") as file:
        file.write(" and ours")
    assert (source.directory / "f").read_text() == "theirs and ours"


@pytest.mark.parametrize("kind", ["nfs4.2", "local"])
def test_locks_order_updates_and_appends_between_clients(lab, kind):
    source = lab.source(kind)
    (source.directory / "counter").write_text("0")
    script = """if True:
        import fcntl, os
        counter = os.open("counter", os.O_RDWR)
        log = os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        for _ in range(40):
            fcntl.lockf(counter, fcntl.LOCK_EX)
            value = b"%d\\n" % (int(os.pread(counter, 9, 0)) + 1)
            os.pwrite(counter, value, 0), os.write(log, value)
            fcntl.lockf(counter, fcntl.LOCK_UN)"""
    mounts = [lab.mount(source, "--cache", "never").path for _ in range(3)]
    clients = [subprocess.Popen([sys.executable, "-c", script], cwd=path) for path in mounts]
    assert [client.wait() for client in clients] == [0, 0, 0]
    assert (source.directory / "log").read_text().split() == [str(n) for n in range(1, 121)]


def test_a_wait_on_a_host_mount_can_be_interrupted(lab):
    source = lab.source("nfs4.2")
    holder, waiter = lab.mount(source), lab.mount(source)
    with (holder.path / "f").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        process = subprocess.Popen(["flock", waiter.path / "f", "true"])
        wait_until(lambda: any(w["operation"] == "setlkw" for w in waiting(waiter)), "the wait")
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_waiting_locks_leave_room_for_other_requests(lab):
    source = lab.source("nfs4.2")
    holder = lab.virtiofs(lab.daemon(source))
    daemon = lab.daemon(source)
    guest = lab.virtiofs(daemon, queue_size=64)
    held = holder.create(ROOT, "f")
    holder.setlk(held, 1, fcntl.F_WRLCK)

    file = guest.open_path("f")
    waits = [guest.start.setlk(file, n, fcntl.F_WRLCK, n, n, wait=True) for n in range(16)]
    wait_until(
        lambda: sum("another client" in w["waiting_for"] for w in waiting(daemon)) == 16, "all"
    )
    assert {(w["operation"], w["file"]) for w in waiting(daemon)} == {("setlkw", "/f")}
    assert guest.start.setlk(file, 99, fcntl.F_WRLCK, wait=True).error() == errno.ENOLCK
    guest.mkdir(ROOT, "still-served")
    guest.driver.pause()
    holder.close()
    guest.driver.resume()
    assert [wait.error() for wait in waits] == [0] * 16


@pytest.mark.guest
def test_locks_hold_between_guests_until_one_dies(lab):
    source = lab.source("nfs4.2")
    daemons = [lab.daemon(source), lab.daemon(source)]
    first, second = lab.guest(daemons[0], kernel="6.1"), lab.guest(daemons[1])
    hold = "flock /mnt/f sh -c 'touch /run/held; sleep 1000' & "
    hold += "until [ -e /run/held ]; do sleep .1; done"

    first.run(hold)
    second.run("flock --nonblock /mnt/f true", status=1)
    second.run("(flock /mnt/f touch /mnt/got) &")
    wait_until(lambda: any(w["operation"] == "setlkw" for w in waiting(daemons[1])), "the wait")
    second.qmp("stop")
    second.qmp("cont")
    second.run("test ! -e /mnt/got")
    first.reset()
    wait_until((source.directory / "got").exists, "the lock, after its holder's reset")

    first.run(hold)
    second.run("flock --nonblock /mnt/f true", status=1)
    first.stop()
    second.run("flock /mnt/f true")
