"""The numbers and structures of linux/fuse.h."""

import struct
from collections import namedtuple
from enum import IntEnum

ROOT = 1
HEADER_IN = struct.Struct("<IIQQIIII")  # len, opcode, unique, node, uid, gid, pid, extensions
HEADER_OUT = struct.Struct("<IiQ")  # len, error, unique
END_OF_FILE = 2**63 - 1  # of a lock
PUNCH_HOLE = 3  # with KEEP_SIZE

Op = IntEnum(
    "Op",
    """LOOKUP FORGET GETATTR SETATTR READLINK SYMLINK UNUSED_7 MKNOD MKDIR UNLINK RMDIR RENAME LINK
    OPEN READ WRITE STATFS RELEASE UNUSED_19 FSYNC SETXATTR GETXATTR LISTXATTR REMOVEXATTR FLUSH
    INIT OPENDIR READDIR RELEASEDIR FSYNCDIR GETLK SETLK SETLKW ACCESS CREATE INTERRUPT BMAP DESTROY
    IOCTL POLL NOTIFY_REPLY BATCH_FORGET FALLOCATE READDIRPLUS RENAME2 LSEEK COPY_FILE_RANGE
    SETUPMAPPING REMOVEMAPPING SYNCFS TMPFILE STATX""",
)

# What a Linux 6.1 guest offers, less DAX and the flags that change the layout of requests.
INIT_FLAGS = 0x1BFFFFFB
INIT_POSIX_LOCKS, INIT_FLOCK_LOCKS = 1 << 1, 1 << 10

Init = namedtuple(
    "Init", "major minor readahead flags max_background congestion max_write time_gran max_pages"
)
Attr = namedtuple(
    "Attr",
    "ino size blocks atime mtime ctime atime_ns mtime_ns ctime_ns mode nlink uid gid rdev blksize",
)
Entry = namedtuple("Entry", "node generation valid attr")
File = namedtuple("File", "node handle flags", defaults=[0])
Dirent = namedtuple("Dirent", "name ino offset type entry")
Space = namedtuple("Space", "blocks free available files free_files block_size name_max unit")
Lock = namedtuple("Lock", "start end type pid")

ENTRY_SIZE, ATTR_OUT_SIZE, OPEN_SIZE = 128, 104, 16


def decode_attr(data: bytes, at: int = 16) -> Attr:
    return Attr(*struct.unpack_from("<3Q3q9I", data, at))


def decode_entry(data: bytes, at: int = 0) -> Entry:
    return Entry(*struct.unpack_from("<3Q", data, at), decode_attr(data, at + 40))


def decode_created(data: bytes) -> File:
    return File(decode_entry(data).node, *struct.unpack_from("<QI", data, ENTRY_SIZE))


def decode_dirents(data: bytes, plus: bool) -> list[Dirent]:
    dirents, at = [], 0
    while at < len(data):
        entry = decode_entry(data, at) if plus else None
        at += ENTRY_SIZE * plus
        ino, offset, length, kind = struct.unpack_from("<QQII", data, at)
        name = data[at + 24 : at + 24 + length].decode(errors="surrogateescape")
        dirents.append(Dirent(name, ino, offset, kind, entry))
        at += (24 + length + 7) & ~7
    return dirents


def encode_setattr(handle=None, mode=None, uid=None, gid=None, size=None, atime=None, mtime=None):
    """Times are in nanoseconds."""
    given = (mode, uid, gid, size, atime, mtime, handle)
    valid = sum(1 << bit for bit, value in enumerate(given) if value is not None)
    mode, uid, gid, size, atime, mtime, handle = (value or 0 for value in given)
    seconds, nanoseconds = zip(divmod(atime, 10**9), divmod(mtime, 10**9), strict=True)
    return struct.pack(
        "<I4xQQ8x2q8x2I4xI4xII4x", valid, handle, size, *seconds, *nanoseconds, mode, uid, gid
    )
