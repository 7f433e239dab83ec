"""Makes a crash lose unstable writes, as a power cut does.

Killing nfs-ganesha loses nothing, because its writes are already in the kernel. So this notes what
each write is about to replace, until a COMMIT covers it, and puts that back after the kill.
"""

import ctypes
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .nfs_wire import Call, Write

AT_EMPTY_PATH = 0x1000
libc = ctypes.CDLL(None, use_errno=True)


def kernel_handle(descriptor: int) -> bytes:
    """Ganesha's handles contain it."""
    handle = ctypes.create_string_buffer((128).to_bytes(4, "little"), 8 + 128)
    mount = ctypes.byref(ctypes.c_int())
    assert libc.name_to_handle_at(descriptor, b"", handle, mount, AT_EMPTY_PATH) == 0
    return handle.raw[8 : 8 + int.from_bytes(handle.raw[:4], "little")]


def files_below(directory: Path) -> list[Path]:
    """Changes no access time, by which a client knows a directory that it has made."""
    found = []
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(directory, os.O_DIRECTORY | os.O_NOATIME)
        stack.callback(os.close, descriptor)
        for entry in list(os.scandir(descriptor)):
            path = directory / entry.name
            found += files_below(path) if entry.is_dir(follow_symlinks=False) else [path]
    return found


@dataclass(eq=False)
class Undo:
    write: Write
    old_data: bytearray
    old_size: int
    answered: bool = False

    def spare(self, newer: Write):
        start = max(self.write.offset, newer.offset)
        end = min(self.write.offset + len(self.old_data), newer.offset + len(newer.data))
        if start < end:
            part = newer.data[start - newer.offset : end - newer.offset]
            self.old_data[start - self.write.offset : end - self.write.offset] = part


class VolatileFile:
    def __init__(self, descriptor: int):
        self.descriptor = descriptor
        self.undos: list[Undo] = []

    def add(self, write: Write) -> Undo:
        size = len(write.data)
        old = os.pread(self.descriptor, size, write.offset).ljust(size, b"\0")
        self.undos.append(Undo(write, bytearray(old), os.fstat(self.descriptor).st_size))
        return self.undos[-1]

    def make_stable(self, undo: Undo):
        if undo not in self.undos:
            return
        for older in self.undos[: self.undos.index(undo)]:
            older.spare(undo.write)
        self.undos.remove(undo)
        for other in self.undos:
            other.old_size = max(other.old_size, undo.write.offset + len(undo.write.data))

    def forget(self):
        for undo in reversed(self.undos):
            os.pwrite(self.descriptor, undo.old_data, undo.write.offset)
        os.ftruncate(self.descriptor, min(undo.old_size for undo in self.undos))


class Amnesia:
    def __init__(self, directory: Path):
        self.directory = directory
        self.files: dict[bytes, VolatileFile] = {}

    def _find(self, handle: bytes) -> VolatileFile | None:
        for path in files_below(self.directory) if handle not in self.files else ():
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NOATIME)
                if kernel_handle(descriptor) in handle:
                    return self.files.setdefault(handle, VolatileFile(descriptor))
                os.close(descriptor)
        return self.files.get(handle)

    def sending(self, call: Call):
        """Returns a function to call with the status of the reply."""
        file = self._find(call.handle) if call.write else self.files.get(call.handle)
        if not file or call.name not in ("WRITE", "COMMIT"):
            return lambda status: None
        own = file.add(call.write) if call.write else None
        covered = [undo for undo in file.undos if undo.answered]

        def answered(status: int):
            if own:
                own.answered = True
            if not status and (not own or own.write.stable):
                for undo in [own] if own else covered:
                    file.make_stable(undo)
            elif status and own in file.undos:
                file.undos.remove(own)
            if not file.undos and self.files.get(call.handle) is file:
                os.close(self.files.pop(call.handle).descriptor)

        return answered

    def end(self, forget: bool) -> int:
        """Once the server is dead. Returns how many acknowledged writes were lost."""
        lost = 0
        for file in self.files.values():
            if forget:
                lost += sum(undo.answered for undo in file.undos)
                file.forget()
            os.close(file.descriptor)
        self.files.clear()
        return lost
