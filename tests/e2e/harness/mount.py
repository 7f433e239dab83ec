"""A source mounted on the host."""

import subprocess
from pathlib import Path

from .daemon import SANITIZER_REPORT
from .programs import PATIENCE, PVNFS, run, wait_until


def is_mounted(path: Path) -> bool:
    """Tells without touching the mount."""
    return f" {path} " in Path("/proc/thread-self/mounts").read_text()


class HostMount:
    """Mounts `url` at `path`, with its daemon's control socket at `control`."""

    def __init__(self, directory: Path, url: str, *options: str):
        self.path = directory / "mnt"
        self.control = directory / "control.sock"
        self.log_path = directory / "log"
        self.path.mkdir()
        command = [PVNFS, "mount", url, self.path, "--foreground", "--control", self.control]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--sandbox", "strict", *options], stdout=log, stderr=log
            )

    def wait_until_ready(self):
        wait_until(lambda: is_mounted(self.path) or self.process.poll() is not None, "the mount")
        assert self.process.returncode is None and self.path.is_dir(), self.log()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def stop(self):
        """Asserts a clean exit, unless the test has already waited for the process itself."""
        if self.process.returncode is None:
            run("umount", "--lazy", self.path, status=None)
            self.process.terminate()
            assert self.process.wait(PATIENCE) == 0, self.log()
        assert not SANITIZER_REPORT.search(self.log()), self.log()
