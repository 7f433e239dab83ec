"""The little of RFC 1833's port mapper that a relayed NFSv3 source needs.

QEMU's NFS driver takes no port, so the relay's end has to answer for the relay's ports.
"""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from .linux import in_network

PORT = 111
PORTMAP, NFS, MOUNT = 100000, 100003, 100005
GETPORT = 3
LAST_FRAGMENT = 1 << 31
RECORD_WORDS = 256


def send(peer: socket.socket, *words: int) -> None:
    peer.sendall(struct.pack(f">{len(words) + 1}I", LAST_FRAGMENT | 4 * len(words), *words))


def receive(peer: socket.socket) -> tuple[int, ...]:
    def read(count: int) -> tuple[int, ...]:
        data = b""
        while len(data) < 4 * count and (more := peer.recv(4 * count - len(data))):
            data += more
        return struct.unpack(f">{count}I", data)

    return read(min((read(1)[0] & ~LAST_FRAGMENT) // 4, RECORD_WORDS))


def ask(host: str, program: int, port: int = PORT) -> int:
    """Returns the TCP port of the program's version 3, or 0."""
    with suppress(OSError, struct.error), socket.create_connection((host, port), 5) as peer:
        send(peer, 1, 0, 2, PORTMAP, 2, GETPORT, 0, 0, 0, 0, program, 3, socket.IPPROTO_TCP, 0)
        reply = receive(peer)
        if len(reply) == 7 and reply[6] < 1 << 16:
            return reply[6]
    return 0


@contextmanager
def answering(namespace: str, ports: dict[int, int]) -> Iterator[None]:
    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError, struct.error):
                while len(call := receive(self.request)) >= 10:
                    result = [ports.get(call[-4], 0)] if call[5] == GETPORT else []
                    send(self.request, call[0], 1, 0, 0, 0, 0, *result)

    with in_network(namespace):
        server = ThreadingTCPServer(("", PORT), Handler)
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
