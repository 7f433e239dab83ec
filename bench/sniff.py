"""Captures packets in a benchmark's own network namespace."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import Word, die


@contextmanager
def sniffing(interface: str, path: Path) -> Iterator[None]:
    if not shutil.which("tcpdump"):
        die("tcpdump is missing; run: scripts/install-deps long")
    command: list[Word] = ["tcpdump", "-Z", "root", "-i", interface, "-B", "262144", "-w", path]
    with subprocess.Popen([*command, "tcp"], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        if "listening" not in (line := process.stderr.readline()):
            die(line)
        try:
            yield
            time.sleep(1.1)  # it takes packets from the kernel once a second
        finally:
            process.terminate()
