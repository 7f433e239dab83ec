"""One guest with a share of every kind, so that many tests can share a boot."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from .guest import Guest
from .lab import Lab
from .nfs_server import SOURCE_KINDS


@dataclass
class Folder:
    """A new directory in a share."""

    guest: Guest
    mount_point: str
    in_guest: str
    on_server: Path

    def run(self, script: str, **options) -> str:
        """Runs the script there in the guest, and returns what it prints."""
        return self.guest.run(f"cd {self.in_guest}\n{script}", **options).stdout


class Machine:
    def __init__(self, lab: Lab, kernel: str):
        self.sources = [lab.source(kind) for kind in SOURCE_KINDS]
        self.guest = lab.guest(*map(lab.daemon, self.sources), kernel=kernel)

    def folder(self, kind: str) -> Folder:
        index = SOURCE_KINDS.index(kind)
        mount_point = f"/mnt{index + 1}" if index else "/mnt"
        on_server = Path(tempfile.mkdtemp(dir=self.sources[index].directory))
        on_server.chmod(0o777)
        return Folder(self.guest, mount_point, f"{mount_point}/{on_server.name}", on_server)
