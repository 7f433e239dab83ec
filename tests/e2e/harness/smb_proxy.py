"""Stands between a client and smbd: cuts the connection at a chosen command, and forges power cuts.

Killing smbd loses nothing, because its writes are already in the kernel. So crash() also spoils
every range that was written and not yet flushed. Only a client that sends them again is right.
"""

import os
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from .programs import PATIENCE
from .smb_server import SmbServer

COMMANDS = "NEGOTIATE SESSION_SETUP LOGOFF TREE_CONNECT TREE_DISCONNECT CREATE CLOSE FLUSH READ"
COMMANDS = f"{COMMANDS} WRITE LOCK IOCTL CANCEL ECHO LIST NOTIFY QUERY SET".split()
SET_CLASSES = {4: "SET_TIMES", 10: "RENAME", 11: "LINK", 13: "DELETE", 20: "TRUNCATE"}
CHANGES_TO_NAMES = ("MAKE", "RENAME", "LINK", "DELETE")
HEADER, PENDING, FILE_CREATE, WRITE_THROUGH = 64, 0x103, 2, 1
JUST_OPENED = b"\xff" * 16  # as a file id, later in the same frame
BEFORE, AFTER = "before", "after"  # the server runs the command


@dataclass
class Message:
    id: int
    name: str
    status: int
    body: bytes


def messages(frame: bytes):
    """Those of one frame; none if it is encrypted."""
    while frame[:4] == b"\xfeSMB":
        status, command, following, number = struct.unpack_from("<IH6xIQ", frame, 8)
        yield Message(number, COMMANDS[command], status, frame[HEADER : following or None])
        frame = frame[following:] if following else b""


def name_request(request: Message) -> str:
    if request.name == "SET":
        return SET_CLASSES[request.body[3]]
    making = request.name == "CREATE" and request.body[36] == FILE_CREATE
    return "MAKE" if making else request.name


def frames(connection: socket.socket):
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(head := stream.read(4)) == 4:
            size = int.from_bytes(head, "big")
            if len(frame := stream.read(size)) == size:
                yield frame


@dataclass
class Trap:
    names: tuple[str, ...]
    moment: str
    message: tuple | None = None  # once chosen: its connection and id
    sprung: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.sprung.wait(PATIENCE), f"no {self.names} came"


@dataclass(eq=False)
class Connection:
    client: socket.socket
    server: socket.socket
    requests: dict = field(default_factory=dict)  # by id: the message, and the writes before it
    files: dict = field(default_factory=dict)  # inode numbers, by file id
    is_cut: bool = False

    def cut(self):
        self.is_cut = True
        for end in self.client, self.server:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class SmbProxy:
    def __init__(self, server: SmbServer):
        self.server = server
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.url(port=self.listener.getsockname()[1])
        self.lock = threading.RLock()
        self.connections: list[Connection] = []
        self.descriptors: dict[int, int] = {}  # by inode number
        self.unflushed: list[tuple[int, int, int, int]] = []  # serial, inode, offset, size
        self.calls: Counter[str] = Counter()
        self.call_count = self.write_count = self.forgotten_writes = 0
        self.trap: Trap | None = None
        self.refusing = False
        self.seen = bytearray()  # the first bytes that passed, either way
        self.edit_reply = None  # takes a frame and returns another
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        with self.lock:
            self.cut()
            for descriptor in self.descriptors.values():
                os.close(descriptor)

    def cut(self):
        with self.lock:
            while self.connections:
                self.connections.pop().cut()

    def cut_at(self, *names: str, moment: str = AFTER) -> Trap:
        """At the next request with one of these names, or with any."""
        self.trap = Trap(names, moment)
        return self.trap

    def crash(self):
        with self.lock:
            self.cut()
            self.server.kill()
            for _, inode, offset, size in self.unflushed:
                os.pwrite(self.descriptors[inode], b"\xee" * size, offset)
            self.forgotten_writes += len(self.unflushed)
            self.unflushed.clear()
            self.server.start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self.listener.accept()[0])

    def _connect(self, client: socket.socket):
        with self.lock:
            server = socket.socket()
            if self.refusing or server.connect_ex(("127.0.0.1", self.server.port)):
                client.close()
                server.close()
                return
            connection = Connection(client, server)
            self.connections.append(connection)
        for ends in (client, server, self._note_request), (server, client, self._note_reply):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._relay, args=(connection, *ends), daemon=True).start()

    def _relay(self, connection: Connection, source, target, note):
        with source, suppress(OSError):
            for frame in frames(source):
                with self.lock:
                    self.seen += frame[: max(0, (1 << 20) - len(self.seen))]
                    for message in () if connection.is_cut else messages(frame):
                        note(connection, message)
                    if connection.is_cut:
                        break
                if self.edit_reply and source is connection.server:
                    frame = self.edit_reply(frame)
                target.sendall(len(frame).to_bytes(4, "big") + frame)
            connection.cut()

    def _spring(self, connection: Connection):
        connection.cut()
        self.trap.sprung.set()
        self.trap = None

    def _note_request(self, connection: Connection, request: Message):
        name = name_request(request)
        self.calls[name] += 1
        self.call_count += 1
        connection.requests[request.id] = request, self.write_count
        trap = self.trap
        is_free = trap and (not trap.message or trap.message[0].is_cut)
        if is_free and (name in trap.names or not trap.names):
            trap.message = connection, request.id
            if trap.moment == BEFORE:
                self._spring(connection)

    def _note_reply(self, connection: Connection, reply: Message):
        if reply.status == PENDING:
            return
        request, writes_before = connection.requests.pop(reply.id)
        if self.trap and self.trap.message == (connection, reply.id):
            self._spring(connection)
        elif not reply.status and not connection.is_cut:
            self._track(connection, request, reply, writes_before)

    def _track(self, connection: Connection, request: Message, reply: Message, writes_before: int):
        body, flushed = request.body, None
        if request.name == "CREATE" and body[24] & 2 and not reply.body[56] & 0x10:
            start, size = struct.unpack_from("<HH", body, 44)
            path = body[start - HEADER :][:size].decode("utf-16-le").replace("\\", "/")
            connection.files[reply.body[64:80]] = connection.files[JUST_OPENED] = self._open(path)
        elif request.name == "FLUSH":
            flushed = connection.files.get(body[8:24])
        elif request.name == "WRITE" and (inode := connection.files.get(body[16:32])):
            size, offset = struct.unpack_from("<IQ", body, 4)
            self.write_count += 1
            if body[44] & WRITE_THROUGH:
                flushed = inode
            else:
                self.unflushed.append((self.write_count, inode, offset, size))
        if flushed:
            self.unflushed = [w for w in self.unflushed if w[1] != flushed or w[0] > writes_before]

    def _open(self, path: str) -> int | None:
        """None for a name that the server spells otherwise."""
        try:
            descriptor = os.open(self.server.directory / path, os.O_WRONLY)
        except FileNotFoundError:
            return None
        inode = os.fstat(descriptor).st_ino
        if self.descriptors.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode
