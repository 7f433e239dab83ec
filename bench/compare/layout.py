"""The files that the paths work on. They are made once, and not through any measured path."""

import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .catalog import MACHINES, Kind, Route
from .processes import Failure, Word, need, run

MIB = 1 << 20
DATA, BOOT = "data0", "boot"  # mke2fs numbers its files
BOOT_FILES, BOOT_BYTES = 120, 8 * MIB  # for each machine; the bytes are a ceiling
SPARE = 128 * MIB  # for small files and ext4's own

# All of ext4 is initialised at once, or the guest would do that during the runs.
MKE2FS_OPTIONS = """-t ext4 -T default -b 4096 -I 256 -m 0 -N 20000
    -E nodiscard,lazy_itable_init=0,lazy_journal_init=0"""
MKE2FS_SETTINGS = """[fs_types]
ext4 = {
    features = has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize
    make_hugefiles = true
    num_hugefiles = 1
    hugefiles_name = data
    hugefiles_digits = 1
    hugefiles_size = %dM
    hugefiles_umask = 022
    zero_hugefiles = false
}
"""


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
        return self.tree_size + self.tree_size // (32 * MIB) * MIB + SPARE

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
        if self.boots:
            write_boot_tree(files / BOOT)
        failures = {}
        for disk in self.disks:
            try:
                self.make_image(disk, files, top)
            except Failure as failure:
                failures[disk.name] = failure
        write_data(files / DATA, self.size)
        for route in self.copies:
            shutil.copytree(files, top / route.folder)
        return failures

    def make_ext4(self, image: Path, files: Path) -> None:
        """The data file takes in what the image holds: mke2fs would need minutes to copy one."""
        need("mke2fs", "e2fsprogs")
        write_data(image, self.image_size)
        with tempfile.NamedTemporaryFile("w", buffering=1) as settings:
            settings.write(MKE2FS_SETTINGS % (self.size // MIB))
            command: list[Word] = ["env", f"MKE2FS_CONFIG={settings.name}", "mke2fs", "-qF"]
            run("mke2fs", [*command, *MKE2FS_OPTIONS.split(), "-d", files, image], patience=None)

    def make_image(self, disk: Route, files: Path, top: Path) -> None:
        need("qemu-img", "qemu-utils")
        raw = top / "disk.raw"
        if not raw.exists():
            self.make_ext4(raw, files)
        if disk.variant != "raw":
            convert = ["qemu-img", "convert", "-S", "0", "-f", "raw", "-O", disk.variant]
            run("qemu-img", [*convert, raw, top / image_name(disk)], patience=None)
