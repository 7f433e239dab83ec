"""Packet captures: real RPC messages from a tap, put into any framing, and counted by tshark."""

import functools
import ipaddress
import re
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .nfs_wire import framed, receive_record
from .programs import run

ETHERNET, NULL, RAW, COOKED, COOKED2 = 1, 0, 101, 113, 276
SYN, ACK = 0x02, 0x10
EPOCH = 1_700_000_000 * 10**9


@dataclass
class Message:
    time: int  # nanoseconds
    is_call: bool
    data: bytes


class Tap:
    """Passes connections on to a server's port, and keeps the messages."""

    def __init__(self, port: int):
        self.messages: list[Message] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                for ends in (client, server, True), (server, client, False):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_call):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with source, suppress(OSError):
            while True:
                record = receive_record(source)
                self.messages.append(Message(time.monotonic_ns(), is_call, record))
                sink.sendall(framed(record))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@dataclass
class Packet:
    time: int
    data: bytes
    length: int
    is_call: bool = True
    message: int = -1  # which one it carries a part of
    part: int = 0


@dataclass
class Wire:
    """How messages look on one network."""

    link: int = ETHERNET
    vlans: int = 0
    client: str = "192.0.2.10"
    server: str = "192.0.2.1"
    client_port: int = 801
    port: int = 2049
    mac: str = "3c:ec:ef:01:02:03"
    hop_limit: int = 64
    udp: bool = False
    segment: int = 1448
    record_fragment: int = 1 << 30
    first_sequence: int = 1000

    def packets(self, messages: list[Message]) -> list[Packet]:
        self.sequence = {True: self.first_sequence, False: 77}
        pieces = []
        if not self.udp:
            pieces += [(-1, 0, *self._tcp(True, b"", SYN)), (-1, 0, *self._tcp(False, b"", SYN))]
        for index, message in enumerate(messages):
            split = self._datagram(message, index) if self.udp else self._segments(message)
            pieces += [(index, part, *piece) for part, piece in enumerate(split)]
        return [
            Packet(messages[max(index, 0)].time, frame, len(frame), is_call, index, part)
            for index, part, is_call, frame in pieces
        ]

    def _segments(self, message):
        data, size = message.data, self.record_fragment
        stream = b"".join(
            struct.pack(">I", len(data[at : at + size]) | (at + size >= len(data)) << 31)
            + data[at : at + size]
            for at in range(0, len(data), size)
        )
        return [
            self._tcp(message.is_call, stream[at : at + self.segment], ACK)
            for at in range(0, len(stream), self.segment)
        ]

    def _ports(self, is_call):
        ports = self.client_port, self.port
        return struct.pack(">HH", *(ports if is_call else ports[::-1]))

    def _tcp(self, is_call, data, flags):
        mine, theirs = (self.sequence[side] % 2**32 for side in (is_call, not is_call))
        flags |= 0 if is_call else ACK
        header = struct.pack(">IIBBHI", mine, theirs, 5 << 4, flags, 65535, 0)
        self.sequence[is_call] += len(data) + bool(flags & SYN)
        return self._frame(is_call, 6, self._ports(is_call) + header + data)

    def _datagram(self, message, number):
        whole = self._ports(message.is_call) + struct.pack(">HH", 8 + len(message.data), 0)
        whole += message.data
        size = self.segment // 8 * 8
        return [
            self._frame(
                message.is_call, 17, whole[at : at + size], number, at, at + size < len(whole)
            )
            for at in range(0, len(whole), size)
        ]

    def _frame(self, is_call, protocol, data, number=0, offset=0, more=False):
        ends = [ipaddress.ip_address(end).packed for end in (self.client, self.server)]
        addresses = b"".join(ends if is_call else ends[::-1])
        if len(addresses) == 8:
            kind, place = 0x0800, more << 13 | offset // 8
            fields = 0x45, 0, 20 + len(data), number, place, self.hop_limit, protocol, 0
            header = struct.pack(">BBHHHBBH", *fields)
        else:
            kind = 0x86DD
            if offset or more:
                protocol, data = 44, struct.pack(">BxHI", protocol, offset | more, number) + data
            data = struct.pack("B7x", protocol) + data  # a header of destination options
            header = struct.pack(">IHBB", 6 << 28, len(data), 60, self.hop_limit)
        return is_call, self._link_header(is_call, kind) + header + addresses + data

    def _link_header(self, is_call, kind):
        macs = [bytes.fromhex(self.mac.replace(":", "")), bytes.fromhex("3cecef0a0b0c")]
        source, target = macs if is_call else macs[::-1]
        tags = struct.pack(">HH", 0x8100, 7) * self.vlans + struct.pack(">H", kind)
        return {
            ETHERNET: target + source + tags,
            COOKED: struct.pack(">HHH8s", 0, 1, 6, source) + tags,
            COOKED2: struct.pack(">HxxIHBB8s", kind, 2, 1, 0, 6, source),
            NULL: struct.pack("<I", 2 if kind == 0x0800 else 24),
            RAW: b"",
        }[self.link]


def snapped(packets: list[Packet], length: int) -> list[Packet]:
    return [replace(packet, data=packet.data[:length]) for packet in packets]


def pcap(packets: list[Packet], link=ETHERNET, order="<", nanoseconds=True) -> bytes:
    magic, unit = (0xA1B23C4D, 1) if nanoseconds else (0xA1B2C3D4, 1000)
    parts = [struct.pack(order + "IHHIIII", magic, 2, 4, 0, 0, 262144, link)]
    for packet in packets:
        seconds, rest = divmod(EPOCH + packet.time, 10**9)
        sizes = len(packet.data), packet.length
        parts += [struct.pack(order + "IIII", seconds, rest // unit, *sizes), packet.data]
    return b"".join(parts)


def pcapng(packets: list[Packet], link=ETHERNET, order="<", digits=6) -> bytes:
    """`digits` are those of a second."""

    def block(kind, layout, *fields, data=b""):
        body = struct.pack(order + layout, *fields) + data + bytes(-len(data) % 4)
        size = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + size + body + size

    parts = [block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1)]
    options = struct.pack(order + "HH4sHHB7x", 2, 3, b"eth", 9, 1, digits) if digits != 6 else b""
    parts += [block(1, "HxxI", link, 262144, data=options)]
    for packet in packets:
        stamp = divmod((EPOCH + packet.time) // 10 ** (9 - digits), 2**32)
        parts += [block(6, "5I", 0, *stamp, len(packet.data), packet.length, data=packet.data)]
    return b"".join(parts)


@functools.cache
def tshark_names() -> dict:
    fields = r"nfs\.procedure_v3|nfs\.opcode"
    listing = run("tshark", "-G", "values").stdout
    found = re.findall(rf"^V\t({fields})\t(\d+)\t(\w+)", listing, re.MULTILINE)
    return {(field, number): name.lower() for field, number, name in found}


def tshark_counts(path: Path, port: int = 2049) -> dict[str, int]:
    """The operations in the calls to `port`, under tshark's own names for them."""
    fields = "nfs.procedure_v3", "nfs.opcode", "nfs.procedure_v4"
    command = ["tshark", "-n", "-r", path, "-d", f"tcp.port=={port},rpc", "-T", "fields"]
    command += ["-Y", f"nfs && (tcp.dstport == {port} || udp.dstport == {port})"]
    command += [word for field in fields for word in ("-e", field)]
    counts = Counter()
    for line in run(*command).stdout.splitlines():
        for field, column in zip(fields, line.split("\t"), strict=True):
            for number in filter(None, column.split(",")):
                if field != "nfs.procedure_v4":
                    counts[tshark_names()[field, number]] += 1
                elif number == "0":
                    counts["null"] += 1
    return dict(counts)
