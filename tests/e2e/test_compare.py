"""`pvnfs bench compare` really runs each path. How fast they are is not tested."""

import json
import re
import signal
import subprocess

import pytest
from harness.programs import BUILD, PATIENCE, PVNFS, SCRIPTS, pvnfs, run, virtiofsd

TINY = "--quick", "--size", "16M", "--seconds", "0.1"
ONCE = *TINY, "--rounds", "1", "--parts", "workloads"
DB_NATIVELY = "--runners", "native", "--workloads", "db"


def compare(out, *options, status=0, program=PVNFS, timeout=10 * PATIENCE):
    run(program, "bench", "compare", "--out", out, *options, status=status, timeout=timeout)
    assert "<svg" in (out / "report.html").read_text()
    return json.loads((out / "results.json").read_text())


def paths(results, key="runs"):
    return [one["path"] for one in results[key]]


def test_natively_as_installed(lab, tmp_path):
    stage = lab.directory()
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
    options = ["--paths", "direct,pvnfs-warm,disk-qcow2,re-export,virtiofsd", *TINY]
    options += ["--runners", "native", "--workloads", "webserver"]
    options += ["--virtiofsd", "/bin/false", "--rounds", "2", "--networks", "slow"]
    options += ["--parts", "workloads,overhead", "--delays", "0,5000", "--cache-dir", tmp_path]
    results = compare(tmp_path, *options, program=next(stage.rglob("bin/pvnfs")))

    assert results["schema"] == 1 and results["complete"]
    first = ["direct", "pvnfs-warm", "disk-qcow2"]
    assert paths(results) == first + first[1:] + first[:1]
    reasons = {one["path"]: one["reason"] for one in results["skipped"]}
    assert "guest" in reasons.pop("re-export") and "--virtiofsd" in reasons.pop("virtiofsd")
    assert not reasons and not list(tmp_path.glob("pvnfs-compare-*"))

    direct, warm = results["runs"][:2]
    assert direct["measure"]["p50_us"] >= 300 and not direct["emulated"]
    assert int(re.sub(r"\D", "", results["setup"]["The slow network, measured"][-11:])) <= 1000
    assert warm["daemon"]["hit_rate"] > 0.5
    assert warm["daemon"]["copies"] > 0
    assert [one["p50_us"] > 4900 for one in results["delayed"][4:]] == [True] * 4


def test_a_users_source_is_left_as_it_was_even_after_ctrl_c(lab, tmp_path):
    server = lab.nfs_server("--privileged-port")
    home = server.directory / "a home"
    home.mkdir()
    (home / "data").write_text("mine")
    command = [PVNFS, "bench", "compare", "--out", tmp_path, *TINY, *DB_NATIVELY, "--rounds", "100"]
    command += ["--source", server.url("3", "/export/a%20home"), "--paths", "pvnfs,disk-raw"]
    heeding = ["env", "--default-signal=INT"]  # a shell's background jobs ignore it
    with subprocess.Popen([*heeding, *command], stderr=subprocess.PIPE, text=True) as process:
        lab.callback(process.kill)
        assert any("[2/" in line or print(line) for line in process.stderr)
        assert len(list(home.iterdir())) == 2
        process.send_signal(signal.SIGINT)
        assert "the report is" in process.stderr.read()
    assert process.returncode == 1
    assert [(file.name, file.read_text()) for file in home.iterdir()] == [("data", "mine")]
    results = json.loads((tmp_path / "results.json").read_text())
    assert paths(results)[:2] == ["pvnfs", "disk-raw"] and not results["complete"]
    assert "did not finish" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--paths", "pvnfs,9p"], 2, "not '9p'"),
        (["--size", "1M"], 2, "from 16M"),
        (["--workloads", "absent.icf"], 1, "absent.icf"),
        (["--size", "9999T"], 1, "smaller --size"),
    ],
)
def test_refusals(tmp_path, options, status, cause):
    assert cause in pvnfs("bench", "compare", "--out", tmp_path, *options, status=status).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.guest
def test_in_a_guest(tmp_path):
    options = ["--paths", "pvnfs,disk-raw,nfs-virtio-bridged", "--workloads", "db,smallfiles"]
    results = compare(tmp_path, *ONCE, *options, "--runners", "guest", "--networks", "fast")
    assert paths(results) == 2 * ["pvnfs", "disk-raw", "nfs-virtio-bridged"]
    assert [one["ratio"] is not None for one in results["summary"]["targets"]] == [True] * 3


@pytest.mark.long
@pytest.mark.guest
def test_every_path_and_workload(tmp_path):
    workloads = "db,fileserver,webserver,seqread,seqwrite,fsync,smallfiles,bootstorm"
    options = ["--workloads", workloads, "--networks", "slow", "--virtiofsd", virtiofsd()]
    results = compare(tmp_path, *ONCE, *options, timeout=3600)
    in_guest, natively = 13 * 8 + 6, 7 * 6
    assert len(results["runs"]) == in_guest + natively
    assert any(run["daemon"].get("nas_us") for run in results["runs"])
    assert (tmp_path / "stages.svg").exists()


@pytest.mark.long
@pytest.mark.guest
def test_a_users_nfs4_source_in_a_guest(nfs_server, tmp_path):
    options = ["--paths", "pvnfs,disk-raw,nfs-virtio-nat,re-export", "--workloads", "db"]
    options += ["--runners", "guest", "--networks", "fast", "--source", nfs_server.url("4.1")]
    results = compare(tmp_path, *ONCE, *options)
    assert paths(results) == ["pvnfs", "nfs-virtio-nat", "re-export"]
    assert "NFSv3" in results["skipped"][0]["reason"]
    assert not list(nfs_server.directory.iterdir())


@pytest.mark.long
def test_a_users_smb_source(lab, tmp_path):
    server = lab.smb_server()
    options = ["--paths", "direct,pvnfs,disk-raw,virtiofsd", "--virtiofsd", virtiofsd()]
    options += ["--networks", "slow", "--source", server.url(), *server.login]
    results = compare(tmp_path, *ONCE, *DB_NATIVELY, *options)
    assert paths(results) == ["direct", "pvnfs", "virtiofsd"]
    assert [one["reason"] for one in results["skipped"]] == ["the source is not NFS"]
    assert not list(server.directory.iterdir())


@pytest.mark.long
def test_a_users_source_on_the_usual_ports(lab, tmp_path):
    command = [SCRIPTS / "nfs-server", "--own-network", lab.directory(), "--", PVNFS, "bench"]
    command += ["compare", "--out", tmp_path, *ONCE, *DB_NATIVELY, "--networks", "fast"]
    run(*command, "--source", "127.0.0.1:/export", "--paths", "pvnfs,disk-raw", timeout=600)
    assert paths(json.loads((tmp_path / "results.json").read_text())) == ["pvnfs", "disk-raw"]
