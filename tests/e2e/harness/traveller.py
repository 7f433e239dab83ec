"""A guest that QEMU migrates, and a clone for it to use."""

import functools
import os
from pathlib import Path

from .daemon import Daemon
from .guest import Guest
from .lab import Lab
from .programs import SCRIPTS, listening, pvnfs, run, wait_until


@functools.cache
def with_new_qemu() -> dict[str, str]:
    folder = run(SCRIPTS / "get-qemu", timeout=900).stdout.strip()
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


def make_clone(server) -> str:
    for name in "origin", "clone":
        (server.directory / name).mkdir()
    (server.directory / "origin/load").write_bytes(os.urandom(2 << 20))
    origin, clone = (server.url(path=f"/export/{name}") for name in ("origin", "clone"))
    pvnfs("snapshot", "create", origin, "gold")
    pvnfs("clone", "create", origin, "gold", clone)
    return clone


class Traveller:
    """Has one share, at /mnt. `guest` is where it runs just now."""

    def __init__(self, lab: Lab, daemon: Daemon, kernel="6.12", memory="384M"):
        self.lab, self.kernel, self.memory = lab, kernel, memory
        self.guest = self._start(daemon)
        self.guest.wait_until_ready()

    def _start(self, daemon: Daemon, *qemu_words: str) -> Guest:
        options = ["--kernel", self.kernel, "--memory", self.memory]
        for word in qemu_words:
            options += ["--qemu-arg", word]
        guest = Guest(self.lab.directory(), [daemon.socket], *options, env=with_new_qemu())
        self.lab.callback(guest.stop)
        return guest

    def run(self, script: str, **options) -> str:
        return self.guest.run(script, **options).stdout

    def _send(self, uri: str) -> dict:
        def outcome():
            report = self.guest.qmp("query-migrate")
            return report["status"] in ("completed", "failed") and report

        self.guest.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 33})
        # Without it the source says "completed" before the destination has had its say.
        answered = {"capability": "return-path", "state": uri.startswith("unix:")}
        self.guest.qmp("migrate-set-capabilities", capabilities=[answered])
        self.guest.qmp("migrate", uri=uri)
        return wait_until(outcome, "the migration to end")

    def _go_on_in(self, guest: Guest):
        wait_until(lambda: listening(guest.qmp_path), "QEMU")
        wait_until(lambda: guest.qmp("query-status")["running"], "the guest to run")
        self.guest.stop()
        self.guest = guest

    def migrate(self, to: Daemon) -> dict:
        """Returns what query-migrate says. After a failure the guest stays where it is."""
        path = self.lab.directory() / "incoming"
        there = self._start(to, "-incoming", f"unix:{path}")
        wait_until(lambda: listening(path) or there.process.poll() is not None, "the destination")
        report = self._send(f"unix:{path}")
        if report["status"] == "completed":
            self._go_on_in(there)
        else:
            there.stop()
        return report

    def save(self) -> Path:
        path = self.lab.directory() / "saved"
        assert self._send(f"file:{path}")["status"] == "completed"
        self.guest.stop()
        return path

    def restore(self, path: Path, on: Daemon):
        self._go_on_in(self._start(on, "-incoming", f"file:{path}"))
