"""Runs programs, and sees that none outlives the comparison."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

HELPERS = Path(__file__).resolve().parents[1]
PVNFS = os.environ.get("PVNFS_PROGRAM", "pvnfs")
PVNFSD = os.environ.get("PVNFS_DAEMON", "pvnfsd")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pvnfs"
PATIENCE = 120  # seconds that only a hang should take

Word = str | Path


class Failure(Exception):
    """Its text is for the user."""


class WrongUsage(Failure):
    """The cause lies in what the user typed."""


class Unavailable(Failure):
    """This machine or source lacks something."""


class Stuck(Failure):
    """Something hung, or ended under us."""


def say(text: str) -> None:
    """Has no buffer, so that a signal's handler can use it."""
    with suppress(OSError):  # the terminal may have gone, and there is still cleaning up to do
        os.write(2, f"pvnfs: {text}\n".encode(errors="replace"))


class Interruptions:
    """The first signal raises KeyboardInterrupt, though not in the middle of cleaning up."""

    held = 0
    caught = False
    raised = False

    @classmethod
    def catch(cls) -> None:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, cls.note)

    @classmethod
    def note(cls, *_: object) -> None:
        cls.caught = True
        cls.deliver()

    @classmethod
    def deliver(cls) -> None:
        if cls.caught and not cls.raised and not cls.held:
            cls.raised = True
            say("interrupted; cleaning up")
            raise KeyboardInterrupt

    @classmethod
    def insist(cls) -> None:
        """Python drops an exception that is raised in a destructor."""
        if cls.caught:
            raise KeyboardInterrupt

    @classmethod
    @contextmanager
    def hold(cls) -> Iterator[None]:
        cls.held += 1
        try:
            yield
        finally:
            cls.held -= 1
        cls.deliver()


def need(program: str, package: str) -> None:
    if not shutil.which(program):
        raise Unavailable(f"{program} is missing: install {package}")


class Process:
    """Has a session of its own, so that Ctrl-C reaches only us, and things end in order."""

    def __init__(self, name: str, command: Sequence[Word], grace: float = 30) -> None:
        self.name, self.grace = name, grace
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.unread = b""
        self.child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with Interruptions.hold(), self.log, self.child:
            self.child.terminate()
            try:
                self.child.wait(self.grace)
            except subprocess.TimeoutExpired:
                os.killpg(self.child.pid, signal.SIGKILL)

    def failure(self, output: str = "") -> Failure:
        self.log.seek(0)
        lines = (self.log.read().decode(errors="replace").strip() or output).splitlines()
        return Failure(f"{self.name} failed: {' / '.join(lines[-3:])[-600:] or 'it said nothing'}")

    def write_line(self, line: str) -> None:
        assert self.child.stdin
        try:
            self.child.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            raise self.failure() from None

    def read_line(self, patience: float = PATIENCE) -> str:
        assert self.child.stdout
        while b"\n" not in self.unread:
            if not select.select([self.child.stdout], [], [], patience)[0]:
                raise Stuck(f"{self.name} did not answer within {patience:.0f} s")
            if not (more := self.child.stdout.read(1 << 16)):
                self.child.wait()
                raise self.failure()
            self.unread += more
        line, _, self.unread = self.unread.partition(b"\n")
        return line.decode(errors="replace")

    def finish(self, patience: float | None, given: str = "") -> str:
        try:
            output = self.child.communicate(given.encode(), patience)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise Stuck(f"{self.name} did not finish within {patience:.0f} s") from None
        if self.child.returncode:
            raise self.failure(output)
        return output

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.child.poll() is not None:
                raise self.failure()
            if time.monotonic() > deadline:
                raise Stuck(f"{self.name} did not start within {PATIENCE} s")
            time.sleep(0.01)

    def wait_for_socket(self, socket: Path) -> None:
        """Does not connect: virtiofsd serves only its first connection."""

        def listens() -> bool:
            with suppress(OSError), open(f"/proc/{self.child.pid}/net/unix", "rb") as table:
                return any(bytes(socket) in line and b" 00010000 " in line for line in table)
            return False

        self.wait_until(lambda: socket.exists() and listens())


def run(
    name: str, command: Sequence[Word], patience: float | None = PATIENCE, given: str = ""
) -> str:
    """Returns the command's output."""
    with Process(name, command, grace=1) as process:
        return process.finish(patience, given)


def pvnfs_json(*words: Word, inside: Sequence[Word] = (), patience: float = PATIENCE) -> Any:
    return json.loads(run(f"pvnfs {words[0]}", [*inside, PVNFS, *words, "--json"], patience))
