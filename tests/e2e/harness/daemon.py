"""A running pvnfsd."""

import json
import os
import re
import select
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from .programs import PATIENCE, PVNFSD, pvnfs, terminate, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:")


class Daemon:
    """Serves `url` on `socket`, with its control socket at `control`, both in `directory`."""

    def __init__(self, directory: Path, url: str, *options: str, **popen_options):
        self.socket = directory / "fs.sock"
        self.control = directory / "control.sock"
        self.log_path = directory / "log"
        socket = [] if "--socket-path" in options else ["--socket-path", self.socket]
        self._start(PVNFSD, *socket, "--shared-dir", url, *options, **popen_options)

    def _start(self, program, *options, **popen_options):
        command = [program, "--control", self.control, "--sandbox", "strict", *options]
        reader, writer = os.pipe()
        self.readiness = os.fdopen(reader, "rb", buffering=0)
        command.insert(1, f"--ready-fd={writer}")
        with self.log_path.open("wb") as log, open(writer, "wb"):
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, pass_fds=[writer], **(streams | popen_options))
        self.crashes = 0

    def _children(self) -> list[int]:
        pid = self.process.pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    @property
    def pid(self) -> int:
        """Of the serving process. `process` is its supervisor."""
        return wait_until(self._children, "a serving process")[0]

    def wait_until_ready(self):
        """Its sockets listen a little earlier, but a crash then would count as a failed start."""
        if not self.readiness.closed:
            with self.readiness as pipe:
                started = select.select([pipe], [], [], PATIENCE)[0] and pipe.read(1)
            assert started, f"pvnfsd did not start:\n{self.log()}"

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def kill(self):
        """Ends the supervisor, and the serving process with it."""
        children = []
        with suppress(ProcessLookupError, FileNotFoundError):  # it may be ending by itself
            if self.process.poll() is None:
                children = [os.pidfd_open(pid) for pid in self._children()]
        self.process.kill()
        self.process.wait()
        for child in children:
            assert select.select([child], [], [], PATIENCE)[0], "the serving process lives on"
            os.close(child)

    def crash(self, number=signal.SIGKILL):
        """Ends the serving process, and returns as soon as another has been forked."""
        pid = self.pid
        self.crashes += 1
        os.kill(pid, number)
        wait_until(lambda: self.pid != pid, "another serving process")

    @contextmanager
    def down(self):
        """Kills the serving process, and lets no other start before the block ends."""
        pid = self.pid
        child = os.pidfd_open(pid)
        self.crashes += 1
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            os.kill(pid, signal.SIGKILL)
            assert select.select([child], [], [], PATIENCE)[0], "the serving process lives on"
            yield
        finally:
            os.close(child)
            self.process.send_signal(signal.SIGCONT)
        wait_until(lambda: self.pid != pid, "another serving process")

    def restart(self, *options: str, status=0) -> subprocess.CompletedProcess:
        return pvnfs("restart", "--control", self.control, *options, status=status)

    def stop(self):
        """Asserts a clean exit, unless the test has already waited for the process itself."""
        if self.process.returncode is None:
            status = terminate(self.process)
            assert status == 0, f"pvnfsd exited with {status}:\n{self.log()}"
        self.readiness.close()
        assert not SANITIZER_REPORT.search(self.log()), self.log()
        assert self.log().count("the serving process died") <= self.crashes, self.log()

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def kept(self) -> list[str]:
        """What the supervisor's descriptors lead to."""
        paths = []
        for fd in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                paths.append(os.readlink(fd))
        return paths

    def maps_guest_memory(self) -> bool:
        """That of the user-space driver."""
        return "memfd:guest-memory" in Path(f"/proc/{self.pid}/maps").read_text()

    def status(self) -> dict:
        """The share, as `pvnfs status` describes it."""
        report = pvnfs("status", "--control", self.control, "--json", status=None).stdout
        return json.loads(report)["shares"][0]


class Service(Daemon):
    """Serves each of `shares`, a name and a URL, from a configuration file in `directory`."""

    def __init__(self, directory: Path, shares: dict[str, str], *settings: str, **popen_options):
        self.control = directory / "control.sock"
        self.log_path = directory / "log"
        self.socket = self.socket_of(list(shares)[-1]) if shares else self.control
        lines = ["[daemon]", *settings]
        for name, url in shares.items():
            lines += [f"[share {name}]", f"source = {url}", f"socket-path = {name}.sock"]
        (directory / "pvnfs.conf").write_text("\n".join(lines))
        self._start(PVNFSD, "--config", directory / "pvnfs.conf", **popen_options)

    def socket_of(self, share: str) -> Path:
        return self.control.with_name(f"{share}.sock")

    def wait_until_ready(self):
        """Its sockets listen at once, so this also waits for the first try of each source."""

        def all_tried():
            report = pvnfs("status", "--control", self.control, "--json", status=None).stdout
            return report and all(
                share["state"] != "connecting" or share["last_error"]
                for share in json.loads(report)["shares"]
            )

        super().wait_until_ready()
        wait_until(all_tried, "the sources to be tried")
