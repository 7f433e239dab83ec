"""A guest that stays up and runs one shell script after another."""

import json
import select
import socket
import subprocess
from pathlib import Path

from .programs import PATIENCE, PVNFS, expect_status, terminate

KERNELS = ("6.1", "6.12")

# Runs in the guest. A NUL ends each script, and each of an answer's three parts. Fresh files keep
# a job left in the background out of later answers. Only built-ins: emulation makes exec slow.
AGENT = r"""
cd /
printf 'ready\0'
while IFS= read -r -d '' script; do
    output=/run/answer$((++count))
    (set -e -o pipefail; eval "$script") </dev/null >$output.1 2>$output.2
    printf '%s\0' $?
    for stream in 1 2; do
        mapfile -d '' pieces <$output.$stream
        printf %s "${pieces[@]}"
        printf '\0'
    done
done
"""


class Guest:
    """Mounts the daemons' sockets at /mnt, /mnt2 and so on. `options` are those of `pvnfs run`."""

    def __init__(self, directory: Path, sockets: list[Path], *options: str, env=None):
        self.qmp_path = directory / "qmp.sock"
        self.unread = b""
        command = [PVNFS, "run", *options]
        for path in sockets:
            command += ["--attach", path]
        for word in ("-qmp", f"unix:{self.qmp_path},server=on,wait=off"):
            command += ["--qemu-arg", word]
        command += ["--", "bash", "-c", AGENT]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=env
        )

    def wait_until_ready(self):
        # The first boot on a machine also fetches the kernel.
        assert self._read_part(3 * PATIENCE) == "ready"

    def run(self, script: str, status=0, timeout=PATIENCE) -> subprocess.CompletedProcess:
        """Runs bash with -e and pipefail, as root, in /. Asserts the status unless it is None.

        The output comes back as text, without any NUL bytes.
        """
        self.process.stdin.write(script.encode(errors="surrogateescape") + b"\0")
        code, out, err = (self._read_part(timeout) for _ in range(3))
        return expect_status(subprocess.CompletedProcess(script, int(code), out, err), status)

    def qmp(self, command: str, **arguments):
        """Runs a command in QEMU's monitor, such as stop or cont, and returns its result."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(str(self.qmp_path))
            with connection.makefile("rb") as lines:
                replies = (r for r in map(json.loads, lines) if "return" in r or "error" in r)
                connection.sendall(b'{"execute": "qmp_capabilities"}')
                next(replies)
                connection.sendall(
                    json.dumps({"execute": command, "arguments": arguments}).encode()
                )
                reply = next(replies)
        assert "return" in reply, reply
        return reply["return"]

    def reset(self):
        """Presses the reset button and waits for the guest to come back."""
        self.qmp("set-action", reboot="reset")
        self.qmp("system_reset")
        self.wait_until_ready()
        self.qmp("set-action", reboot="shutdown")

    def stop(self):
        """Pulls the plug."""
        terminate(self.process)
        self.process.stdin.close()
        self.process.stdout.close()

    def _read_part(self, timeout: float) -> str:
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], timeout)[0], "the guest hangs"
            more = self.process.stdout.read(1 << 16)
            assert more, "the guest ended"
            self.unread += more
        part, _, self.unread = self.unread.partition(b"\0")
        return part.decode(errors="surrogateescape")
