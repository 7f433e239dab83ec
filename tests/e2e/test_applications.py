"""Runs programs/applications.py over each back end: on a host mount, and in real guests."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness.programs import run
from programs.applications import CHECKS

PROGRAM = Path(__file__).parent / "programs" / "applications.py"


def abilities(source):
    if source.kind != "local":
        return "holes" if source.kind == "nfs4.2" else ""
    try:  # tmpfs has them since Linux 6.6
        os.setxattr(source.directory, "user.probe", b"")
    except OSError:
        return "holes"
    return "holes,xattrs"


def assert_all_passed(output):
    results = json.loads(output)
    failures = "\n".join(f"{name}: {text}" for name, text in results.items() if text)
    assert results.keys() == CHECKS.keys() and not failures, failures


def test_on_a_host_mount(lab, source):
    environment = {"PATH": os.environ["PATH"], "SOURCE_HAS": abilities(source)}
    assert_all_passed(run(sys.executable, PROGRAM, lab.mount(source).path, env=environment).stdout)


@pytest.mark.sanitize
def test_on_a_host_mount_without_caching(lab):
    source = lab.source("nfs4.2")
    mount = lab.mount(source, "--cache", "never")
    names = [name for name in CHECKS if "lock" in name or "append" in name or "user_id" in name]
    environment = {"PATH": os.environ["PATH"], "SOURCE_HAS": abilities(source)}
    results = json.loads(run(sys.executable, PROGRAM, mount.path, *names, env=environment).stdout)
    assert results == dict.fromkeys(names)


@pytest.mark.guest
@pytest.mark.parametrize(
    ("kernel", "kind"), [("6.1", "nfs4.2"), pytest.param("6.12", "nfs4.1", marks=pytest.mark.long)]
)
def test_in_a_guest(lab, kernel, kind):
    source = lab.source(kind)
    shutil.copy(PROGRAM, source.directory)
    guest = lab.guest(lab.daemon(source), kernel=kernel)
    command = f"SOURCE_HAS={abilities(source)} /usr/bin/python3 -I -S /mnt/{PROGRAM.name} /mnt"
    assert_all_passed(guest.run(command, timeout=400).stdout)
