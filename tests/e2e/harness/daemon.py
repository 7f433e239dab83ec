"""A running pvnfsd."""

import json
import re
import subprocess
from pathlib import Path

from .programs import PVNFSD, pvnfs, terminate, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:")


class Daemon:
    """Serves `url` on `socket`, with its control socket at `control`, both in `directory`."""

    def __init__(self, directory: Path, url: str, *options: str, **popen_options):
        self.socket = directory / "fs.sock"
        self.control = directory / "control.sock"
        self.log_path = directory / "log"
        command = [PVNFSD, "--socket-path", self.socket, "--shared-dir", url]
        self._start(*command, *options, **popen_options)

    def _start(self, program, *options, **popen_options):
        command = [program, "--control", self.control, "--sandbox", "strict", *options]
        with self.log_path.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, **(streams | popen_options))
        self.pid = self.process.pid

    def wait_until_ready(self):
        wait_until(lambda: self.socket.exists() or self.process.poll() is not None, "the socket")
        assert self.process.returncode is None, f"pvnfsd did not start:\n{self.log()}"

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Asserts a clean exit, unless the test has already waited for the process itself."""
        if self.process.returncode is None:
            status = terminate(self.process)
            assert status == 0, f"pvnfsd exited with {status}:\n{self.log()}"
        assert not SANITIZER_REPORT.search(self.log()), self.log()

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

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
