"""The files that the paths work on. They are made once, and not through any measured path."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from .catalog import MACHINES, Kind, Route
from .processes import Failure, need, run

MIB = 1 << 20
DATA, BOOT = "data", "boot"
BOOT_FILES, BOOT_BYTES = 120, 8 * MIB  # for each machine; the bytes are a ceiling
SPARE = 128 * MIB  # for small files and ext4's own


def image_name(route: Route) -> str:
    return f"disk.{route.variant}"


def write_data(path: Path, size: int) -> None:
    """No two blocks are alike, which would flatter a cache that stores them once."""
    chance = random.Random(1)
    with path.open("wb") as file:
        for number in range(size // MIB):
            if number % 4096 == 0:
                noise = memoryview(chance.randbytes(MIB + 4096))
            file.write(noise[number % 4096 :][:MIB])


def write_boot_tree(top: Path) -> None:
    """Files of 512 B to 256 KiB, with as many in each power of two."""
    chance = random.Random(2)
    for number in range(BOOT_FILES):
        content = chance.randbytes(int(2 ** chance.uniform(9, 18)))
        for machine in range(MACHINES):
            path = top / str(machine) / str(number // 12) / str(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


@dataclass
class Layout:
    size: int
    routes: list[Route]
    boots: bool

    @property
    def tree_size(self) -> int:
        return self.size + self.boots * MACHINES * BOOT_BYTES

    @property
    def image_size(self) -> int:
        return self.tree_size + self.tree_size // (50 * MIB) * MIB + SPARE

    @property
    def disks(self) -> list[Route]:
        return [route for route in self.routes if route.kind is Kind.DISK]

    @property
    def copies(self) -> list[Route]:
        return [route for route in self.routes if route.cached]

    @property
    def bytes(self) -> int:
        images = 2 if any(disk.variant != "raw" for disk in self.disks) else len(self.disks)
        return (1 + len(self.copies)) * self.tree_size + images * self.image_size + SPARE

    def make(self, top: Path) -> dict[str, Failure]:
        """Returns the paths whose files could not be made."""
        files = top / "files"
        files.mkdir()
        write_data(files / DATA, self.size)
        if self.boots:
            write_boot_tree(files / BOOT)
        for route in self.copies:
            shutil.copytree(files, top / route.folder)
        failures = {}
        for disk in self.disks:
            try:
                self.make_image(disk, files, top)
            except Failure as failure:
                failures[disk.name] = failure
        return failures

    def make_image(self, disk: Route, files: Path, top: Path) -> None:
        """All of ext4 is initialised now, or the guest would do that during the runs."""
        need("mke2fs", "e2fsprogs")
        need("qemu-img", "qemu-utils")
        raw = top / "disk.raw"
        if not raw.exists():
            ext4 = "-q -t ext4 -b 4096 -m 0 -N 20000 -E lazy_itable_init=0,lazy_journal_init=0"
            size = f"{self.image_size // MIB}M"
            run("mke2fs", ["mke2fs", *ext4.split(), "-d", files, raw, size], patience=None)
        if disk.variant != "raw":
            convert = ["qemu-img", "convert", "-S", "0", "-f", "raw", "-O", disk.variant]
            run("qemu-img", [*convert, raw, top / image_name(disk)], patience=None)
