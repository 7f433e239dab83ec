"""A guest that stays up and runs one shell script after another."""

import json
import select
import socket
import subprocess
from pathlib import Path

from .programs import PATIENCE, PVNFS, expect_status, terminate

KERNELS = ("6.1", "6.12")

# Runs in the guest. Each script arrives ended by a NUL; each answer is a line with the status and
# two lengths, then the output. Fresh files keep a job left in the background out of later answers.
AGENT = r"""
echo ready
while IFS= read -r -d '' script; do
    (set -e -o pipefail; eval "$script") </dev/null >/run/out 2>/run/err
    status=$?
    cp /run/out /run/err /run/answer/
    echo $status $(stat -c %s /run/answer/out /run/answer/err)
    cat /run/answer/out /run/answer/err
    rm /run/out /run/err
done
"""


class Guest:
    """Mounts the daemons' sockets at /mnt, /mnt2 and so on. `options` are those of `pvnfs run`."""

    def __init__(self, directory: Path, sockets: list[Path], *options: str):
        self.qmp_path = directory / "qmp.sock"
        command = [PVNFS, "run", *options]
        for path in sockets:
            command += ["--attach", path]
        for word in ("-qmp", f"unix:{self.qmp_path},server=on,wait=off"):
            command += ["--qemu-arg", word]
        command += ["--", "bash", "-c", "mkdir /run/answer; cd /" + AGENT]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )

    def wait_until_ready(self):
        # The first boot on a machine also fetches the kernel.
        assert self._read_line(3 * PATIENCE) == b"ready\n"

    def run(self, script: str, status=0, timeout=PATIENCE) -> subprocess.CompletedProcess:
        """Runs bash with -e and pipefail, as root, in /. Asserts the status unless it is None."""
        self.process.stdin.write(script.encode(errors="surrogateescape") + b"\0")
        returncode, *sizes = map(int, self._read_line(timeout).split())
        out, err = (self._read(size, timeout).decode(errors="surrogateescape") for size in sizes)
        return expect_status(subprocess.CompletedProcess(script, returncode, out, err), status)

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

    def _read(self, size: int, timeout: float) -> bytes:
        data = b""
        while len(data) < size:
            assert select.select([self.process.stdout], [], [], timeout)[0], "the guest hangs"
            more = self.process.stdout.read(size - len(data))
            assert more, "the guest ended"
            data += more
        return data

    def _read_line(self, timeout: float) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            line += self._read(1, timeout)
        return line
