"""As much of RPC, NFSv3 and NFSv4 as the fault proxy needs."""

import socket
from dataclasses import dataclass
from struct import pack, unpack_from

DELAY = 10008  # NFS3ERR_JUKEBOX and NFS4ERR_DELAY
LAST_FRAGMENT = 1 << 31
NVERIFY, VERIFY, SEQUENCE = 17, 37, 53

PROCEDURES = (
    *("NULL", "GETATTR", "SETATTR", "LOOKUP", "ACCESS", "READLINK", "READ", "WRITE", "CREATE"),
    *("MKDIR", "SYMLINK", "MKNOD", "REMOVE", "RMDIR", "RENAME", "LINK", "READDIR", "READDIRPLUS"),
    *("FSSTAT", "FSINFO", "PATHCONF", "COMMIT"),
)
OPERATIONS = {
    **{3: "ACCESS", 4: "CLOSE", 5: "COMMIT", 6: "CREATE", 9: "GETATTR", 10: "GETFH", 11: "LINK"},
    **{12: "LOCK", 13: "LOCKT", 14: "LOCKU", 15: "LOOKUP", 18: "OPEN", 22: "PUTFH", 25: "READ"},
    **{26: "READDIR", 28: "REMOVE", 29: "RENAME", 31: "RESTOREFH", 32: "SAVEFH", 34: "SETATTR"},
    **{38: "WRITE", 42: "EXCHANGE_ID", 43: "CREATE_SESSION", 53: "SEQUENCE"},
    **{21: "OPEN_DOWNGRADE", 45: "FREE_STATEID", 55: "TEST_STATEID", 57: "DESTROY_CLIENTID"},
    **{44: "DESTROY_SESSION", 58: "RECLAIM_COMPLETE"},
}


def receive(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        part = connection.recv(size - len(data))
        if not part:
            raise ConnectionResetError
        data += part
    return bytes(data)


def receive_record(connection: socket.socket) -> bytes:
    record, mark = b"", 0
    while not mark & LAST_FRAGMENT:
        (mark,) = unpack_from(">I", receive(connection, 4))
        record += receive(connection, mark & ~LAST_FRAGMENT)
    return record


def framed(record: bytes) -> bytes:
    return pack(">I", LAST_FRAGMENT | len(record)) + record


class Cursor:
    def __init__(self, data: bytes, at: int):
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + (size + 3) // 4 * 4
        return self.data[start : start + size]

    def number(self, size=4) -> int:
        return int.from_bytes(self.take(size), "big")

    def opaque(self) -> bytes:
        return self.take(self.number())


@dataclass
class Write:
    offset: int
    stable: bool
    data: bytes


class Call:
    """`name` is the procedure, or the first operation of a compound that does real work."""

    def __init__(self, record: bytes):
        self.record = record
        self.xid = record[:4]
        self.version, procedure = unpack_from(">II", record, 16)
        self.name = "NULL"
        self.handle = self.write = self.slot = self.stateid = None
        cursor = Cursor(record, 24)
        for _ in "credentials", "verifier":
            cursor.number()
            cursor.opaque()
        if procedure and self.version == 3:
            self._parse_procedure(cursor, procedure)
        elif procedure:
            self._parse_compound(cursor)

    def _parse_procedure(self, cursor: Cursor, procedure: int):
        self.name = PROCEDURES[procedure]
        self.handle = cursor.opaque()
        if self.name == "WRITE":
            offset, _ = cursor.number(8), cursor.number()
            self.write = Write(offset, cursor.number() != 0, cursor.opaque())

    def _parse_compound(self, cursor: Cursor):
        cursor.opaque()
        cursor.number()
        self._count_at = cursor.at
        self._count = cursor.number()
        for _ in range(self._count):
            operation = cursor.number()
            self.name = OPERATIONS.get(operation, str(operation))
            if self.name == "SEQUENCE":
                self.slot = cursor.take(24)  # session, sequence number and slot
                cursor.take(8)
                self._sequence_end = cursor.at
            elif self.name == "PUTFH":
                self.handle = cursor.opaque()
            elif self.name == "GETATTR":
                cursor.take(4 * cursor.number())
            elif self.name not in ("GETFH", "SAVEFH", "RESTOREFH"):
                break
        if self.name == "LOOKUP" and cursor.opaque() and cursor.number() in (NVERIFY, VERIFY):
            self.name = "REMOVE"  # which first checks the type of its victim
        if self.name == "WRITE":
            self.stateid = cursor.take(16)[4:]
            self.write = Write(cursor.number(8), cursor.number() != 0, cursor.opaque())

    def refusal(self, status: int) -> bytes:
        """A reply of the proxy's own. In NFSv4 it is SEQUENCE that fails."""
        header = self.xid + pack(">5I", 1, 0, 0, 0, 0)
        if self.version == 3:
            return header + pack(">I16x", status)
        return header + pack(">5I", status, 0, 1, SEQUENCE, status)

    def can_fail_later(self) -> bool:
        return self.slot is not None and self._count > 1

    def sequence_alone(self) -> bytes:
        rest = self.record[self._count_at + 4 : self._sequence_end]
        return self.record[: self._count_at] + pack(">I", 1) + rest

    def fail_after_sequence(self, reply: bytes, status: int) -> bytes:
        """Turns the reply to sequence_alone() into one in which the next operation fails."""
        if reply_status(reply):
            return reply
        cursor = results(reply)
        head = reply[: cursor.at] + pack(">3I", status, 0, 2)
        cursor.number(), cursor.opaque(), cursor.number()
        operation = self.record[self._sequence_end : self._sequence_end + 4]
        return head + reply[cursor.at :] + operation + pack(">I", status)


def results(reply: bytes) -> Cursor:
    cursor = Cursor(reply, 16)
    cursor.opaque()
    cursor.number()
    return cursor


def reply_status(reply: bytes) -> int:
    return results(reply).number()
