"""A pvnfsd that is started as libvirt and Proxmox start virtiofsd."""

import os
import socket
import subprocess
from pathlib import Path

from .daemon import SANITIZER_REPORT, Daemon
from .programs import PATIENCE, PVNFSD, terminate


def environment_for(service: Daemon | None, nowhere: Path) -> dict[str, str]:
    """Leads a launched pvnfsd to `service` or to nothing, and never to the machine's own."""
    directory = service.control.parent if service else nowhere
    return os.environ | {
        "PVNFS_CONFIG": str(directory / "pvnfs.conf"),
        "PVNFS_CONTROL": str(directory / "control.sock"),
    }


class Launched:
    def __init__(self, directory: Path, service: Daemon | None, *flags, wrapper=()):
        self.socket = directory / "launcher.sock"
        self.log_path = directory / "log"
        with socket.socket(socket.AF_UNIX) as listener, self.log_path.open("wb") as log:
            listener.bind(str(self.socket))
            listener.listen()
            self.process = subprocess.Popen(
                [*wrapper, PVNFSD, f"--fd={listener.fileno()}", *flags],
                pass_fds=[listener.fileno()],
                env=environment_for(service, directory),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait(self) -> int:
        return self.process.wait(PATIENCE)

    def stop(self):
        terminate(self.process)
        assert not SANITIZER_REPORT.search(self.log()), self.log()
