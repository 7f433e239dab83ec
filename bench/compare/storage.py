"""Temporary directories for large things."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import Interruptions, Unavailable

MEMORY, DISK = Path("/dev/shm"), Path("/var/tmp")
PREFIX = "pvnfs-compare-"


def meminfo(name: str) -> int:
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index(f"{name}:") + 1]) << 10


def size_text(size: float) -> str:
    if size < 1 << 30:
        return f"{size / (1 << 20):.0f} MiB"
    return f"{size / (1 << 30):,.1f}".removesuffix(".0") + " GiB"


def check_room(place: object, needed: int, free: int, advice: str) -> None:
    if needed > free:
        raise Unavailable(
            f"this needs {size_text(needed)} in {place}, which has {size_text(free)} free; {advice}"
        )


@contextmanager
def directory_for(needed: int, place: Path | None, option: str) -> Iterator[Path]:
    """In `place` if there is one. Otherwise in memory, if that leaves half of it."""
    if not place:
        fits = needed < min(meminfo("MemAvailable") // 2, shutil.disk_usage(MEMORY).free)
        place = MEMORY if fits else DISK
    advice = f"give a smaller --size, or another directory as {option}"
    check_room(place, needed, shutil.disk_usage(place).free, advice)
    made = tempfile.TemporaryDirectory(prefix=PREFIX, dir=place)
    try:
        yield Path(made.name)
    finally:
        with Interruptions.hold():
            made.cleanup()


def describe(directory: Path) -> str:
    return "in memory" if directory.parent == MEMORY else f"in {directory.parent}"
