"""A guest's FUSE client at native speed.

fs = lab.virtiofs(daemon)                    # mounted
file = fs.create(ROOT, "a")                  # each call waits, and raises OSError
pending = fs.start.write(file, b"x", 0)      # the same calls without waiting
pending.finished, pending.error(), pending.result()
fs.as_user(1000, 1000).lookup(ROOT, "a")
fs.request(Op.GETATTR, ROOT, bytes(16), reply=104)   # any request; fs.driver takes any chain
"""

import copy
import errno
import itertools
import os
import stat
import struct
from struct import pack

from . import fuse
from .driver import PAGE, Driver
from .fuse import ATTR_OUT_SIZE, ENTRY_SIZE, HEADER_IN, HEADER_OUT, OPEN_SIZE, ROOT, File, Op


def cstring(name) -> bytes:
    return os.fsencode(name) + b"\0"


def nothing(_):
    return None


def unpacker(layout: str, make=lambda value: value):
    return lambda data: make(*struct.unpack_from(layout, data))


def pages(address: int, size: int) -> list[tuple[int, int]]:
    return [(address + at, min(PAGE, size - at)) for at in range(0, size, PAGE)]


class Pending:
    """A request in flight. `reply` is the room after the reply's header, or None for no reply."""

    def __init__(self, driver: Driver, queue: int, message: bytes, reply: int | None, decode):
        self.driver, self.decode = driver, decode
        self.unique = message[8:16]
        self.message = (driver.store(message), len(message))
        self.room = None
        if reply is not None:
            self.room = (driver.allocate(HEADER_OUT.size + reply), HEADER_OUT.size + reply)
        self.chain = driver.offer(queue, pages(*self.message), pages(*self.room or (0, 0)))
        self._outcome = None

    @property
    def finished(self) -> bool:
        return self.chain.finished

    def outcome(self) -> tuple[int, bytes]:
        """Waits, and returns the errno and the reply's body."""
        if self._outcome is None:
            written = self.chain.wait()
            self._outcome = self._take_reply(written) if self.room else (0, b"")
            self.driver.free(*self.message)
        return self._outcome

    def _take_reply(self, written: int):
        address, room = self.room
        assert HEADER_OUT.size <= written <= room, f"the device wrote {written} bytes of {room}"
        reply = self.driver.peek(address, written)
        self.driver.free(address, room)
        length, error, _ = HEADER_OUT.unpack_from(reply)
        assert (length, reply[8:16]) == (written, self.unique)
        assert -512 < error <= 0 and (not error or length == HEADER_OUT.size)
        return -error, reply[HEADER_OUT.size :]

    def error(self) -> int:
        return self.outcome()[0]

    def result(self):
        error, body = self.outcome()
        if error:
            raise OSError(error, os.strerror(error))
        return self.decode(body)


def fails(pending: Pending) -> int:
    """Waits, and returns the errno that result() raises."""
    try:
        result = pending.result()
    except OSError as error:
        if pending.finished:
            return error.errno
        raise
    raise AssertionError(f"the request succeeded, with {result!r:.200}")


class VirtioFs:
    """Files and open directories are fuse.File; everything else is named by its node id."""

    def __init__(self, socket, queues=1, init=True, **driver_options):
        self.driver = Driver(socket, queues=1 + queues, **driver_options)
        self.uid = self.gid = 0
        self.queue = 1
        self.waits = True
        self._uniques = itertools.count(2, 2)
        self.negotiated = self.init() if init else None

    def close(self):
        """Hangs up, as a killed QEMU does."""
        self.driver.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _view(self, **changes) -> "VirtioFs":
        view = copy.copy(self)
        vars(view).update(changes)
        return view

    @property
    def start(self) -> "VirtioFs":
        return self._view(waits=False)

    def as_user(self, uid: int, gid: int) -> "VirtioFs":
        return self._view(uid=uid, gid=gid)

    def on_queue(self, queue: int) -> "VirtioFs":
        return self._view(queue=queue)

    def message(self, opcode: int, node: int, body: bytes = b"", length: int | None = None):
        length = HEADER_IN.size + len(body) if length is None else length
        unique = next(self._uniques)
        return HEADER_IN.pack(length, opcode, unique, node, self.uid, self.gid, 1, 0) + body

    def send(self, message: bytes, reply: int | None = 0, decode=bytes):
        pending = Pending(self.driver, self.queue, message, reply, decode)
        return pending.result() if self.waits else pending

    def request(self, opcode: int, node: int, *parts: bytes, reply: int | None = 0, decode=bytes):
        return self.send(self.message(opcode, node, b"".join(parts)), reply, decode)

    def _act(self, opcode, node, *parts):
        return self.request(opcode, node, *parts, decode=nothing)

    def _entry(self, opcode, node, *parts, decode=fuse.decode_entry):
        return self.request(opcode, node, *parts, reply=ENTRY_SIZE, decode=decode)

    # The session.

    def init(self, flags=fuse.INIT_FLAGS, major=7, minor=37):
        body = pack("<4I48x", major, minor, 128 << 10, flags)
        return self.request(Op.INIT, 0, body, reply=64, decode=unpacker("<4I2H2IH", fuse.Init))

    def destroy(self):
        return self._act(Op.DESTROY, 0)

    def reboot(self):
        self.driver.pause()
        self.driver.clear_rings()
        self.driver.resume()
        self.negotiated = self.init()

    def statfs(self, node=ROOT):
        return self.request(Op.STATFS, node, reply=80, decode=unpacker("<5Q3I", fuse.Space))

    def syncfs(self):
        return self._act(Op.SYNCFS, ROOT, bytes(8))

    # Names and attributes.

    def lookup(self, parent, name):
        def decode(data):
            entry = fuse.decode_entry(data)
            if not entry.node:  # an absence that the guest may cache
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
            return entry

        return self._entry(Op.LOOKUP, parent, cstring(name), decode=decode)

    def forget(self, node, count=1):
        return self.on_queue(0).request(Op.FORGET, node, pack("<Q", count), reply=None)

    def batch_forget(self, counts: dict[int, int]):
        body = pack("<I4x", len(counts)) + b"".join(pack("<QQ", *one) for one in counts.items())
        return self.on_queue(0).request(Op.BATCH_FORGET, 0, body, reply=None)

    def getattr(self, node, handle=None):
        body = pack("<I4xQ", handle is not None, handle or 0)
        return self.request(Op.GETATTR, node, body, reply=ATTR_OUT_SIZE, decode=fuse.decode_attr)

    def setattr(self, node, **changes):
        body = fuse.encode_setattr(**changes)
        return self.request(Op.SETATTR, node, body, reply=ATTR_OUT_SIZE, decode=fuse.decode_attr)

    def mkdir(self, parent, name, mode=0o755):
        return self._entry(Op.MKDIR, parent, pack("<I4x", mode), cstring(name))

    def mknod(self, parent, name, mode, rdev=0):
        return self._entry(Op.MKNOD, parent, pack("<II8x", mode, rdev), cstring(name))

    def symlink(self, parent, name, target):
        return self._entry(Op.SYMLINK, parent, cstring(name), cstring(target))

    def readlink(self, node):
        return self.request(Op.READLINK, node, reply=PAGE - 1, decode=os.fsdecode)

    def link(self, node, parent, name):
        return self._entry(Op.LINK, parent, pack("<Q", node), cstring(name))

    def unlink(self, parent, name):
        return self._act(Op.UNLINK, parent, cstring(name))

    def rmdir(self, parent, name):
        return self._act(Op.RMDIR, parent, cstring(name))

    def rename(self, parent, name, new_parent, new_name, flags=0):
        head = pack("<QI4x", new_parent, flags) if flags else pack("<Q", new_parent)
        opcode = Op.RENAME2 if flags else Op.RENAME
        return self._act(opcode, parent, head, cstring(name), cstring(new_name))

    def getxattr(self, node, name, size=PAGE):
        """With a size of 0, this and listxattr return the length."""
        return self._sized(Op.GETXATTR, node, size, cstring(name))

    def listxattr(self, node, size=PAGE):
        return self._sized(Op.LISTXATTR, node, size)

    def _sized(self, opcode, node, size, name=b""):
        decode = bytes if size else unpacker("<I")
        return self.request(opcode, node, pack("<I4x", size), name, reply=size or 8, decode=decode)

    def setxattr(self, node, name, value, flags=0):
        return self._act(Op.SETXATTR, node, pack("<II", len(value), flags), cstring(name), value)

    def removexattr(self, node, name):
        return self._act(Op.REMOVEXATTR, node, cstring(name))

    # Open files.

    def create(self, parent, name, mode=0o644, flags=os.O_RDWR):
        body = pack("<II8x", flags | os.O_CREAT, stat.S_IFREG | mode) + cstring(name)
        room = ENTRY_SIZE + OPEN_SIZE
        return self.request(Op.CREATE, parent, body, reply=room, decode=fuse.decode_created)

    def open(self, node, flags=os.O_RDWR, opcode=Op.OPEN):
        decode = unpacker("<QI", lambda *opened: File(node, *opened))
        return self.request(opcode, node, pack("<I4x", flags), reply=OPEN_SIZE, decode=decode)

    def read(self, file, size, offset=0, opcode=Op.READ, decode=bytes):
        body = pack("<QQI20x", file.handle, offset, size)
        return self.request(opcode, file.node, body, reply=size, decode=decode)

    def write(self, file, data, offset=0, open_flags=0):
        head = pack("<QQI12xI4x", file.handle, offset, len(data), open_flags)
        return self.request(Op.WRITE, file.node, head, data, reply=8, decode=unpacker("<I"))

    def flush(self, file, owner=0):
        return self._act(Op.FLUSH, file.node, pack("<Q8xQ", file.handle, owner))

    def fsync(self, file, data_only=False, opcode=Op.FSYNC):
        return self._act(opcode, file.node, pack("<QI4x", file.handle, data_only))

    def release(self, file, flock_owner=None, opcode=Op.RELEASE):
        flags = 0 if flock_owner is None else 2
        return self._act(opcode, file.node, pack("<Q4xIQ", file.handle, flags, flock_owner or 0))

    def fallocate(self, file, offset, length, mode=0):
        return self._act(Op.FALLOCATE, file.node, pack("<3QI4x", file.handle, offset, length, mode))

    def lseek(self, file, offset, whence):
        body = pack("<QQI4x", file.handle, offset, whence)
        return self.request(Op.LSEEK, file.node, body, reply=8, decode=unpacker("<Q"))

    def copy_file_range(self, source, offset, target, target_offset, length):
        body = pack(
            "<6Q8x", source.handle, offset, target.node, target.handle, target_offset, length
        )
        return self.request(Op.COPY_FILE_RANGE, source.node, body, reply=8, decode=unpacker("<I"))

    def setlk(self, file, owner, kind, start=0, end=fuse.END_OF_FILE, wait=False, flock=False):
        """`kind` is fcntl.F_RDLCK, F_WRLCK or F_UNLCK."""
        body = pack("<4Q3I4x", file.handle, owner, start, end, kind, 1, flock)
        return self._act(Op.SETLKW if wait else Op.SETLK, file.node, body)

    def getlk(self, file, owner, kind, start=0, end=fuse.END_OF_FILE):
        body = pack("<4Q2I8x", file.handle, owner, start, end, kind, 1)
        return self.request(
            Op.GETLK, file.node, body, reply=24, decode=unpacker("<QQII", fuse.Lock)
        )

    # Open directories.

    def opendir(self, node):
        return self.open(node, os.O_RDONLY | os.O_DIRECTORY, Op.OPENDIR)

    def readdir(self, directory, offset=0, size=PAGE, plus=False):
        opcode = Op.READDIRPLUS if plus else Op.READDIR
        return self.read(directory, size, offset, opcode, lambda d: fuse.decode_dirents(d, plus))

    def fsyncdir(self, directory):
        return self.fsync(directory, opcode=Op.FSYNCDIR)

    def releasedir(self, directory):
        return self.release(directory, opcode=Op.RELEASEDIR)

    # Several requests each, so not for `start`.

    def resolve(self, path) -> int:
        node = ROOT
        for name in filter(None, str(path).split("/")):
            node = self.lookup(node, name).node
        return node

    def open_path(self, path, flags=os.O_RDWR) -> File:
        """Like Linux, looks the path up once more after ESTALE."""
        first = self.start.open(self.resolve(path), flags)
        if first.error() != errno.ESTALE:
            return first.result()
        return self.open(self.resolve(path), flags)

    def close_file(self, file, owner=0):
        try:
            self.flush(file, owner)
        finally:
            self.release(file)

    def listdir(self, node, plus=False, size=PAGE) -> list[fuse.Dirent]:
        directory, dirents = self.opendir(node), []
        while page := self.readdir(directory, dirents[-1].offset if dirents else 0, size, plus):
            dirents += page
        self.releasedir(directory)
        return dirents
