"""Another client of the same server, which wants a lock that it must never get."""

import errno
import fcntl
import threading

from .daemon import Daemon
from .virtiofs import VirtioFs


class Rival(threading.Thread):
    """Tries from the start of a `with` block to its end."""

    def __init__(self, daemon: Daemon, path: str):
        super().__init__()
        self.fs = VirtioFs(daemon.socket)
        self.file = self.fs.open_path(path)
        self.answers: set[int] = set()
        self.stopping = threading.Event()

    def try_lock(self) -> int:
        return self.fs.start.setlk(self.file, 99, fcntl.F_WRLCK).error()

    def run(self):
        while not self.stopping.wait(0.005):
            self.answers.add(self.try_lock())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        self.join()
        with self.fs:
            self.answers.add(self.try_lock())
        assert failure or self.answers == {errno.EAGAIN}, f"the rival was told {self.answers}"
