"""A seeded load that checks every answer against a model, and faults to run it under.

Each lane is a generator that yields one request at a time and is sent the result. It has its own
user, its own directory, and its own stripe of one file that all the lanes write.
"""

import itertools
import os
import random
import stat
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .fuse import ROOT, File
from .nfs_wire import DELAY
from .proxy import MOMENTS, FaultProxy
from .virtiofs import VirtioFs

LANES = 6
STRIPE = 1 << 19
FILES_PER_LANE = 5
CHANGES_TO_NAMES = ("CREATE", "OPEN", "MKDIR", "SYMLINK", "LINK", "REMOVE", "RMDIR", "RENAME")


class Content:
    def __init__(self, file: File, base: int = 0, data: bytes = b""):
        self.file, self.base, self.data = file, base, bytearray(data)

    def resize(self, size: int):
        self.data[size:] = bytes(max(0, size - len(self.data)))


class Lane:
    def __init__(self, fs: VirtioFs, number: int, seed: int, shared: int):
        fs = fs.as_user(2000 + number, 2000)
        self.name = f"lane{number}"
        self.random = random.Random(f"{seed}/{number}")
        self.directory = fs.mkdir(ROOT, self.name).node
        self.stripe = Content(fs.open(shared), number * STRIPE, bytes(STRIPE))
        self.files: dict[str, Content] = {}
        self.others: dict[str, str | None] = {}  # a symlink's target, or None for a directory
        self.fs = fs.start
        self.steps = 0
        self.stopping = False

    def run(self):
        weights = {self.write: 40, self.read: 25, self.size: 6, self.fsync: 2, self.truncate: 2}
        weights |= {self.create: 3, self.remove: 2, self.rename: 3, self.link: 1, self.other: 3}
        weights |= {self.reopen: 1}
        while not self.stopping:
            (step,) = self.random.choices(list(weights), list(weights.values()))
            yield from (step if self.files else self.create)()
            self.steps += 1
        for content in self.stripe, *self.files.values():
            yield from self.close(content)

    def any_name(self) -> str:
        return self.random.choice(sorted(self.files))

    def any_content(self) -> Content:
        return self.random.choice([self.stripe, self.files[self.any_name()]])

    def any_range(self, content: Content) -> tuple[int, int]:
        size = self.random.randint(1, self.random.choice([100, 9000, 9000, 9000, 200_000]))
        return self.random.randint(0, min(len(content.data) + 5000, STRIPE - size)), size

    def write(self):
        content = self.any_content()
        offset, size = self.any_range(content)
        data = self.random.randbytes(size)
        assert (yield self.fs.write(content.file, data, content.base + offset)) == size
        content.resize(max(len(content.data), offset))
        content.data[offset : offset + size] = data

    def read(self):
        content = self.any_content()
        offset, size = self.any_range(content)
        data = yield self.fs.read(content.file, size, content.base + offset)
        right = data == content.data[offset : offset + size]
        assert right, f"{self.name} read wrong data: {size} bytes at {offset} gave {len(data)}"

    def size(self):
        name = self.any_name()
        content = self.files[name]
        assert (yield self.fs.getattr(content.file.node)).size == len(content.data)
        assert (yield self.fs.lookup(self.directory, name)).attr.size == len(content.data)

    def fsync(self):
        yield self.fs.fsync(self.any_content().file)

    def truncate(self):
        content = self.files[self.any_name()]
        size = self.random.randint(0, min(len(content.data) + 5000, STRIPE))
        attr = yield self.fs.setattr(content.file.node, handle=content.file.handle, size=size)
        assert attr.size == size
        content.resize(size)

    def close(self, content: Content):
        yield self.fs.flush(content.file)
        yield self.fs.release(content.file)

    def reopen(self):
        content = self.files[self.any_name()]
        yield from self.close(content)
        content.file = yield self.fs.open(content.file.node)

    def any_file_name(self) -> str:
        return f"file{self.random.randrange(FILES_PER_LANE)}"

    def create(self):
        name = self.any_file_name()
        if name not in self.files:
            flags = os.O_RDWR | os.O_EXCL
            self.files[name] = Content((yield self.fs.create(self.directory, name, 0o640, flags)))

    def remove(self):
        name = self.any_name()
        yield from self.close(self.files.pop(name))
        yield self.fs.unlink(self.directory, name)

    def rename(self):
        old, new = self.any_name(), self.any_file_name()
        if new != old:
            if new in self.files:
                yield from self.close(self.files[new])
            yield self.fs.rename(self.directory, old, self.directory, new)
            self.files[new] = self.files.pop(old)

    def link(self):
        name = self.any_name()
        content = self.files[name]
        attr = (yield self.fs.link(content.file.node, self.directory, "link")).attr
        assert (attr.nlink, attr.size) == (2, len(content.data))
        yield from self.close(content)
        yield self.fs.unlink(self.directory, "link")
        assert (yield self.fs.lookup(self.directory, name)).node == content.file.node
        content.file = yield self.fs.open(content.file.node)

    def other(self):
        name = f"other{self.random.randrange(3)}"
        if name in self.others:
            yield (self.fs.unlink if self.others.pop(name) else self.fs.rmdir)(self.directory, name)
        elif self.random.random() < 0.5:
            self.others[name] = None
            yield self.fs.mkdir(self.directory, name)
        else:
            self.others[name] = f"target{self.steps}"
            yield self.fs.symlink(self.directory, name, self.others[name])

    def compare(self, top: Path, on_smb: bool):
        directory = top / self.name
        assert sorted(os.listdir(directory)) == sorted([*self.files, *self.others])
        for name, content in self.files.items():
            right = (directory / name).read_bytes() == content.data
            assert right, f"the server has wrong data in {self.name}/{name}"
            assert on_smb or stat.S_IMODE((directory / name).stat().st_mode) == 0o640
        for name, target in self.others.items():
            if not target:
                assert (directory / name).is_dir()
            elif on_smb:
                assert (directory / name).read_text().splitlines()[3] == target
            else:
                assert os.readlink(directory / name) == target
        right = (top / "shared").read_bytes()[self.stripe.base :][:STRIPE] == self.stripe.data
        assert right, f"the server has wrong data in the stripe of {self.name}"


class VerifyingLoad:
    """Needs `--cache never`, with which no open is asked to try again."""

    @staticmethod
    def prepare(directory: Path):
        directory.chmod(0o777)
        (directory / "shared").write_bytes(bytes(LANES * STRIPE))
        (directory / "shared").chmod(0o666)

    def __init__(self, fs: VirtioFs, directory: Path | None, seed: int):
        """Without a directory, the share has been prepared, and compare() needs one set."""
        if directory:
            self.prepare(directory)
        self.fs, self.directory = fs, directory
        shared = fs.lookup(ROOT, "shared").node
        self.lanes = [Lane(fs, number, seed, shared) for number in range(LANES)]
        self.requests = 0

    def run_until(self, done):
        """Raises at the first error or wrong byte. Ends with every file closed."""
        running = {steps: next(steps) for steps in (lane.run() for lane in self.lanes)}
        while running:
            for lane in self.lanes:
                lane.stopping = lane.stopping or done()
            ready = [steps for steps, pending in running.items() if pending.finished]
            for steps in ready or [next(iter(running))]:
                self.requests += 1
                try:
                    running[steps] = steps.send(running.pop(steps).result())
                except StopIteration:
                    continue

    def run_under(self, faults: "Faults", count: int):
        with ThreadPoolExecutor() as pool:
            striking = pool.submit(faults.run, count)
            try:
                self.run_until(striking.done)
            finally:
                faults.stopping = True
            striking.result()

    def compare(self, on_smb=False):
        for lane in self.lanes:
            lane.compare(self.directory, on_smb)


class Faults:
    """Strikes after a random number of calls, sometimes while the client is still recovering."""

    def __init__(self, proxy: FaultProxy, seed: int):
        self.proxy = proxy
        self.random = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.stopping = False

    def run(self, count: int):
        """Makes `count` kills and cuts, and more if no kill has yet lost a write."""
        for number in itertools.count():
            if number >= count and (self.proxy.forgotten_writes or number >= count + 100):
                return
            self.let_pass(self.random.choice([2, 10, 300, 300, 300]))
            if self.stopping:
                return
            self.random.choice([self.put_off, self.black_hole, lambda: None])()
            kinds = [self.crash, self.cut_a_change, self.cut, self.crash, self.cut_any_call]
            kind = kinds[number % len(kinds)]
            kind()
            self.counts[kind.__name__] += 1

    def wait_for(self, condition):
        while not condition() and not self.stopping:
            time.sleep(0.002)

    def let_pass(self, calls: int):
        goal = self.proxy.call_count + self.random.randint(1, calls)
        self.wait_for(lambda: self.proxy.call_count >= goal)

    def put_off(self):
        self.proxy.refuse(DELAY, times=self.random.randint(1, 6))

    def black_hole(self):
        with self.proxy.black_hole():
            time.sleep(0.02)

    def crash(self):
        self.proxy.crash()

    def cut(self):
        self.proxy.cut()

    def cut_a_change(self):
        self.wait_for(self.proxy.cut_at(*CHANGES_TO_NAMES).sprung.is_set)

    def cut_any_call(self):
        self.wait_for(self.proxy.cut_at(moment=self.random.choice(MOMENTS)).sprung.is_set)
