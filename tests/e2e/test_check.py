"""`pvnfs check`, and the one line with which it and pvnfsd refuse a source."""

import json
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.programs import PVNFS, PVNFSD, pvnfs, run

VERSIONS = ["3", "4.1", "4.2"]
PLAIN_USER = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
PROMISED_SECONDS = 10


def findings(source) -> dict:
    found = json.loads(pvnfs("check", source, "--json").stdout)
    assert found["schema"] == 1 and found["ok"]
    return found


def test_a_good_export_is_left_untouched(lab):
    proxy = lab.proxy(lab.nfs_server())
    before = proxy.server.directory.stat()
    found = findings(proxy.url(None))
    assert found["protocol"] == "NFSv4.2" and found["versions"] == ["4.2", "4.1", "3"]
    assert found["writable"] and found["locks"] and found["reserved_port"] and not found["xattrs"]
    assert found["round_trip_us"] > 0

    text = pvnfs("check", proxy.url("3")).stdout
    assert "only inside each guest" in text and text.endswith("can serve this source.\n")
    after = proxy.server.directory.stat()
    assert (before.st_atime_ns, before.st_ctime_ns) == (after.st_atime_ns, after.st_ctime_ns)
    assert not {"CREATE", "OPEN", "WRITE", "SETATTR", "MKDIR", "REMOVE"} & set(proxy.calls)


@pytest.mark.parametrize(
    ("options", "versions"),
    [(["--protocols", "3"], ["3"]), (["--protocols", "4", "--minor-versions", "1"], ["4.1"])],
)
def test_versions(lab, options, versions):
    found = findings(lab.nfs_server(*options).url())
    assert (found["protocol"], found["versions"]) == (f"NFSv{versions[0]}", versions)


ALL_TO_1000 = ["--export-option", "Anonymous_Uid = 1000; Anonymous_Gid = 1000"]


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ([], [(0, 0o755, "none", True), (1000, 0o755, "unknown", True)]),
        (["--root-squash"], [(1000, 0o755, "root", True), (0, 0o755, "unknown", False)]),
        (["--root-squash", *ALL_TO_1000], [(1000, 0o755, "unknown", True)]),
        (["--read-only"], [(0, 0o700, "none", False), (0, 0o777, "unknown", False)]),
    ],
)
def test_squashing_is_told_or_called_unknown(lab, options, cases):
    server = lab.nfs_server(*options)
    for number, (owner, mode, squashing, writable) in enumerate(cases):
        directory = server.directory / str(number)
        directory.mkdir()
        directory.chmod(mode)
        os.chown(directory, owner, owner)
        for version in "3", "4.2":
            found = findings(server.url(version, f"/export/{number}"))
            assert (found["squashing"], found["writable"]) == (squashing, writable), version


def test_local_directory(lab):
    directory = lab.directory()
    assert findings(directory)["writable"]
    failed = pvnfs("check", directory / "new\nline", "--json", status=1)
    assert not json.loads(failed.stdout)["ok"] and len(failed.stderr.splitlines()) == 1
    pvnfs("check", status=2)
    pvnfs("check", directory, "--frob", status=2)


def assert_refused(lab, urls, cause: str, cure: str, prefix=()):
    """Both programs, with every URL at once. They are copied to where a plain user can run them."""
    home = lab.directory()
    home.chmod(0o777)
    check, daemon = shutil.copy(PVNFS, home), shutil.copy(PVNFSD, home)
    commands = [[check, "check", url] for url in urls]
    for number, url in enumerate(urls):
        commands.append([daemon, "--socket-path", home / f"{number}.sock", "--shared-dir", url])

    def attempt(command) -> subprocess.CompletedProcess:
        """A stall of the machine can break the promise of one try, but cannot keep it."""
        for _ in range(3):
            started = time.monotonic()
            result = run(*prefix, *command, status=None)
            if time.monotonic() - started < PROMISED_SECONDS:
                return result
        pytest.fail(f"{command} takes over {PROMISED_SECONDS} seconds")

    with ThreadPoolExecutor(len(commands)) as pool:
        for result in pool.map(attempt, commands):
            assert result.returncode in (1, 2) and not result.stdout, result
            (line,) = result.stderr.splitlines()
            assert cause in line and cure in line.partition(cause)[2], result
    assert not list(home.glob("*.sock"))


def urls_of(server, path="/export"):
    return [server.url(version, path) for version in (None, *VERSIONS)]


def urls_at(listener: socket.socket):
    port = listener.getsockname()[1]
    url = f"nfs://127.0.0.1:{port}/export?mountport={port}"
    return [url, *(f"{url}&version={version}" for version in VERSIONS)]


def test_wrong_url(lab):
    assert_refused(lab, ["nfs://127.0.0.1"], "path is missing", "nfs://")
    assert_refused(lab, ["nfs://127.0.0.1/export?version=2"], "version", "4.1")


def commands_that_log_in(source, home) -> list[list]:
    return [
        [PVNFSD, "--socket-path", home / "fs.sock", "--shared-dir", source],
        [PVNFS, "check", source],
        [PVNFS, "mount", source, home],
        [PVNFS, "bench", "load", "--direct", source],
        [PVNFS, "snapshot", "list", source],
        [PVNFS, "snapshot", "create", source, "s"],
        [PVNFS, "clone", "create", source, "s", home / "clone"],
        [PVNFS, "clone", "create", home, "s", source],
        [PVNFS, "clone", "flatten", source],
        [PVNFS, "clone", "delete", source, "--yes"],
        [PVNFS, "takeover", source, "--yes"],
        [PVNFS, "trace", "replay", home / "trace", source],
    ]


def test_a_malformed_source_is_wrong_usage(lab):
    source, home, daemon = "nfs://127.0.0.1", lab.directory(), lab.daemon(lab.source("local"))
    control = ["--control", daemon.control]
    smallest = ["--quick", "--paths=direct", "--runners=native", "--parts=workloads"]
    for command in (
        *commands_that_log_in(source, home),
        [PVNFS, "run", source, "--", "true"],
        [PVNFS, "clone", "delete", source, "--origin", home],
        [PVNFS, "bench", "compare", "--out", lab.directory(), "--source", source, *smallest],
        [PVNFS, "share", "add", "a", source, "--socket-path", home / "a.sock", *control],
    ):
        assert "path is missing" in run(*command, status=2).stderr, command
    assert not json.loads(pvnfs("check", source, "--json", status=2).stdout)["ok"]
    assert not os.listdir(home)


def test_nfs_is_never_taken_for_signed_or_encrypted(lab, nfs_server):
    url, home = nfs_server.url(), lab.directory()
    pvnfs("snapshot", "create", url, "base")
    pvnfs("clone", "create", url, "base", clone := lab.directory())
    for option, complaint in ("--seal", "cannot be encrypted"), ("--sign", "cannot be signed"):
        for command in commands_that_log_in(url, home):
            assert complaint in run(*command, option, status=2).stderr, command
        serve = [PVNFSD, "--socket-path", home / "fs.sock", "--shared-dir", clone]
        for command in serve, [PVNFS, "clone", "flatten", clone]:
            refusal = run(*command, option, status=1).stderr
            assert "origin" in refusal and complaint in refusal, command
        ignored = pvnfs("bench", "load", "--socket-path", home / "fs.sock", option, status=2)
        assert "need --direct" in ignored.stderr
    assert not os.listdir(home)


def test_refused_connection(lab):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert_refused(lab, urls_at(unused), "Connection refused", "check that")


def test_silent_server(lab):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_refused(lab, urls_at(listener), "answer", "check")


def test_refused_export(lab):
    others_only = "CLIENT { Clients = 127.0.0.1; Access_Type = None; }"
    server = lab.nfs_server("--export-option", others_only + " Tag = unused")
    assert_refused(lab, urls_of(server), "/export", "this host")


def test_missing_path(lab, nfs_server):
    (nfs_server.directory / "file").touch()
    assert_refused(lab, urls_of(nfs_server, "/elsewhere"), "/elsewhere", "check")
    assert_refused(lab, urls_of(nfs_server, "/export/missing"), "/export/missing", "check")
    assert_refused(lab, urls_of(nfs_server, "/export/file"), "not a directory", "directory")


def test_reserved_port(lab):
    server = lab.nfs_server("--privileged-port")
    assert_refused(lab, urls_of(server), "reserved port", "insecure", prefix=PLAIN_USER)
    assert all(findings(url)["reserved_port"] for url in urls_of(server))
