"""The daemon's confinement. tests/unit/daemon/test_sandbox.c tries what it forbids."""

import os
import pwd
import re

from harness import daemon as harness_daemon
from harness.fuse import ROOT
from harness.programs import PVNFSD, TOP, pvnfs, thread_reports

DAC_OVERRIDE, NET_BIND_SERVICE = 1 << 1, 1 << 10
NOBODY = pwd.getpwnam("nobody").pw_uid


def threads(daemon, field):
    """The values that the daemon's threads have for a field of /proc's status."""
    texts = thread_reports(daemon.pid)
    return {re.search(rf"^{field}:\s*(\S+)", text, re.MULTILINE)[1] for text in texts}


def capabilities(daemon):
    return {int(value, 16) for value in threads(daemon, "CapPrm")}


def test_every_thread_is_confined_by_default(lab, nfs_server):
    daemon = lab.daemon(nfs_server.url(), "--sandbox", "full")
    lab.virtiofs(daemon).mkdir(ROOT, "d")
    assert threads(daemon, "Seccomp") == {"2"} and threads(daemon, "NoNewPrivs") == {"1"}
    assert capabilities(daemon) == {DAC_OVERRIDE | NET_BIND_SERVICE}
    assert capabilities(lab.daemon(nfs_server.url(), "--sandbox", "none")) != capabilities(daemon)


def as_nobody(lab, url: str):
    sockets = lab.directory()
    os.chown(sockets, NOBODY, -1)
    options = "--socket-path", sockets / "fs.sock", "--control", sockets / "control.sock"
    environment = {**os.environ, "LSAN_OPTIONS": "detect_leaks=0"}
    daemon = lab.daemon(url, "--user", "nobody", *options, env=environment)
    daemon.socket = sockets / "fs.sock"
    return daemon


def test_another_user_still_reconnects_from_a_reserved_port(lab):
    server = lab.nfs_server("--privileged-port")
    daemon = as_nobody(lab, server.url("3").replace("127.0.0.1", "localhost"))
    assert threads(daemon, "Uid") == {str(NOBODY)} and capabilities(daemon) == {NET_BIND_SERVICE}
    guest = lab.virtiofs(daemon)
    server.restart()
    guest.mkdir(ROOT, "d")
    assert (server.directory / "d").stat().st_uid == 0


def test_the_units_capabilities_are_enough(lab, monkeypatch, tmp_path):
    """Without CAP_KILL, the supervisor's signals would not reach a process of another user."""
    wanted = capabilities(lab.service({}))
    unit = (TOP / "dist/pvnfs.service.in").read_text()
    names = " ".join(re.findall(r"(?m)^CapabilityBoundingSet=(.*)", unit)).split()
    kept = ",".join(name.replace("CAP_", "+").lower() for name in names)
    bounded = tmp_path / "pvnfsd"
    bounded.write_text(f'#!/bin/sh\nexec setpriv --nnp --bounding-set=-all,{kept} "{PVNFSD}" "$@"')
    bounded.chmod(0o755)
    monkeypatch.setattr(harness_daemon, "PVNFSD", bounded)
    assert capabilities(lab.service({})) == wanted

    daemon = as_nobody(lab, str(lab.directory()))
    assert {int(mask, 16).bit_count() for mask in threads(daemon, "CapBnd")} == {len(names)}
    assert threads(daemon, "Uid") == {str(NOBODY)}
    daemon.stop()


def test_later_shares_need_an_allowed_path(lab):
    allowed, other = lab.directory(), lab.directory()
    daemon = lab.service({}, f"allow-path = {allowed}")
    add = "share", "add", "--control", daemon.control, "s"
    assert "--allow-path" in pvnfs(*add, other, "--socket-path", allowed / "s", status=1).stderr
    assert "--allow-path" in pvnfs(*add, allowed, "--socket-path", other / "s", status=1).stderr
    pvnfs(*add, allowed, "--socket-path", allowed / "s")
    lab.virtiofs(allowed / "s").mkdir(ROOT, "d")
