"""`pvnfs restart` and SIGHUP. test_take_over.py has what a guest keeps through them."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import daemon as harness_daemon
from harness.fuse import ROOT
from harness.migration import migrate
from harness.programs import PVNFSD, pvnfs, wait_until
from harness.trace import Recording, records
from harness.virtiofs import fails


def names(daemon) -> list[str]:
    report = pvnfs("status", "--control", daemon.control, "--json", status=None).stdout
    return [share["name"] for share in json.loads(report)["shares"]]


def install(path: Path, text: bytes):
    """As a package manager does."""
    path.with_suffix(".new").write_bytes(text)
    path.with_suffix(".new").chmod(0o755)
    path.with_suffix(".new").rename(path)


@pytest.mark.sanitize
def test_it_runs_the_installed_program_if_that_can_take_over(lab, monkeypatch, tmp_path):
    program = Path(shutil.copy(PVNFSD, tmp_path))
    monkeypatch.setattr(harness_daemon, "PVNFSD", program)
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    file, before = fs.create(ROOT, "file"), daemon.pid

    install(program, b"#!/bin/sh\necho 'a library is missing' >&2; exit 127\n")
    assert "cannot take over: a library is missing" in daemon.restart(status=1).stderr
    program.unlink()
    assert "No such file" in daemon.restart(status=1).stderr
    assert daemon.pid == before and fs.write(file, b"x") == 1

    install(program, PVNFSD.read_bytes())
    reply = json.loads(daemon.restart("--json").stdout)
    assert reply["pid"] == daemon.pid != before
    for pid in daemon.pid, daemon.process.pid:
        assert os.stat(f"/proc/{pid}/exe").st_ino == program.stat().st_ino
    assert fs.read(file, 5) == b"x"


def test_sighup_restarts_and_leaks_nothing(lab):
    daemon = lab.daemon(lab.source("local"))
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")
    first = 0
    for number in range(1, 5):
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda n=number: daemon.log().count("took over") == n, "the restart")
        assert fs.write(file, b"x") == 1
        first = first or len(daemon.kept())
    wait_until(lambda: len(daemon.kept()) <= first, "the supervisor to hold no more than before")
    fs.close()
    wait_until(
        lambda: not any("guest-memory" in path for path in daemon.kept()),
        "the supervisor to let go of the guest's memory",
    )


def test_the_configuration_is_read_again_only_at_a_restart(lab):
    used, idle, added, new = (lab.directory() for _ in range(4))
    daemon = lab.service({"used": used, "idle": idle, "removed": idle})
    config = daemon.control.with_name("pvnfs.conf")
    original = config.read_text()
    control = "--control", daemon.control
    pvnfs("share", "add", *control, "added", added, "--socket-path", added / "s", "--readonly")
    pvnfs("share", "remove", *control, "removed")
    guests = [lab.virtiofs(daemon.socket_of("used")), lab.virtiofs(added / "s")]

    config.write_text(original + "\nnonsense = 1")
    assert "pvnfs.conf:11: unknown key" in daemon.restart(status=1).stderr
    daemon.crash()
    wait_until(lambda: names(daemon) == ["used", "idle", "added"], "the same shares")
    config.write_text(original.replace(str(used), str(new)))
    assert "a guest is using share used" in daemon.restart(status=1).stderr

    config.write_text(original.replace("idle", "new"))
    daemon.restart()
    assert names(daemon) == ["used", "new", "removed", "added"]
    assert not daemon.socket_of("idle").exists()
    guests[0].mkdir(ROOT, "d")
    assert fails(guests[1].start.mkdir(ROOT, "d")) == errno.EROFS
    lab.virtiofs(daemon.socket_of("new")).mkdir(ROOT, "d")


def test_it_refuses_what_would_not_survive_unless_forced(lab):
    source = lab.source("local")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")
    scratch = fs.create(ROOT, "scratch")
    (source.directory / "scratch").unlink()
    assert "has /scratch open" in daemon.restart(status=1).stderr
    assert fs.write(scratch, b"x") == 1
    daemon.restart("--force")
    assert fails(fs.start.write(scratch, b"x")) == errno.ESTALE and fs.write(file, b"x") == 1


@pytest.mark.parametrize("way", ["restart", "migration", "crash"])
def test_a_recording_ends_with_a_readable_trace(lab, tmp_path, way):
    source = lab.source("local")
    daemon = lab.daemon(source)
    fs = lab.virtiofs(daemon)
    path = tmp_path / "trace"
    with Recording(daemon.control, path) as recording:
        fs.mkdir(ROOT, "before")
        if way == "migration":
            migrate(fs, lab.daemon(source))
        else:
            getattr(daemon, way)()
        fs.mkdir(ROOT, "after")
        recording.wait(status=1 if way == "crash" else 0)
    assert ("broke off" if way == "crash" else "restarted or migrated") in recording.errors
    names = [record.name for record in records(path)]
    assert b"after" not in names and (way == "crash" or b"before" in names)


def test_a_nas_that_is_away_holds_up_nobody_else(lab):
    proxy, local = lab.proxy(lab.nfs_server()), lab.directory()
    daemon = lab.service({"far": proxy.url("4.2"), "near": local})
    far, near = (lab.virtiofs(daemon.socket_of(name)) for name in ("far", "near"))
    file = far.create(ROOT, "file")
    far.write(file, b"before")
    with proxy.black_hole():
        writing = far.start.write(file, b" during", 6)
        daemon.restart()
        near.mkdir(ROOT, "d")
        assert not writing.finished
    assert writing.result() == 7 and far.read(file, 100) == b"before during"
