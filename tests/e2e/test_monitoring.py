"""`pvnfs top` and `pvnfs metrics`."""

import http.client
import json
import os
import pty
import re
import subprocess
import termios

import pytest
from harness.cache import MIB, cache, cache_options, let_age, read_file
from harness.fuse import ROOT
from harness.programs import PATIENCE, PVNFS, pvnfs, terminate, wait_until
from prometheus_client.parser import text_string_to_metric_families


def samples(text: str) -> list:
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metrics(daemon) -> dict[str, float]:
    """Of a daemon with one share."""
    found = samples(pvnfs("metrics", "--control", daemon.control).stdout)
    return {
        ":".join(
            [s.name.removeprefix("pvnfs_"), *filter(None, map(s.labels.get, ("le", "state")))]
        ): s.value
        for s in found
    }


def top(daemon, *options) -> dict:
    command = ["top", "--control", daemon.control, "--json", "--interval", "0.2", *options]
    return json.loads(pvnfs(*command).stdout)


@pytest.mark.sanitize
def test_the_figures_follow_the_work(lab, nfs_server):
    data, paths = os.urandom(MIB), [nfs_server.directory / name for name in "ab"]
    for path in paths:
        path.write_bytes(data)
    daemon = lab.daemon(nfs_server.url("4.2"), *cache_options(lab))
    fs = lab.virtiofs(daemon)
    let_age(*paths)
    for name in "abaaa":
        assert read_file(fs, name) == data
        cache(daemon, "flush")
    fs.write(fs.create(ROOT, "c"), bytes(4096))

    found, status = metrics(daemon), daemon.status()
    assert found["up"] == found["share_healthy"] == found["share_state:ok"] == 1
    assert (found["read_bytes_total"], found["write_bytes_total"]) == (5 * MIB, 4096)
    assert found["cache_hit_bytes_total"] == status["cache"]["hit_bytes"] > 0
    assert found["nas_saved_bytes"] == 5 * MIB - found["nas_read_bytes_total"] > 0
    assert (
        found["store_deduplicated_bytes_total"] == cache(daemon, "status")["deduplicated_bytes"] > 0
    )

    buckets = {float(key.split(":")[1]): count for key, count in found.items() if "bucket:" in key}
    assert list(buckets.values()) == sorted(buckets.values())
    assert buckets[float("inf")] == found["requests_total"] == status["requests"]
    median = min(bound for bound, count in buckets.items() if count >= status["requests"] / 2)
    assert 0.98 <= median / (status["latency_us"]["p50"] / 1e6) <= 2.02 or median == min(buckets)

    idle = top(daemon)["shares"][0]
    assert (idle["iops"], idle["hit_rate"], idle["latency_us"]["p99"]) == (0, None, None)
    assert idle["saved_bytes"] == found["nas_saved_bytes"]
    table = pvnfs("top", "--control", daemon.control, "--interval=0.1", "--count=2").stdout
    assert len(re.findall(r"deduplicated\nSHARE .*\ndefault +ok +0 ", table)) == 2


@pytest.mark.sanitize
@pytest.mark.threads
def test_a_duplicate_counts_for_the_share_that_brought_it(lab, nfs_server):
    data, names = os.urandom(MIB), ("first", "reader", "writer")
    paths = [nfs_server.directory / name for name in names[:2]]
    for path in paths:
        path.write_bytes(data)
    settings = f"cache-dir = {lab.directory()}", "cache-size = 64M"
    service = lab.service(dict.fromkeys(names, nfs_server.url("4.2")), *settings)
    let_age(*paths)
    for name in names:
        fs = lab.virtiofs(service.socket_of(name))
        if name == "writer":
            fs.write(fs.create(ROOT, name), data[: MIB // 8])
        else:
            assert read_file(fs, name) == data
        cache(service, "flush")

    expected = {"first": 0, "reader": MIB, "writer": MIB // 8}
    assert {row["name"]: row["deduplicated_bytes"] for row in top(service)["shares"]} == expected
    found = samples(pvnfs("metrics", "--control", service.control).stdout)
    metric = "pvnfs_cache_deduplicated_bytes_total"
    assert {s.labels["share"]: s.value for s in found if s.name == metric} == expected


def test_top_shows_rates_and_puts_the_busiest_first(lab):
    service = lab.service(
        {name: str(lab.directory()) for name in ("idle", "busy")}, "max-iops = 500"
    )
    load = [PVNFS, "bench", "load", "--socket-path", service.socket, "--workload", "randread"]
    lab.callback(terminate, subprocess.Popen([*load, "--size", "1M", "--seconds", "600"]))

    def reading():
        first = top(service)["shares"][0]
        rate = first["read_bytes_per_second"]
        return rate and rate == pytest.approx(8192 * first["iops"]) and first

    busy = wait_until(reading, "an interval of nothing but reads")
    assert busy["name"] == "busy" and 0 < busy["latency_us"]["p50"] <= busy["latency_us"]["p99"]
    assert [share["name"] for share in top(service, "idle")["shares"]] == ["idle"]


def test_an_outage_shows(lab, nfs_server):
    daemon = lab.daemon(nfs_server.url("3"))
    fs = lab.virtiofs(daemon)
    nfs_server.kill()
    pending = fs.start.mkdir(ROOT, "a")
    wait_until(lambda: metrics(daemon)["share_state:stalled"], "the outage")
    assert top(daemon)["shares"][0]["oldest_wait_seconds"] >= 0.19
    found = metrics(daemon)
    assert found["oldest_request_seconds"] >= 0.19 and not found["share_healthy"]
    nfs_server.start()
    pending.result()
    assert metrics(daemon)["nas_reconnects_total"] >= 1


def test_top_on_a_terminal_ends_at_q(lab):
    daemon = lab.daemon(lab.source("local"))
    ours, theirs = pty.openpty()
    lab.callback(os.close, ours)
    lab.callback(os.close, theirs)
    command = ["setsid", "--ctty", PVNFS, "top", "--control", daemon.control, "--interval", "0.1"]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs)
    lab.callback(terminate, process)
    screen = b""
    while screen.count(b"\033[H") < 2:
        screen += os.read(ours, 4096)
    os.write(ours, b"q")
    assert process.wait(PATIENCE) == 0 and termios.tcgetattr(theirs)[3] & termios.ECHO


@pytest.mark.sanitize
def test_http(lab):
    directory = lab.directory() / 'a"} 1\\\npvnfs_up 7'
    directory.mkdir()
    daemon = lab.daemon(str(directory))
    command = [PVNFS, "metrics", "--control", daemon.control, "--listen", "0"]
    process = lab.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    lab.callback(terminate, process)
    port = re.search(r"http://127\.0\.0\.1:(\d+)/metrics", process.stderr.readline())[1]

    def fetch(method="GET", path="/metrics"):
        connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)
        lab.callback(connection.close)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    found = samples(fetch()[1])
    assert [s.value for s in found if s.name == "pvnfs_up"] == [1]
    assert [s.labels["source"] for s in found if "source" in s.labels] == [
        daemon.status()["source"]
    ]
    assert (fetch(path="/")[0], fetch("POST")[0]) == (404, 405)
    assert "in use" in pvnfs(*command[1:-1], port, status=1).stderr
    daemon.stop()
    assert [(s.name, s.value) for s in samples(fetch()[1])] == [("pvnfs_up", 0)]
    assert terminate(process) == 0


@pytest.mark.parametrize(
    "words",
    [
        "metrics --listen",
        "metrics --listen 70000",
        "metrics --listen ::1:0",
        "top --interval 0",
        "top --count x",
    ],
)
def test_wrong_usage(lab, words):
    result = pvnfs(*words.split(), f"--control={lab.directory()}/none", status=2)
    assert words.split()[1] in result.stderr
