"""One daemon with many shares: its configuration file, `pvnfs share`, `status` and `stats`."""

import errno
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from harness.fuse import ROOT
from harness.programs import (
    PATIENCE,
    PVNFS,
    PVNFSD,
    halt,
    kill,
    pvnfs,
    run,
    thread_reports,
    wait_until,
)

pytestmark = [pytest.mark.sanitize, pytest.mark.threads]

CONFIG = """\
# Two shares.
[daemon]
control = /tmp/control.sock

[share one]
source = nfs://filer/vol/one
socket-path = /tmp/one.sock
readonly = yes

[share two]
source = /srv/two
socket-path = /tmp/two.sock
"""
LISTING = "one: nfs://filer/vol/one on /tmp/one.sock, read-only\ntwo: /srv/two on /tmp/two.sock\n"


def check_config(directory, data: bytes, status=0):
    (directory / "pvnfs.conf").write_bytes(data)
    return run(PVNFSD, "--config", directory / "pvnfs.conf", "--check-config", status=status)


def ask(daemon, *words, status=0):
    return pvnfs(*words, "--control", daemon.control, status=status)


def shares(daemon, status=None):
    report = json.loads(ask(daemon, "status", "--json", status=status).stdout)
    assert report["schema"] == 1
    return {share["name"]: share for share in report["shares"]}


def test_config_as_people_save_it(tmp_path):
    forms = [
        CONFIG.encode(),
        CONFIG.rstrip().encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.replace("\n", "\r").encode(),
        CONFIG.replace("\n", " \t\n    ").encode(),
        CONFIG.replace(" = ", "\u00a0=\u00a0").encode(),
        CONFIG.replace(" = ", ": ").replace("#", ";").encode(),
        CONFIG.replace("socket-path", "Socket_Path").replace("[share ", "[ Share  ").encode(),
        CONFIG.replace("/srv/two", '"/srv/two"').replace("yes", "True").encode(),
    ]
    for data in forms:
        assert check_config(tmp_path, data).stdout == LISTING, data


def test_config_errors_name_the_file_and_line(tmp_path):
    for old, new, line, complaint in [
        ("readonly", "read-only", 8, "unknown key 'read-only'"),
        ("readonly = yes", "fd = 3", 8, "--fd is only for the command line"),
        ("readonly = yes", "readonly = maybe", 8, "give yes or no"),
        ("readonly = yes", "readonly", 8, "expected KEY = VALUE"),
        ("readonly = yes", "shared-dir = /x", 8, "already given at"),
        ("readonly = yes", "workers = 2", 8, "belongs under [daemon]"),
        ("/srv/two", "/srv/two # scratch", 11, "a comment takes a whole line"),
        ("/srv/two", '"/srv/two', 11, "quotes do not match"),
        ("control =", "socket-path =", 3, "belongs under a [share NAME]"),
        ("control =", "source =", 3, "source belongs under"),
        ("/srv/two", "", 11, "source cannot be ''"),
        ("control = /tmp/control.sock", "allow-path =", 3, "not empty"),
        ("readonly = yes", "seal = yes", 5, "cannot be encrypted"),
        ("[daemon]\n", "\n", 3, "before any"),
        ("[share two]", "[share one]", 10, "already given at"),
        ("[share two]", "[two]", 10, "unknown section"),
        ("[share two]", "[share two", 10, "a heading is"),
        ("[share two]", "[share " + "x" * 60 + "]", 10, "cannot name a share"),
        ("[share two]", "[share empty]\n[share two]", 10, "needs a source"),
        ("two.sock", "one.sock", 10, "the same socket-path"),
        ("nfs://filer/vol/one", "nfs://filer", 5, "path is missing"),
    ]:
        [text] = check_config(tmp_path, CONFIG.replace(old, new).encode(), 1).stderr.splitlines()
        assert f"pvnfs.conf:{line}: " in text and complaint in text, text


def test_a_config_without_shares_says_so(tmp_path):
    assert "has no [share NAME] section" in check_config(tmp_path, b"").stderr


def test_the_cache_is_checked_even_without_shares(tmp_path):
    for keys, complaint in [
        ("cache-dir = a\ncache-device = b", "not both"),
        ("cache-size = 1G", "cache-size needs a cache"),
        ("cache-write-budget = 1G", "cache-write-budget needs a cache"),
        ("cache-format = yes", "cache-format needs a cache"),
    ]:
        text = check_config(tmp_path, f"[daemon]\n{keys}".encode(), 1).stderr
        assert "pvnfs.conf: [daemon]: " in text and complaint in text


def test_a_command_line_serves_one_share(tmp_path):
    first = "--socket-path", tmp_path / "a.sock", "--shared-dir", tmp_path
    for more in ["--socket-path", tmp_path / "b.sock"], ["-o", f"source={tmp_path}"]:
        assert "serves several shares" in run(PVNFSD, *first, *more, status=2).stderr


def test_conf_d_adds_shares_and_defaults(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/b.conf").write_text("[daemon]\nreadonly = on\n")
    (tmp_path / "conf.d/a.conf").write_text("[share x]\nsource=x\nsocket-path=x.sock\nreadonly=no")
    (tmp_path / "conf.d/a.conf.orig").write_text("not read")
    assert check_config(tmp_path, CONFIG.encode()).stdout.splitlines()[1:] == [
        "two: /srv/two on /tmp/two.sock, read-only",
        f"x: {tmp_path}/conf.d/x on {tmp_path}/conf.d/x.sock",
    ]


def test_a_guest_can_start_before_its_nas(lab, nfs_server):
    nfs_server.kill()
    daemon = lab.service({"late": nfs_server.url("4.2"), "local": str(lab.directory())})
    wait_until(lambda: shares(daemon, status=1)["late"]["last_error"], "the first try")
    assert shares(daemon)["late"]["state"] == "connecting"
    lab.virtiofs(daemon.socket_of("local")).mkdir(ROOT, "served")

    guest = lab.virtiofs(daemon.socket_of("late"), init=False)
    mounting = guest.start.init()
    wait_until(lambda: shares(daemon)["late"]["waiting"], "the mount to wait")
    nfs_server.start()
    mounting.result()
    guest.mkdir(ROOT, "d")
    assert (nfs_server.directory / "d").is_dir() and shares(daemon, 0)["late"]["guest"] == "mounted"


def test_a_share_is_not_ok_before_its_layers_are_open(lab, nfs_server):
    proxy, asked, answer = lab.proxy(nfs_server), threading.Event(), threading.Event()
    lab.callback(answer.set)

    def hold_the_search_for_snapshots(call, reply):
        if call.name == "LOOKUP":
            asked.set()
            answer.wait()
        return reply

    proxy.rewrite = hold_the_search_for_snapshots
    with proxy.server_down():
        service = lab.service({"vm": proxy.url("3")})
    assert asked.wait(PATIENCE)
    status = service.status()
    answer.set()
    assert status["state"] != "ok" and not status["healthy"]
    wait_until(lambda: service.status()["state"] == "ok", "the share")


def test_an_outage_is_reported_and_spares_the_other_shares(lab):
    away, here = lab.nfs_server(), lab.nfs_server("--protocols", "4")
    daemon = lab.service({"away": away.url("3"), "here": here.url("4.2")}, "workers = 1")
    stalled, served = (lab.virtiofs(daemon.socket_of(name)) for name in ("away", "here"))
    file = stalled.create(stalled.mkdir(ROOT, "dir").node, "bad\nname")

    away.kill()
    writes = [stalled.start.write(file, bytes(1 << 20), n << 20) for n in range(24)]
    wait_until(lambda: shares(daemon)["away"]["state"] == "stalled", "the outage")
    other = served.create(ROOT, "f")
    served.write(other, bytes(1 << 20))
    served.fsync(other)
    text = ask(daemon, "status", status=1).stdout
    assert "write /dir/bad\\x0aname (inode " in text and "last error: " in text
    wait_until(
        lambda: ") waits for the NFS server\n" in ask(daemon, "status", status=1).stdout,
        "the line that docs/daemon.md shows",
    )
    assert ask(daemon, "status", "here").stdout.startswith("here: ok")

    away.start()
    assert [write.result() for write in writes] == [1 << 20] * 24
    assert shares(daemon, status=0)["away"]["nas"]["reconnects"] >= 1


def test_status_answers_while_a_worker_is_stuck(lab):
    """The worker blocks on a log that nobody reads."""
    reader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    lab.enter_context(reader)
    daemon = lab.service({"s": str(lab.directory())}, "log-level = debug", stderr=reader.stdin)
    guest = lab.virtiofs(daemon.socket_of("s"))

    halt(reader.pid)
    try:
        lookups = [guest.start.lookup(ROOT, "x" * 255) for _ in range(300)]
        wait_until(lambda: shares(daemon)["s"]["state"] == "failed", "the worker to block")
        assert "does not answer" in ask(daemon, "status", status=1).stdout
    finally:
        reader.send_signal(signal.SIGCONT)
    assert {lookup.error() for lookup in lookups} == {errno.ENOENT}
    assert shares(daemon, status=0)["s"]["requests"] == 301


def test_a_command_outlasts_ctrl_z(lab):
    path = lab.directory() / "control.sock"
    listener = lab.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
    listener.settimeout(PATIENCE)
    command = subprocess.Popen([PVNFS, "share", "list", "--control", path])
    lab.callback(kill, command)
    with listener.accept()[0] as daemon:
        assert daemon.recv(4096)
        for part in b'{"schema": 1, ', b'"shares": []}\n':
            wait_until(lambda: "S (sleeping)" in thread_reports(command.pid)[0], "its read")
            halt(command.pid)
            command.send_signal(signal.SIGCONT)
            daemon.sendall(part)
    assert command.wait(PATIENCE) == 0


def test_shares_come_and_go(lab, nfs_server):
    daemon, place = lab.service({}), lab.directory()
    (place / "data").mkdir()
    pvnfs("share", "add", "a", "data", "--socket-path", "a.sock", "--readonly", cwd=place,
          env={**os.environ, "PVNFS_CONTROL": str(daemon.control)})  # fmt: skip
    ask(daemon, "share", "add", "b", nfs_server.url(), "--socket-path", place / "b.sock")
    assert shares(daemon)["a"]["source"] == f"{place}/data" and shares(daemon)["a"]["readonly"]
    assert [line.split()[0] for line in ask(daemon, "share", "list").stdout.splitlines()] == [
        "a",
        "b",
    ]

    for status, complaint, name, source, *more in [
        (1, "named a already", "a", place),
        (2, "already has its --socket-path", "c", place, "--socket-path", place / "d.sock"),
        (1, "/export/absent", "c", nfs_server.url(path="/export/absent")),
        (1, "outside the daemon's sandbox", "c", "/etc"),
        (2, "not of a share", "c", place, "--workers", "2"),
        (2, "cannot name a share", "a b", place),
    ]:
        words = "share", "add", name, source, "--socket-path", place / "c.sock", *more
        assert complaint in ask(daemon, *words, status=status).stderr
    taken = ask(daemon, "share", "add", "c", place, "--socket-path", place / "a.sock", status=1)
    assert "is in use" in taken.stderr
    assert shares(daemon).keys() == {"a", "b"} and not (place / "c.sock").exists()

    guest = lab.virtiofs(place / "b.sock")
    guest.write(guest.create(ROOT, "f"), b"pending")
    assert "in use by a guest" in ask(daemon, "share", "remove", "b", status=1).stderr
    ask(daemon, "share", "remove", "b", "--force")
    ask(daemon, "share", "remove", "a")
    assert "no share named" in ask(daemon, "share", "remove", "a", status=1).stderr
    assert sorted(path.name for path in place.iterdir()) == ["data"]
    assert (nfs_server.directory / "f").read_bytes() == b"pending"


def test_stats_count_what_the_guest_did(lab, nfs_server):
    daemon = lab.daemon(nfs_server.url("4.2"))
    guest = lab.virtiofs(daemon)
    file = guest.create(ROOT, "f")
    guest.write(file, bytes(5000))
    guest.read(file, 3000)
    [share] = json.loads(ask(daemon, "stats", "--json").stdout)["shares"]
    expected = {"name": "default", "state": "ok", "requests": 4, "errors": 0, "open_files": 1}
    assert share.items() >= {**expected, "read_bytes": 3000, "write_bytes": 5000}.items()
    assert share["nas"] == {"read_bytes": 3000, "write_bytes": 5000, "reconnects": 0}
    assert 0 < share["latency_us"]["p50"] <= share["latency_us"]["p99"]
    assert share["cache"].keys() >= {"hit_bytes", "miss_bytes", "dirty_bytes"}
    assert "wrote 4.9 KiB" in ask(daemon, "stats", "default").stdout


def test_the_control_socket_is_the_owners_and_survives_nonsense(lab):
    daemon = lab.service({})
    assert daemon.control.stat().st_mode & 0o777 == 0o600

    def reply_to(data, uid=0):
        with socket.socket(socket.AF_UNIX) as client:
            os.seteuid(uid)
            try:
                client.connect(str(daemon.control))
            finally:
                os.seteuid(0)
            client.sendall(data)
            return json.loads(client.makefile().readline())

    for data in b"\xff\n", b"[]\n", b'{"command": 1}\n', b'{"command": "share add"}\n':
        assert "needs a string" in reply_to(data)["error"]
    assert "does not know" in reply_to(b'{"command": "dance"}\n')["error"]
    daemon.control.chmod(0o666)
    assert "only the daemon's owner" in reply_to(b'{"command": "status"}\n', uid=1000)["error"]
    assert shares(daemon) == {}


def test_a_socket_in_use_is_left_alone_and_a_stale_one_replaced(lab):
    source = lab.directory()
    first = lab.daemon(str(source))
    command = PVNFSD, "--shared-dir", source, "--socket-path"
    [line] = run(*command, first.socket, status=1).stderr.splitlines()
    assert "is in use" in line and "--socket-path" in line
    assert "is not a socket" in run(*command, first.log_path, status=1).stderr
    lab.virtiofs(first).mkdir(ROOT, "d")

    first.kill()
    second = lab.daemon(str(source), "--socket-path", str(first.socket), ready=False)
    wait_until(lambda: "serving" in second.log(), "the second daemon")
    lab.virtiofs(Path(first.socket)).rmdir(ROOT, "d")
