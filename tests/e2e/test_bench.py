"""`pvnfs bench` and the scripts in bench/. No test here asserts a speed."""

import json
import os
import signal
import subprocess

import pytest
from harness.programs import (
    BUILD,
    PATIENCE,
    PVNFS,
    TOP,
    listening,
    pvnfs,
    run,
    wait_until,
)

MIB = 1 << 20
BRIEFLY = ("--seconds", "0.1", "--size", "4M")


def load(*arguments, status=0):
    return json.loads(pvnfs("bench", "load", *BRIEFLY, "--json", *arguments, status=status).stdout)


def check_report(report, path, workload="db"):
    assert (report["schema"], report["path"], report["workload"]) == (1, path, workload)
    assert report["errors"] == 0 < report["ops"] and report["seconds"] >= 0.1
    assert report["iops"] == pytest.approx(report["ops"] / report["seconds"], rel=1e-4)
    latency = report["latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"] >= latency["mean"] > 0
    if path == "direct":
        assert report["kicks_per_op"] is report["cpu_us_per_op"]["peer"] is None
    else:
        assert 0 <= report["kicks_per_op"] <= 2 and report["cpu_us_per_op"]["peer"] > 0


def start_load(lab, directory, *arguments):
    """Returns the process and its file, once that is filled."""
    command = [PVNFS, "bench", "load", "--size", "4M", "--json", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    lab.enter_context(process)
    lab.callback(process.kill)

    def filled():
        return [f for f in directory.glob("pvnfs-bench-*/data") if f.stat().st_blocks >= 8192]

    return process, wait_until(filled, "the file to fill")[0]


def disk_socket(lab, image, writable="on"):
    socket = lab.directory() / "blk.sock"
    export = f"type=vhost-user-blk,id=e,node-name=d,addr.type=unix,addr.path={socket}"
    command = ["qemu-storage-daemon", "--blockdev", f"driver=file,node-name=d,filename={image}"]
    command += ["--export", f"{export},writable={writable},num-queues=2"]
    lab.callback(lab.enter_context(subprocess.Popen(command)).kill)  # it may deadlock on SIGTERM
    wait_until(lambda: listening(socket), "qemu-storage-daemon")
    return socket


@pytest.fixture
def image(lab):
    image = lab.directory() / "disk.img"
    image.touch()
    os.truncate(image, 64 * MIB)
    return image


def test_share_and_direct(source, daemon):
    check_report(load("--socket-path", daemon.socket, "--workers", "3"), "virtiofs")
    check_report(load("--direct", source.url), "direct")
    assert not list(source.directory.iterdir())


@pytest.mark.parametrize(
    ("workload", "block_size", "reads"),
    [("randread", 8192, 1), ("seqread", MIB, 1), ("seqwrite", MIB, 0)],
)
def test_workloads_on_virtiofsd(lab, workload, block_size, reads):
    share = lab.directory()
    report = load("--socket-path", lab.virtiofsd(share), "--workload", workload)
    check_report(report, "virtiofs", workload)
    assert (report["block_size"], report["reads"]) == (block_size, reads * report["ops"])
    assert not list(share.iterdir())


def test_database_mix(lab):
    reports = []
    while sum(report["ops"] for report in reports) < 20_000:
        reports.append(load("--direct", lab.directory(), "--block-size", "512"))
    reads, ops = (sum(report[key] for report in reports) for key in ("reads", "ops"))
    assert reads / ops == pytest.approx(0.67, abs=0.025)  # over seven standard deviations


def test_blank_disk_is_left_blank(lab, image):
    check_report(load("--blk-socket-path", disk_socket(lab, image), "--workers", "3"), "blk")
    assert image.read_bytes() == bytes(64 * MIB)


@pytest.mark.parametrize("offset", [0, 4 * MIB - 1, 8 * MIB, 64 * MIB - 1])
def test_disk_with_data_is_refused(lab, image, offset):
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), b"x", offset)
    before, socket = image.read_bytes(), disk_socket(lab, image)
    result = pvnfs("bench", "load", "--blk-socket-path", socket, *BRIEFLY, status=1)
    assert "holds data" in result.stderr and image.read_bytes() == before
    check_report(load("--blk-socket-path", socket, "--yes"), "blk")


def test_unfit_targets_are_explained(lab, image):
    share = lab.directory()
    readonly = lab.daemon(str(share), "--readonly").socket
    for arguments, cause in [
        (["--socket-path", share / "none"], "is the daemon running?"),
        (["--socket-path", readonly], "Read-only file system"),
        (["--blk-socket-path", readonly], "not a vhost-user-blk socket"),
        (["--blk-socket-path", disk_socket(lab, image, "off")], "read-only"),
        (["--direct", share / "none"], "none"),
    ]:
        result = pvnfs("bench", "load", *arguments, status=1)
        assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("path", ["--direct", "--socket-path"])
def test_signal_removes_the_scratch_folder(lab, path, number):
    lab.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))  # even under nohup
    share = lab.directory()
    address = share if path == "--direct" else lab.virtiofsd(share)
    process, _ = start_load(lab, share, path, address, "--seconds", "1000")
    process.send_signal(number)
    assert process.wait(PATIENCE) == -number
    assert not list(share.iterdir())


@pytest.mark.parametrize(("size", "cause"), [(0, "only part"), (4 * MIB, "not what was written")])
def test_short_or_wrong_data_is_an_error(lab, size, cause):
    share = lab.directory()
    arguments = ["--socket-path", lab.virtiofsd(share), "--workload", "randread", "--seconds", "99"]
    process, file = start_load(lab, share, *arguments)
    with file.open("r+b") as data:
        data.write(bytes(size))
        data.truncate()
    assert cause in process.stderr.readline()
    process.terminate()
    assert json.loads(process.communicate(timeout=PATIENCE)[0])["errors"] > 0
    assert not list(share.iterdir())


@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGKILL, "1000"), (signal.SIGSTOP, "3")])
def test_lost_daemon_ends_the_run_and_names_the_folder(lab, number, timeout):
    share = lab.directory()
    daemon = lab.daemon(str(share), process_group=0)
    lab.callback(daemon.kill)
    arguments = ["--socket-path", daemon.socket, "--seconds", "1000", "--timeout", timeout]
    process, file = start_load(lab, share, *arguments)
    os.killpg(daemon.process.pid, number)
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1 and file.parent.name in errors


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "lode",
        "load",
        "load --direct /a --socket-path /b",
        "load --direct",
        "load --direct /a extra",
        "load --direct /a --workload none",
        "load --direct /a --block-size 1000",
        "load --direct /a --block-size 2M",
        "load --direct /a --size 4K",
        "load --direct /a --seconds 0",
        "load --direct /a --depth 64 --workers 17",
        "walk --direct /a",
    ],
)
def test_wrong_usage(arguments):
    assert pvnfs("bench", *arguments.split(), status=2).stderr.count("\n") == 1


def test_native_script():
    command = [TOP / "bench/native", "--build", BUILD, *BRIEFLY, "--rounds", "1"]
    lines = run(*command, "--only", "db-3", "--only", "cpu", "--only", "local").stdout.splitlines()
    judged = [line.split()[0] for line in lines if ": met" in line or ": MISSED" in line]
    assert judged == ["direct", "virtual", "virtual", "virtiofsd"]


def test_scripts_do_not_wait_for_a_rival_that_never_stops(lab):
    rival = lab.directory() / "qemu-storage-daemon"
    rival.write_text(
        "#!/usr/bin/python3\nimport signal, socket, sys\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "(s := socket.socket(socket.AF_UNIX)).bind(sys.argv[1]); s.listen(); signal.pause()\n"
    )
    rival.chmod(0o755)
    script = "import rig, sys\nwith rig.running(sys.argv[1:], rig.Path(sys.argv[2])): print('ran')"
    command = ["/usr/bin/python3", "-B", "-c", script, rival, rival.with_name("socket")]
    assert run(*command, cwd=TOP / "bench").stdout == "ran\n"


def cache_script(*options):
    command = [TOP / "bench/cache", "--build", BUILD, "--seconds", "0.1", "--rounds", "1", "--json"]
    return json.loads(run(*command, "--megabytes", "4", *options, timeout=900).stdout)["parts"]


def test_cache_script_counts_what_sixteen_clients_read():
    parts = cache_script("--only", "sharing", "--only", "round-trip", "--delay-us", "500")
    assert parts["sharing"][0]["value"] >= 1
    assert parts["round-trip"][0]["read_us"] >= 500


@pytest.mark.long
def test_cache_script():
    figures = [one for part in cache_script().values() for one in part]
    assert sum("met" in one for one in figures) == 21


def test_memory_script_finds_no_descriptor_for_each_file():
    command = [TOP / "bench/memory", "--build", BUILD, "--files", "2500", "--seconds", "0.1"]
    reports = json.loads(run(*command, "--nfs", "4.2", "--json").stdout)["versions"]["4.2"]
    assert (reports["walk"]["entries"], reports["walk"]["descriptors_added"]) == (2503, 0)
    assert reports["idle"]["resident_bytes"] > 0


@pytest.mark.parametrize("way", ["crash", "restart"])
def test_a_daemon_is_measured_after_another_process_has_taken_over(lab, way):
    daemon = lab.daemon(lab.source("local"))
    getattr(daemon, way)()
    lab.virtiofs(daemon).close()
    idle = pvnfs("bench", "idle", "--socket-path", daemon.socket, "--seconds", "0.01", "--json")
    assert json.loads(idle.stdout)["resident_bytes"] > 0


def test_overhead_script():
    command = [TOP / "bench/overhead", "--build", BUILD, "--only", "3", "--rounds", "2", "--json"]
    for seconds in "0.05", "1", "10":  # a starved run may have no read among its timed requests
        result = json.loads(run(*command, "--seconds", seconds, timeout=900).stdout)["sources"]["3"]
        if all(one["stages_us"]["nas"] for one in result["depth_1"]):
            break
    assert [one["poll_us"] for one in result["depth_1"]] == [50, 0]
    assert all(one["direct_us"] > 0 and one["stages_us"]["nas"] > 0 for one in result["depth_1"])
    assert result["depth_32"]["copies"] > 0


@pytest.mark.long
def test_scaling_script():
    command = [TOP / "bench/scaling", "--build", BUILD, "--scale", "0.01", "--rounds", "1"]
    results = json.loads(run(*command, "--json").stdout)["dimensions"]
    assert list(results) == ["files", "size", "shares"]
    assert all(one["large"]["time"] > 0 and one["large"]["memory"] > 0 for one in results.values())


def test_a_file_that_exists_is_used_only_with_consent(lab):
    source = lab.source("nfs3")
    file, daemon = source.directory / "mine", lab.daemon(source)
    for path in ("--socket-path", daemon.socket), ("--direct", source.url):
        file.write_bytes(bytes(4 * MIB))
        options = *path, "--no-fill", "--file"
        assert "--yes" in pvnfs("bench", "load", *options, "mine", status=2).stderr
        assert "open other" in pvnfs("bench", "load", *options, "other", "--yes", status=1).stderr
        assert load(*options, "mine", "--yes", "--workload", "randread")["errors"] == 0
        assert not any(file.read_bytes())
        load(*options, "mine", "--yes", "--workload", "seqwrite")
        assert any(file.read_bytes()) and list(source.directory.iterdir()) == [file]
