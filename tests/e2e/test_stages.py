"""Where `pvnfs stats` says that the time goes. Delays are made on purpose, and set lower bounds."""

import os
import time

import pytest
from harness.cache import cache, cache_options, let_age
from harness.fuse import ROOT
from harness.programs import pvnfs

STAGES = ["queue", "decode", "cache", "snapshot", "nas", "completion"]
TIMED_ONE_IN = 31
BLOCK = 8192
MILLISECOND = 10**6


def spent_on(daemon, work) -> dict[str, int]:
    def counters():
        share = daemon.status()
        own = {name: share[name] for name in ("kicks", "interrupts")}
        return own | share["worker"] | share["stages"]["total_ns"] | share["stages"]

    before, started = counters(), time.monotonic_ns()
    for _ in range(2 * TIMED_ONE_IN):
        work()
    after, elapsed = counters(), time.monotonic_ns() - started
    spent = {name: after[name] - before[name] for name in after if name != "total_ns"}
    assert spent["samples"] == 2 and spent["requests"] == 2 * TIMED_ONE_IN
    assert sum(spent[stage] for stage in STAGES) < elapsed
    return spent


@pytest.mark.sanitize
def test_a_slow_server_and_the_copies(lab):
    share = lab.faulty_share("4.2")
    file = share.fs.create(ROOT, "a")
    share.proxy.delay = 0.005

    spent = spent_on(share.daemon, lambda: share.fs.write(file, bytes(BLOCK)))
    assert spent["nas"] >= 2 * 5 * MILLISECOND and spent["cache"] == 0
    assert all(spent[stage] > 0 for stage in STAGES if stage != "cache")
    assert spent["copied_bytes"] == spent["data_bytes"] == spent["requests"] * BLOCK
    assert spent["system_calls"] > spent["requests"] >= spent["interrupts"] > 0
    assert spent["kicks"] <= spent["requests"] + 1 and share.daemon.status()["kicks"] > 0

    text = pvnfs("stats", "--control", share.daemon.control).stdout
    assert all(f" {stage} " in text for stage in STAGES) and "1.00 copies" in text


def test_a_hit_spends_nothing_below_the_cache(lab, nfs_server):
    (nfs_server.directory / "a").write_bytes(os.urandom(BLOCK))
    daemon = lab.daemon(nfs_server.url("4.2"), *cache_options(lab))
    fs = lab.virtiofs(daemon)
    let_age(nfs_server.directory / "a")
    file = fs.open(fs.lookup(ROOT, "a").node, os.O_RDONLY)
    fs.read(file, BLOCK)
    cache(daemon, "flush")

    spent = spent_on(daemon, lambda: fs.read(file, BLOCK))
    assert spent["cache"] > 0 and spent["snapshot"] == spent["nas"] == 0


def test_a_local_read_is_not_copied(lab):
    directory = lab.directory()
    (directory / "a").write_bytes(bytes(BLOCK))
    daemon = lab.daemon(str(directory))
    fs = lab.virtiofs(daemon)
    file = fs.open(fs.lookup(ROOT, "a").node)

    spent = spent_on(daemon, lambda: fs.read(file, BLOCK))
    assert (spent["copied_bytes"], spent["data_bytes"]) == (0, spent["requests"] * BLOCK)
