"""Where the programs under test are, and how to run and wait for them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

TOP = Path(__file__).resolve().parents[3]
SCRIPTS = TOP / "scripts"
BUILD = Path(os.environ.get("PVNFS_BUILD", TOP / "build")).resolve()
PVNFS = BUILD / "pvnfs"
PVNFSD = BUILD / "pvnfsd"

# Only a hang should take this long, however loaded the machine.
PATIENCE = 120


def run(*command, status=0, timeout=PATIENCE, text=True, **options):
    """Runs a command, captures its output, and asserts its exit status unless that is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    if text:
        options["errors"] = "surrogateescape"
    result = subprocess.run(command, capture_output=True, timeout=timeout, check=False, **options)
    return expect_status(result, status)


def shell(script, where):
    run("sh", "-ec", script, cwd=where)


def expect_status(result, status):
    assert status is None or result.returncode == status, (
        f"{result.args} exited with {result.returncode}\n"
        f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    )
    return result


def pvnfs(*arguments, **options):
    return run(PVNFS, *arguments, **options)


def virtiofsd() -> Path:
    """Stock virtiofsd, built on first use."""
    return Path(run(SCRIPTS / "get-virtiofsd", timeout=900).stdout.strip())


def wait_until(condition: Callable, what: str, timeout=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def terminate(process: subprocess.Popen) -> int:
    """Sends SIGTERM and returns the exit status. A process that ignores it is killed, and fails."""
    process.terminate()
    try:
        return process.wait(PATIENCE)
    finally:
        process.kill()


def kill(process: subprocess.Popen):
    """For an outside program, whose way of ending is not under test."""
    process.kill()
    process.wait()


def thread_reports(pid: int) -> list[str]:
    """The status in /proc of each thread. Any of them may be ending."""
    reports = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                reports.append(Path(f"/proc/{pid}/task/{thread}/status").read_text())
    return reports


def halt(pid: int):
    """Sends SIGSTOP. One thread takes it, and the others run on until that one has had its turn."""

    def halted():
        states = {report.partition("\nState:\t")[2][0] for report in thread_reports(pid)}
        return states <= set("TZX")

    os.kill(pid, signal.SIGSTOP)
    wait_until(halted, f"process {pid} to stop")


def listening(socket: Path) -> bool:
    """Tells without connecting, which would use up a server that takes one connection."""
    sockets = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
    return any(fields[3] == "00010000" and fields[-1] == str(socket) for fields in sockets)
