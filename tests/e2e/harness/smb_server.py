"""A private smbd."""

import os
import signal
import subprocess
from pathlib import Path

from .programs import SCRIPTS, halt, run, terminate


class SmbServer:
    """Shares `directory` as "share". `options` are those of scripts/smb-server."""

    def __init__(self, directory: Path, state: Path, *options: str):
        self.directory = directory
        self.state = state
        self.options = options
        self.start()

    def start(self):
        """Returns once the server answers; after kill(), with the same port and password."""
        command = [SCRIPTS / "smb-server", "--state", self.state, *self.options, self.directory]
        self.script = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with self.script.stdout as output:
            found = dict(word.split("=", 1) for word in output.readline().split())
        assert found, "the SMB server did not start"
        self.pid, self.port = int(found["SMB_PID"]), int(found["SMB_PORT"])
        self.credentials = Path(found["PVNFS_CREDENTIALS"])
        self.password = self.credentials.read_text().split("password=")[1].strip()

    def add_user(self, name: str) -> tuple[str, ...]:
        """Lets in one of the machine's users, and returns options as `login`."""
        twice = f"{self.password}\n" * 2
        run("smbpasswd", "-c", self.state / "smb.conf", "-s", "-a", name, input=twice)
        credentials = self.state / f"credentials-{name}"
        credentials.touch(0o600)
        credentials.write_text(f"username={name}\npassword={self.password}\n")
        return ("--credentials", str(credentials))

    def kill(self):
        """Ends the server as a crash would."""
        terminate(self.script)

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        """Leaves connections open and unanswered until thaw()."""
        halt(self.pid)
        for child in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
            halt(int(child))

    def thaw(self):
        os.killpg(self.pid, signal.SIGCONT)

    def url(self, path: str = "/share", port: int | None = None) -> str:
        """`port` is for reaching the server through a proxy."""
        return f"smb://127.0.0.1:{port or self.port}{path}"

    @property
    def login(self) -> tuple[str, ...]:
        """Options for any command that takes a SOURCE."""
        return ("--credentials", str(self.credentials))
