"""A private nfs-ganesha, and the sources that tests serve."""

import os
import signal
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from .programs import SCRIPTS, halt, terminate
from .smb_server import SmbServer

SOURCE_KINDS = ("nfs4.2", "nfs4.1", "nfs3", "local")

# Runs in a guest.
START_KERNEL_NFSD = """
modprobe nfsd
mkdir /tmp/export /run/rpcbind
mount -t tmpfs none /tmp/export
mount -t tmpfs none /var/lib/nfs
mkdir /var/lib/nfs/v4recovery
touch /var/lib/nfs/{etab,rmtab}
mount -t nfsd none /proc/fs/nfsd
rpcbind
exportfs -i -o rw,sync,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/tmp/export
rpc.mountd --port 2050
rpc.nfsd --host 127.0.0.1 4
echo Y >/proc/fs/nfsd/v4_end_grace
"""


class NfsServer:
    """Exports `directory` as /export. `options` are those of scripts/nfs-server."""

    def __init__(self, directory: Path, state: Path, *options: str):
        self.directory = directory
        self.state = state
        self.options = options
        # The server answers before start() returns, so a proxy's thread may already restart it.
        self.changing = threading.RLock()
        self.start()

    def start(self):
        """Returns once the server answers; after kill(), on the same ports and client records."""
        with self.changing:
            self._start()

    def _start(self):
        self.script = subprocess.Popen(
            [SCRIPTS / "nfs-server", "--state", self.state, *self.options, self.directory],
            stdout=subprocess.PIPE,
            text=True,
        )
        with self.script.stdout as output:
            variables = dict(word.split("=", 1) for word in output.readline().split())
        assert variables, "the NFS server did not start"
        self.pid = int(variables["NFS_PID"])
        self.port = int(variables["NFS_PORT"])
        self.mount_port = int(variables["NFS_MOUNT_PORT"])

    def kill(self):
        """Ends the server as a crash would."""
        with self.changing:
            terminate(self.script)

    def restart(self):
        with self.changing:
            self.kill()
            self.start()

    def freeze(self):
        """Leaves connections open and unanswered until thaw()."""
        halt(self.pid)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def url(self, version: str | None = None, path: str = "/export", port: int | None = None):
        """`port` is for reaching the server through a proxy."""
        query = [f"version={version}"] if version else []
        if version in (None, "3"):
            query.append(f"mountport={self.mount_port}")
        return f"nfs://127.0.0.1:{port or self.port}{path}?{'&'.join(query)}"


@dataclass
class Source:
    kind: str  # one of SOURCE_KINDS, or "smb"
    url: str  # what --shared-dir takes
    directory: Path  # the same files, on the server's side
    server: NfsServer | SmbServer | None
    login: tuple[str, ...] = ()  # options that go with the URL
