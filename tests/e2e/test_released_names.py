"""Each name in tests/released-names.txt is still accepted, or still produced."""

import fcntl
import json
import os
import re
import socket

import pytest
from harness.capture import Wire, pcap
from harness.fuse import ROOT
from harness.programs import BUILD, PVNFS, PVNFSD, TOP, run, wait_until
from test_trace_clients import READ, WRITE, transfers
from test_workloads import ICF

LIST = (TOP / "tests/released-names.txt").read_text()
KEYS = re.findall(r"^(share|daemon) (\S+) = (.*)", LIST, re.MULTILINE)
FLAGS = re.findall(r"^virtiofsd (.*)", LIST, re.MULTILINE)
COMMANDS = re.findall(r"^([$!]) (.*)((?:\n  .*)*)", LIST, re.MULTILINE)
EXCLUDES = {"shared-dir": "source", "cache-device": "cache-dir"}


def lay_out(folder):
    (folder / "tree").mkdir()
    (folder / "login").touch(0o600)
    (folder / "login").write_text("username=name\npassword=secret\n")
    (folder / "capture.key").write_text("sixteen or more bytes")
    (folder / "iometer.icf").write_text(ICF)
    steps = [(READ, block) for block in range(120)] + [(WRITE, 0)]
    (folder / "capture").write_bytes(pcap(Wire().packets(transfers(steps))))
    return folder


def test_no_line_of_the_list_is_passed_over():
    lines = [line for line in LIST.splitlines() if line and not line.startswith("#")]
    of_commands = sum(1 + names.count("\n") for _, _, names in COMMANDS)
    assert len(lines) == len(KEYS) + len(FLAGS) + of_commands


@pytest.fixture
def taken_port(lab):
    return lab.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]


def test_keys_and_the_daemons_options(lab, taken_port):
    folder = lay_out(lab.directory())
    for section, key, value in KEYS:
        share = {"source": f"smb://127.0.0.1:{taken_port}/share", "socket-path": "a.sock"}
        settings = {"daemon": {"cache-dir": "tree"}, "share": share}
        settings[section].pop(EXCLUDES.get(key), None)
        settings[section][key] = value
        lines = {name: [f"{k} = {v}" for k, v in keys.items()] for name, keys in settings.items()}
        text = ["[daemon]", *lines["daemon"], "[share a]", *lines["share"]]
        (folder / "conf").write_text("\n".join(text))
        run(PVNFSD, "--config", "conf", "--check-config", cwd=folder)

        # It reads the words in order, so the last one is refused only if the others were not.
        word = f"--{key}={value}".replace("--source=", "--shared-dir=")
        assert "'--the-end'" in run(PVNFSD, word, "--the-end", cwd=folder, status=2).stderr


def spellings(flag: str) -> set[str]:
    if flag.startswith("-"):
        return {flag}
    name, equals, value = flag.partition("=")
    items = flag, name.replace("-", "_") + equals + value
    return {f"--{flag}", f"--{name} {value}", *(f"-o {item}" for item in items)}


def test_virtiofsds_flags(lab):
    """test_launchers.py checks what they do."""
    folder = lay_out(lab.directory())
    for flag in FLAGS:
        for words in spellings(flag):
            refusal = run(PVNFSD, *words.split(), "--the-end", cwd=folder, status=2).stderr
            assert "'--the-end'" in refusal, words


def test_no_abbreviation_becomes_a_name():
    """One that worked in a release would bar every later option that starts like it."""
    for words in [
        (PVNFSD, "--read"),
        (PVNFS, "check", "missing", "--js"),
        (PVNFS, "check", "missing", "--cred", "file"),
        (PVNFS, "bench", "fio", "--dep", "1"),
        (PVNFS, "bench", "fio", "--dep=1"),
    ]:
        abbreviation = next(word for word in words[1:] if word.startswith("--"))
        assert f"unknown option '{abbreviation}'" in run(*words, status=2).stderr


def fields(value, place="."):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{place}[]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield place, name
            yield from fields(inner, f"{place.rstrip('.')}.{name}")


def names_in(output: str) -> set[tuple[str, str]]:
    if output.startswith("{"):
        return set(fields(json.loads(output)))
    samples = re.findall(r"^(\w+)(\S.*)? \S+$", output, re.MULTILINE)
    labels = {(name, label) for name, text in samples for label in re.findall(r'(\w+)="', text)}
    return labels | {(name, "") for name, _ in samples}


def listed(lines: str) -> set[tuple[str, str]]:
    rows = (line.strip().partition(":") for line in lines.splitlines() if line)
    return {(place, name) for place, _, names in rows for name in names.split() or [""]}


def test_commands_and_what_they_print(lab, nfs_server, taken_port):
    (nfs_server.directory / "file").write_text("data")
    shares = {"busy": nfs_server.url(), "idle": nfs_server.url()}
    cache = f"cache-dir = {lab.directory()}", "cache-size = 16M", "cache-mode = write-back"
    service = lab.service(shares, *cache, "cache-drain-delay = 1000")
    fs = lab.virtiofs(service.socket_of("busy"))
    file = fs.create(ROOT, "locked")
    fs.setlk(file, 1, fcntl.F_WRLCK)
    fs.start.setlk(file, 2, fcntl.F_WRLCK, wait=True)
    wait_until(lambda: service.status()["waiting"], "the request")
    fs.write(fs.create(ROOT, "logged"), b"data")
    environment = os.environ | {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "PVNFS_CONTROL": str(service.control),
        "SOCKETS": str(service.control.parent),
        "NFS_URL": nfs_server.url(),
        "TAKEN_PORT": str(taken_port),
        "SMB_URL": f"smb://127.0.0.1:{taken_port}/share",
    }

    folder = lay_out(lab.directory())

    def fault(mark, command, names):
        result = run("bash", "-ec", command, cwd=folder, env=environment, status=None)
        if result.returncode != (mark == "!"):
            return f"{command}: exited with {result.returncode}: {result.stderr}"
        missing = names and listed(names) - names_in(result.stdout)
        return missing and f"{command}: lacks {sorted(missing)}"

    for entry in COMMANDS:
        # On a busy machine a report leaves out a worker that has not answered within 2 s.
        first = fault(*entry)
        assert not (first and fault(*entry) and fault(*entry)), first
