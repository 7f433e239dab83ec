"""Stands between a client and the NFS server, and makes trouble on request.

proxy = lab.proxy(server)
daemon = lab.daemon(proxy.url("4.1"))
proxy.cut()                          # resets every connection
trap = proxy.cut_at("RENAME")        # the server carries out the next one, and its reply is lost
trap.wait()
proxy.refuse(DELAY, "WRITE", times=3)
trap = proxy.hold_reply("LOOKUP")    # later replies overtake it, until trap.release()
with proxy.black_hole(): ...         # nothing passes, and nothing is refused
proxy.crash()                        # the server restarts without its unstable writes
"""

import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .amnesia import Amnesia
from .nfs_server import NfsServer
from .nfs_wire import Call, framed, receive_record, reply_status
from .programs import PATIENCE

# When a trap cuts the connection.
BEFORE, IN_CALL, AFTER, IN_REPLY = MOMENTS = ("before", "in call", "after", "in reply")
HELD = "held"
MAKING = ("CREATE", "OPEN", "MKDIR", "MKNOD")


@dataclass(eq=False)
class Trap:
    names: tuple[str, ...]  # of calls, as nfs_wire.py has them; none matches any
    moment: str | None = None
    status: int = 0
    times: int = 1
    meanwhile: Callable[[], object] | None = None
    before_cut: Callable[[], object] | None = None
    release: Callable[[], None] | None = None  # sends a reply that is held
    sprung: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.sprung.wait(PATIENCE), f"the client never sent {self.names}"


@dataclass
class Forwarded:
    call: Call
    trap: Trap | None
    answered: Callable[[int], None]
    forged_status: int


def hang_up(connection: socket.socket):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Link:
    """One connection. A cut leaves the server's side open until its calls are answered."""

    def __init__(self, proxy: "FaultProxy", client: socket.socket, server: socket.socket):
        self.proxy, self.client, self.server = proxy, client, server
        self.forwarded: dict[bytes, Forwarded] = {}
        self.is_cut = False
        self.sending = threading.Lock()
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def run(self):
        calls = threading.Thread(target=self._pump, args=(self.client, self._pass_call))
        calls.start()
        self._pump(self.server, self._pass_reply)
        hang_up(self.server)
        calls.join()

    def _pump(self, source: socket.socket, handle: Callable[[bytes], None]):
        try:
            with suppress(OSError):
                while True:
                    record = receive_record(source)
                    self.proxy.flowing.wait()
                    handle(record)
        finally:
            self.cut()

    def cut(self):
        with self.proxy.lock:
            self.is_cut = True
            hang_up(self.client)
            if not self.forwarded:
                hang_up(self.server)

    def _to_client(self, data: bytes):
        with self.sending, suppress(OSError):
            self.client.sendall(data)

    def _spring(self, trap: Trap):
        if trap.before_cut:
            trap.before_cut()
        self.cut()
        if trap.meanwhile:
            trap.meanwhile()
        trap.sprung.set()

    def _pass_call(self, record: bytes):
        proxy, call = self.proxy, Call(record)
        with proxy.lock:
            if self.is_cut or (proxy.dying and call.name in MAKING):
                return
            trap = proxy.take_trap(call)
            status = proxy.status_after_sequence(call, trap)
            passes = status or not trap or trap.moment in (AFTER, IN_REPLY, HELD)
            if passes:
                answered = (lambda _: None) if status else proxy.amnesia.sending(call)
                self.forwarded[call.xid] = Forwarded(call, trap, answered, status)
        if passes:
            self.server.sendall(framed(call.sequence_alone() if status else record))
        elif trap.status:
            self._to_client(framed(call.refusal(trap.status)))
        else:
            if trap.moment == IN_CALL:
                self.server.sendall(framed(record)[: len(record) // 2])
            self._spring(trap)

    def _pass_reply(self, record: bytes):
        with self.proxy.lock:
            sent = self.forwarded.pop(record[:4])
            sent.answered(reply_status(record))
            self.proxy.lock.notify_all()
        if sent.forged_status:
            record = sent.call.fail_after_sequence(record, sent.forged_status)
        if self.proxy.rewrite:
            record = self.proxy.rewrite(sent.call, record)
        if self.proxy.delay:
            time.sleep(self.proxy.delay)

        if sent.trap and sent.trap.moment == HELD:
            sent.trap.release = lambda: self._to_client(framed(record))
            sent.trap.sprung.set()
        elif sent.trap and sent.trap.moment:
            if sent.trap.moment == IN_REPLY:
                self._to_client(framed(record)[: len(record) // 2])
            self._spring(sent.trap)
        elif self.is_cut:
            self.cut()
        elif not self.proxy.dying:
            self._to_client(framed(record))

    def is_making(self) -> bool:
        return any(sent.call.name in MAKING for sent in self.forwarded.values())


class FaultProxy:
    """Each connection reaches the server from a new port, which defeats NFSv3's reply cache."""

    def __init__(self, server: NfsServer):
        self.server = server
        self.delay = 0.0  # seconds that each reply waits, one after another
        self.rewrite: Callable[[Call, bytes], bytes] | None = None  # may change a reply
        self.calls: Counter[str] = Counter()
        self.connections = self.call_count = self.forgotten_writes = 0
        self.dying = False

        self.amnesia = Amnesia(server.directory)
        self.lock = threading.Condition(threading.RLock())
        self.flowing = threading.Event()
        self.flowing.set()
        self._links: list[Link] = []
        self._traps: list[Trap] = []
        self._slots: dict[bytes, int] = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, version: str | None, path: str = "/export") -> str:
        return self.server.url(version, path, self.port)

    def close(self):
        hang_up(self._listener)
        self._listener.close()
        self.flowing.set()
        self._end_links()
        self.amnesia.end(forget=False)

    # Faults.

    def cut(self):
        with self.lock:
            for link in self._links:
                link.cut()

    def cut_at(self, *names: str, moment=AFTER, meanwhile=None) -> Trap:
        """Cuts at the next such call. `meanwhile` (not crash) runs before the client gets back."""
        return self._set(Trap(names, moment=moment, meanwhile=meanwhile))

    def hold_reply(self, *names: str) -> Trap:
        return self._set(Trap(names, moment=HELD))

    def refuse(self, status: int, *names: str, times=1) -> Trap:
        """Answers the next such calls with an NFS error, and does not carry them out."""
        return self._set(Trap(names, status=status, times=times))

    def disarm(self):
        with self.lock:
            self._traps.clear()

    @contextmanager
    def black_hole(self):
        self.flowing.clear()
        try:
            yield
        finally:
            self.flowing.set()

    @contextmanager
    def server_down(self, forget=True):
        """The server first finishes any object that it is making, though the reply is lost.

        No client can tell a half-made object from a rival's, so that would give EEXIST.
        """
        with self.lock:
            self.dying = True
            assert self.lock.wait_for(lambda: not any(map(Link.is_making, self._links)), PATIENCE)
        self.server.kill()
        self._end_links()
        self.dying = False
        self.forgotten_writes += self.amnesia.end(forget)
        try:
            yield
        finally:
            self.server.start()

    def crash(self, forget=True):
        with self.server_down(forget):
            pass

    # For links.

    def _set(self, trap: Trap) -> Trap:
        with self.lock:
            self._traps.append(trap)
        return trap

    def take_trap(self, call: Call) -> Trap | None:
        self.calls[call.name] += 1
        self.call_count += 1
        refusable = call.slot or (call.version == 3 and call.name != "NULL")
        for trap in self._traps:
            if (not trap.names or call.name in trap.names) and (trap.moment or refusable):
                trap.times -= 1
                if not trap.times:
                    self._traps.remove(trap)
                    if trap.status:
                        trap.sprung.set()
                return trap
        return None

    def status_after_sequence(self, call: Call, trap: Trap | None) -> int:
        """NFSv4 fails within the compound, and gives a repeated call the same answer."""
        if not call.can_fail_later():
            return 0
        return self._slots.setdefault(call.slot, trap.status if trap else 0)

    def _end_links(self):
        with self.lock:
            links = list(self._links)
            for link in links:
                link.cut()
                hang_up(link.server)
            assert self.lock.wait_for(lambda: not set(links) & set(self._links), PATIENCE)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket):
        with client, socket.socket() as server:
            with self.lock:
                # No NFSv3 client can guard against a call that runs long after its connection died.
                self.lock.wait_for(lambda: not any(link.is_cut for link in self._links))
                if server.connect_ex(("127.0.0.1", self.server.port)):
                    return
                link = Link(self, client, server)
                self._links.append(link)
            try:
                link.run()
            finally:
                with self.lock:
                    self._links.remove(link)
                    self.lock.notify_all()
