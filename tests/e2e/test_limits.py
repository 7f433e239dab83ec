"""Limits on a share's rate, and turns between shares. A slow machine only makes these safer."""

import errno
import json
import subprocess
import time

import pytest
from harness.fuse import ROOT
from harness.programs import PVNFS, PVNFSD, pvnfs, run, terminate, wait_until

KIB = 1024
BURST = 0.1


def waiting_for(service, share: str) -> list[str]:
    report = pvnfs("status", share, "--control", service.control, "--json", status=None)
    return [request["waiting_for"] for request in json.loads(report.stdout)["shares"][0]["waiting"]]


@pytest.mark.sanitize
def test_iops(lab):
    fs = lab.virtiofs(lab.daemon(lab.source("local"), "--max-iops", "200"))
    started = time.monotonic()
    for pending in [fs.start.getattr(ROOT) for _ in range(101)]:
        pending.result()
    assert time.monotonic() - started >= 100 / 200 - BURST - 0.01


def test_reads_and_writes_share_the_bandwidth(lab):
    fs = lab.virtiofs(lab.daemon(lab.source("local"), "--max-bandwidth", "2M"))
    file, block = fs.create(ROOT, "a"), bytes(range(256)) * 512
    started = time.monotonic()
    for _ in range(5):
        fs.write(file, block)
        assert fs.read(file, len(block)) == block
    assert time.monotonic() - started >= 9 / 16 - BURST - 0.01


def test_a_short_read_costs_what_it_moved(lab):
    fs = lab.virtiofs(lab.daemon(lab.source("local"), "--max-bandwidth", "64K"))
    file = fs.create(ROOT, "a")
    deadline = time.monotonic() + 120  # charged in full, they would take 800 s
    for _ in range(200):
        assert fs.read(file, 256 * KIB) == b""
        assert time.monotonic() < deadline


def test_a_reset_drops_what_waits_for_a_limit(lab):
    source = lab.source("local")
    daemon = lab.daemon(source, "--max-iops", "1")
    fs = lab.virtiofs(daemon)
    for number in range(300):
        fs.start.mkdir(ROOT, str(number))
    wait_until(lambda: "the share's max-iops" in waiting_for(daemon, "default"), "the limit")
    fs.reboot()
    assert fs.start.lookup(ROOT, "299").error() == errno.ENOENT


@pytest.mark.parametrize(
    "option", ["--max-iops=-1", "--max-iops=1k", "--max-bandwidth=100", "--max-bandwidth=50Mb"]
)
def test_bad_limits(option):
    assert f"{option.partition('=')[0]} cannot be" in run(PVNFSD, option, status=2).stderr


def test_busy_shares_of_one_worker_take_turns(lab, nfs_server):
    """tests/unit/daemon/test_throttle.c checks how the turns fall."""
    url = nfs_server.url("4.2")
    service = lab.service({"deep": url, "shallow": url}, "workers = 1")
    for name, depth in (("deep", "256"), ("shallow", "8")):
        load = [PVNFS, "bench", "load", "--socket-path", service.socket_of(name), "--depth", depth]
        process = subprocess.Popen([*load, "--size", "4M", "--seconds", "600"])
        lab.callback(terminate, process)
    wait_until(lambda: "its turn among the shares" in waiting_for(service, "deep"), "turns")
