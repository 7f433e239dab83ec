"""guest-driver/driver.h through ctypes: a machine that puts any descriptors on its rings."""

import ctypes
import errno
import functools
import os
import socket
import struct
from collections import defaultdict
from ctypes import POINTER, byref, c_bool, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from .programs import BUILD, PATIENCE

PAGE = 4096
MEMORY_START = 1 << 20  # the guest address of the first byte
NEXT, WRITE, INDIRECT = 1, 2, 4  # descriptor flags
FEATURE_INDIRECT, FEATURE_EVENT_INDEX = 1 << 28, 1 << 29


def _structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Options = _structure(
    patience=c_uint64,
    device_features=c_uint64,
    memory_size=c_size_t,
    regions=c_uint,
    queues=c_uint,
    queue_size=c_uint,
    indirect=c_bool,
    event_index=c_bool,
)
_Request = _structure(done=c_void_p, owner=c_void_p, written=c_uint32, finished=c_bool)
# Of these three, only the leading members.
_Memory = _structure(base=c_void_p, size=c_size_t, used=c_size_t, fd=c_int)
_Driver = _structure(memory=_Memory, features=c_uint64, socket=c_int, queue_count=c_uint)
_Ring = _structure(
    descriptors=c_void_p, avail=c_void_p, used=c_void_p, kicks=c_uint64, interrupts=c_uint64,
    kick_fd=c_int, call_fd=c_int, size=c_uint, free_count=c_uint, in_flight=c_uint,
)  # fmt: skip


@functools.cache
def library():
    loaded = ctypes.CDLL(BUILD / "guest-driver/libpvnfs-driver.so")
    loaded.driver_queue.restype = POINTER(_Ring)
    loaded.driver_memory_take.restype = c_void_p
    return loaded


def check(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def open_with(function, path, handle, **options):
    """Calls driver_open or virtiofs_open."""
    defaults = {"memory_size": 256 << 20, "regions": 2, "queues": 2, "queue_size": 1024}
    defaults |= {"indirect": True, "event_index": True, "patience": PATIENCE * 10**9}
    error = ctypes.create_string_buffer(512)
    result = function(
        os.fsencode(path), byref(_Options(**defaults | options)), byref(handle), error
    )
    if result < 0:
        raise OSError(-result, error.value.decode())


class Descriptor(NamedTuple):
    address: int
    length: int
    flags: int = 0
    next: int = 0

    def pack(self) -> bytes:
        return struct.pack("<QIHH", *self)


class Chain:
    """Descriptors that the device has been offered."""

    def __init__(self, driver: "Driver"):
        self.driver = driver
        self.request = _Request()
        self.head = None

    @property
    def finished(self) -> bool:
        self.driver.reap()
        return self.request.finished

    def wait(self) -> int:
        """Returns how many bytes the device says that it wrote."""
        check(library().driver_finish(self.driver.handle, byref(self.request)))
        return self.request.written


class Driver:
    """Takes the members of struct driver_options. Addresses are the guest's."""

    def __init__(self, path, **options):
        self.handle = POINTER(_Driver)()
        open_with(library().driver_open, path, self.handle, **options)
        state = self.handle.contents
        self.features = state.features
        self.rings = [library().driver_queue(self.handle, i) for i in range(state.queue_count)]
        self.memory_size = state.memory.size
        self._to_host = state.memory.base - MEMORY_START
        self._free = defaultdict(list)
        self._offered = {}  # the library points into these

    def close(self):
        if self.handle:
            library().driver_close(self.handle)
            self.handle = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    # Memory.

    def allocate(self, size: int) -> int:
        order = max(size - 1, 63).bit_length()
        if self._free[order]:
            return self._free[order].pop()
        pointer = library().driver_memory_take(self.handle, c_size_t(1 << order))
        assert pointer, "the guest has run out of memory"
        return pointer - self._to_host

    def free(self, address: int, size: int):
        self._free[max(size - 1, 63).bit_length()].append(address)

    def _pointer(self, address: int, size: int) -> int:
        assert self.handle and MEMORY_START <= address <= MEMORY_START + self.memory_size - size
        return address + self._to_host

    def peek(self, address: int, size: int) -> bytes:
        return ctypes.string_at(self._pointer(address, size), size)

    def poke(self, address: int, data: bytes):
        ctypes.memmove(self._pointer(address, len(data)), data, len(data))

    def store(self, data: bytes) -> int:
        address = self.allocate(len(data))
        self.poke(address, data)
        return address

    def memory_in_use(self) -> bytes:
        return self.peek(MEMORY_START, self.handle.contents.memory.used)

    def ring_address(self, queue: int, part: str) -> int:
        """`part` is descriptors, avail or used."""
        return getattr(self.rings[queue].contents, part) - self._to_host

    # Rings.

    def offer(self, queue: int, readable, writable=(), kick=True) -> Chain:
        """Takes (address, length) pairs. Waits for room on the ring."""
        segments = [*readable, *writable]
        iovecs = b"".join(struct.pack("PN", at + self._to_host, size) for at, size in segments)
        return self._add(
            library().driver_ring_add, queue, kick, iovecs, len(readable), len(writable)
        )

    def offer_raw(self, queue: int, descriptors: list[Descriptor], kick=True) -> Chain:
        """A `next` that is an index into `descriptors` names that one; any other stays as it is."""
        table = b"".join(descriptor.pack() for descriptor in descriptors)
        return self._add(library().driver_ring_add_raw, queue, kick, table, len(descriptors))

    def _add(self, function, queue, kick, *arguments) -> Chain:
        chain, ring = Chain(self), self.rings[queue]
        while (head := function(ring, *arguments, byref(chain.request))) == -errno.ENOSPC:
            check(library().driver_wait(self.handle, c_uint64(PATIENCE * 10**9)))
        chain.head = check(head)
        self._offered[queue, head] = chain
        if kick:
            library().driver_ring_kick(ring)
        return chain

    def publish(self, queue: int, head: int):
        library().driver_ring_publish(self.rings[queue], head)

    def kick(self, queue: int):
        """Whether or not the device asked for it."""
        os.eventfd_write(self.rings[queue].contents.kick_fd, 1)

    def reap(self) -> int:
        return check(library().driver_reap(self.handle))

    # What QEMU does.

    def pause(self):
        check(library().driver_stop(self.handle))

    def resume(self):
        check(library().driver_start(self.handle))

    def clear_rings(self):
        """Between pause() and resume(), makes them a reboot."""
        library().driver_reset(self.handle)

    def send_memory(self, regions: int):
        check(library().driver_send_memory(self.handle, regions))

    def socket(self) -> socket.socket:
        """The vhost-user connection, for messages of the test's own. Close it."""
        return socket.socket(fileno=os.dup(self.handle.contents.socket))
