"""QEMU's part in a migration, for the user-space driver. Its memory stays where it is."""

import ctypes
import io
import os
import socket
import struct
from pathlib import Path

from .daemon import Daemon
from .programs import PATIENCE
from .virtiofs import VirtioFs

GET_FEATURES, SET_FEATURES, SET_OWNER, SET_LOG_BASE, SET_PROTOCOL_FEATURES = 1, 2, 3, 6, 16
SET_DEVICE_STATE_FD, CHECK_DEVICE_STATE = 42, 43
SAVE, LOAD = 0, 1
LOG_ALL = 1 << 26
PROTOCOL_FEATURES = 1 << 0 | 1 << 1 | 1 << 3 | 1 << 19


def tell(link: socket.socket, request: int, payload=b"", fds=()):
    socket.send_fds(link, [struct.pack("<3I", request, 1, len(payload)) + payload], fds)


def ask(link: socket.socket, request: int, payload=b"", fds=()) -> int:
    tell(link, request, payload, fds)
    answered, _, _, value = struct.unpack("<3IQ", link.recv(20, socket.MSG_WAITALL))
    assert answered == request
    return value


def open_pipe(link: socket.socket, direction: int) -> int:
    theirs, ours = os.pipe() if direction == LOAD else reversed(os.pipe())
    assert ask(link, SET_DEVICE_STATE_FD, struct.pack("<II", direction, 0), [theirs]) == 0x100
    os.close(theirs)
    return ours


def save(fs: VirtioFs) -> bytes | None:
    """The guest is paused. None if the daemon refuses."""
    with fs.driver.socket() as link:
        with open(open_pipe(link, SAVE), "rb") as pipe:
            state = pipe.read()
        return None if ask(link, CHECK_DEVICE_STATE) else state


def connect(path: Path) -> socket.socket:
    """As a QEMU that waits for a guest."""
    link = socket.socket(socket.AF_UNIX)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", PATIENCE, 0))
    link.connect(str(path))
    tell(link, SET_PROTOCOL_FEATURES, struct.pack("<Q", PROTOCOL_FEATURES))
    tell(link, SET_OWNER)
    assert ask(link, GET_FEATURES) & LOG_ALL
    return link


def load(link: socket.socket, state: bytes) -> bool:
    try:
        with open(open_pipe(link, LOAD), "wb") as pipe:
            pipe.write(state)
    except BrokenPipeError:
        pass
    return not ask(link, CHECK_DEVICE_STATE)


def run_on(fs: VirtioFs, link: socket.socket):
    """Takes over `link`, and hangs up on the daemon that had the guest."""
    with link:
        os.dup2(link.fileno(), fs.driver.handle.contents.socket, inheritable=False)
    fs.driver.resume()


def migrate(fs: VirtioFs, to: Daemon | Path):
    link = connect(to.socket if isinstance(to, Daemon) else to)
    fs.driver.pause()
    state = save(fs)
    assert state and load(link, state)
    run_on(fs, link)


def words_of(state: bytes) -> list[int]:
    """Where each word of the records lies that is not zero. docs/migration.md has the format."""
    places, at = [], 128
    while at < len(state):
        count = state[at].bit_count()
        places += range(at + 1, at + 1 + 8 * count, 8)
        at += 1 + 8 * count
    return places


def areas_of(state: bytes) -> list[bytes]:
    areas, body = [], io.BytesIO(state[128:])
    for size in struct.unpack_from("=11Q", state, 24):
        masks = (body.read(1)[0] for _ in range(0, size, 64))
        words = (
            body.read(8) if mask >> bit & 1 else bytes(8) for mask in masks for bit in range(8)
        )
        areas.append(b"".join(words)[:size])
    return areas


def with_areas(state: bytes, areas: list[bytes]) -> bytes:
    body = bytearray()
    for area in areas:
        for group in range(0, len(area), 64):
            words = [area[at : at + 8] for at in range(group, group + 64, 8)]
            body.append(sum(any(word) << bit for bit, word in enumerate(words)))
            body += b"".join(filter(any, words))
    sizes = struct.pack("=12Q", *map(len, areas), len(body))
    return sealed(state[:24] + sizes + bytes(8) + body)


def xxh3(data: bytes, seed: int) -> int:
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    function.restype = ctypes.c_uint64
    return function(data, len(data), seed)


def sealed(state: bytes) -> bytes:
    """With a checksum that fits."""
    head, body = state[:120], state[128:]
    return head + struct.pack("=Q", xxh3(body, xxh3(head, 0))) + body
