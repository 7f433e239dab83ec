"""pvnfsd's rings: every feature, and pause, reset and hang-up with requests in flight."""

import fcntl
import itertools
import os
import random
import struct

import pytest
from harness import driver
from harness.driver import MEMORY_START, PAGE
from harness.fuse import HEADER_OUT, ROOT, Op
from harness.programs import pvnfs, wait_until
from harness.virtiofs import VirtioFs

pytestmark = pytest.mark.sanitize

MIB = 1 << 20
NFS_KINDS = ("nfs4.2", "nfs3")


@pytest.fixture
def local(lab):
    return lab.source("local")


def exchange_blocks(fs, queues, count, size):
    """Writes and reads back, all at once, spread over the queues."""
    file = fs.create(ROOT, f"file-{random.getrandbits(64)}")
    blocks = [random.randbytes(size) for _ in range(count)]
    lanes = [fs.on_queue(1 + i % queues).start for i in range(count)]
    writes = [lanes[i].write(file, blocks[i], i * size) for i in range(count)]
    assert {write.result() for write in writes} == {size}
    reads = [lanes[i].read(file, size, i * size) for i in range(count)]
    assert [read.result() for read in reads] == blocks
    fs.close_file(file)


@pytest.mark.parametrize("indirect", [False, True])
@pytest.mark.parametrize("event_index", [False, True])
@pytest.mark.parametrize("poll_us", ["0", "50"])
def test_ring_features(lab, local, indirect, event_index, poll_us):
    daemon = lab.daemon(local, "--poll-us", poll_us)
    for queues, queue_size, size in [(1, 8, 5000), (4, 1024, MIB), (63, 128, 100)]:
        options = {"indirect": indirect, "event_index": event_index, "queue_size": queue_size}
        with VirtioFs(daemon.socket, queues, **options) as fs:
            assert bool(fs.driver.features & driver.FEATURE_INDIRECT) == indirect
            assert bool(fs.driver.features & driver.FEATURE_EVENT_INDEX) == event_index
            assert len(fs.driver.rings) == 1 + queues
            exchange_blocks(fs, queues, 8 if size == MIB else 200, size)


def test_largest_ring(lab, local):
    exchange_blocks(lab.virtiofs(lab.daemon(local), queue_size=32768, indirect=False), 1, 50, 9999)


def test_indices_wrap(lab, local):
    """With a pause at the very point where the indices are 0 again, as after a reset."""
    fs = lab.virtiofs(lab.daemon(local))
    file = fs.create(ROOT, "file")
    message = fs.message(Op.FORGET, 12345, bytes(8))
    forget = [(fs.driver.store(message), len(message))]
    for _ in range(65536 - 2):
        last = fs.driver.offer(1, forget)
    last.wait()
    fs.driver.pause()
    assert fs.driver.peek(fs.driver.ring_address(1, "used") + 2, 2) == bytes(2)
    fs.driver.resume()
    assert fs.write(file, b"still open") == 10


def test_message_split_anywhere(lab, source):
    """Virtio lets a driver cut a message into buffers as it likes, even across memory regions."""
    fs = lab.virtiofs(lab.daemon(source), regions=8)
    machine, file, data = fs.driver, fs.create(ROOT, "file"), random.randbytes(100)

    def crumbs(size):
        start = machine.allocate(2 * size)
        return [(start + 2 * i, 1) for i in range(size)]

    message = fs.message(Op.WRITE, file.node, struct.pack("<QQI20x", file.handle, 0, 100) + data)
    readable, writable = crumbs(len(message)), crumbs(24)
    for (address, _), byte in zip(readable, message, strict=True):
        machine.poke(address, bytes([byte]))
    assert machine.offer(1, readable, writable).wait() == 24
    assert b"".join(machine.peek(*crumb) for crumb in writable)[4:8] == bytes(4)

    message = fs.message(Op.READ, file.node, struct.pack("<QQI20x", file.handle, 0, 100))
    region = machine.memory_size // 8
    for number, before in [(5, 7), (6, 16), (7, 60)]:
        at = MEMORY_START + number * region - before
        assert machine.offer(1, [(machine.store(message), len(message))], [(at, 116)]).wait() == 116
        assert machine.peek(at + HEADER_OUT.size, 100) == data


def test_no_interrupt_when_the_guest_wants_none(lab, local):
    fs = lab.virtiofs(lab.daemon(local), event_index=False)
    ring = fs.driver.rings[1].contents

    def poll_for_a_reply():
        request = fs.start.getattr(ROOT)
        wait_until(lambda: request.finished, "the reply")

    # Each reply shows that any interrupt for the one before it has been sent.
    poll_for_a_reply()
    os.eventfd_write(ring.call_fd, 1)
    os.eventfd_read(ring.call_fd)
    poll_for_a_reply()
    poll_for_a_reply()
    with pytest.raises(BlockingIOError):
        os.eventfd_read(ring.call_fd)


@pytest.mark.threads
def test_pause_and_hot_plug_under_load(lab, source):
    fs = lab.virtiofs(lab.daemon(source), queues=2)
    file, size = fs.create(ROOT, "file"), 64 << 10
    blocks = [random.randbytes(size) for _ in range(32)]
    for i in range(16):
        fs.write(file, blocks[i], i * size)

    for round_number in range(10):
        writes = [fs.start.write(file, blocks[i], i * size) for i in range(16, 32)]
        reads = [fs.on_queue(2).start.read(file, size, i * size) for i in range(16)]
        made = fs.start.mkdir(ROOT, f"once-{round_number}")
        if round_number % 2:
            fs.driver.send_memory(regions=1)  # and resume() goes back to 2
        else:
            fs.driver.pause()
            fs.driver.resume()
        assert [read.result() for read in reads] == blocks[:16]
        assert {write.result() for write in writes} == {size}
        made.result()  # a request served twice would give EEXIST
    fs.fsync(file)
    assert (source.directory / "file").read_bytes() == b"".join(blocks)


@pytest.mark.threads
def test_reboot_and_hang_up_under_load(lab, source):
    daemon = lab.daemon(source)
    for hang_up in (False, True) * 3:
        with VirtioFs(daemon.socket) as fs:
            file = fs.create(ROOT, f"file-{random.getrandbits(64)}")
            for i in range(32):
                fs.start.write(file, bytes(64 << 10), i << 16)
                fs.start.read(file, 64 << 10)
            if not hang_up:
                fs.reboot()
                exchange_blocks(fs, 1, 4, PAGE)
    exchange_blocks(lab.virtiofs(daemon), 1, 4, PAGE)


class Outage:
    """A guest whose requests wait for a server that does not answer."""

    def __init__(self, lab, kind):
        self.source = lab.source(kind)
        self.directory, self.server = self.source.directory, self.source.server
        self.old, self.new = random.randbytes(MIB), random.randbytes(MIB)
        (self.directory / "old").write_bytes(self.old)
        self.daemon = lab.daemon(self.source, "--write-pool", "4M")
        fs = self.fs = lab.virtiofs(self.daemon, queues=2, memory_size=64 * MIB, queue_size=512)
        old, self.file = fs.open_path("old"), fs.create(ROOT, "new")

        self.server.freeze()
        lab.callback(self.server.thaw)
        self.read = fs.start.read(old, MIB)
        self.lookup = fs.on_queue(2).start.lookup(ROOT, "old")
        self.mkdir = fs.start.mkdir(ROOT, "made")
        # More than the pool holds, so some still have their data in guest memory.
        self.writes = [fs.start.write(self.file, self.new, i * MIB) for i in range(8)]
        wait_until(lambda: self.daemon.status()["waiting_count"] == 11, "the requests to be taken")

    def end(self):
        """Returns once the server has answered everything."""
        self.server.thaw()
        wait_until(lambda: not self.daemon.status()["waiting_count"], "the requests to end")


@pytest.mark.parametrize("kind", NFS_KINDS)
@pytest.mark.parametrize("server_returns_first", [False, True])
def test_pause_during_an_outage(lab, kind, server_returns_first):
    outage = Outage(lab, kind)
    machine = outage.fs.driver
    for _ in range(2):
        machine.pause()  # which would time out if it waited for the server
        machine.resume()
    machine.pause()
    if server_returns_first:
        before = machine.memory_in_use()
        outage.end()
        assert machine.memory_in_use() == before, "the daemon wrote to a paused guest"
    machine.resume()
    outage.server.thaw()

    assert outage.read.result() == outage.old
    assert outage.lookup.result().attr.size == MIB and outage.mkdir.error() == 0
    assert [write.result() for write in outage.writes] == [MIB] * 8
    outage.fs.fsync(outage.file)
    assert (outage.directory / "new").read_bytes() == outage.new * 8


@pytest.mark.parametrize("kind", NFS_KINDS)
@pytest.mark.parametrize("restarted_first", [False, True])
def test_reset_during_an_outage(lab, kind, restarted_first):
    outage = Outage(lab, kind)
    fs, machine = outage.fs, outage.fs.driver
    machine.pause()
    machine.clear_rings()
    # The next boot puts that memory to other uses.
    buffers = [
        (r.message, r.room) for r in (outage.read, outage.lookup, outage.mkdir, *outage.writes)
    ]
    buffers = list(itertools.chain(*buffers))
    for address, size in buffers:
        machine.poke(address, b"\xa5" * size)

    if restarted_first:
        machine.resume()
    outage.end()
    if not restarted_first:
        machine.resume()
    fs.init()
    assert fs.read(fs.open_path("old"), MIB) == outage.old
    assert machine.peek(machine.ring_address(2, "used") + 2, 2) == bytes(2)
    assert all(machine.peek(address, size) == b"\xa5" * size for address, size in buffers)

    written = (outage.directory / "new").read_bytes()
    assert {written[at : at + MIB] for at in range(0, len(written), MIB)} <= {
        outage.new,
        bytes(MIB),
    }


@pytest.mark.parametrize("kind", NFS_KINDS)
def test_hang_up_during_an_outage(lab, kind):
    outage = Outage(lab, kind)
    outage.fs.close()
    wait_until(lambda: not outage.daemon.maps_guest_memory(), "the dead guest's memory to go")
    fs = lab.virtiofs(outage.daemon, init=False)
    mount = fs.start.init()
    outage.server.thaw()
    mount.result()
    assert fs.read(fs.open_path("old"), MIB) == outage.old


def test_pause_and_reset_while_a_lock_waits(lab):
    source = lab.source("nfs4.2")
    holder, waiter = (lab.virtiofs(lab.daemon(source)) for _ in range(2))
    held = holder.create(ROOT, "file")
    holder.setlk(held, 1, fcntl.F_WRLCK)

    waiting = waiter.start.setlk(waiter.open_path("file"), 1, fcntl.F_WRLCK, wait=True)
    waiter.getattr(ROOT)
    waiter.driver.pause()
    holder.setlk(held, 1, fcntl.F_UNLCK)
    waiter.driver.resume()
    waiting.result()

    holder.start.setlk(held, 1, fcntl.F_WRLCK, wait=True)
    holder.getattr(ROOT)
    holder.reboot()
    waiter.reboot()
    holder.setlk(holder.open_path("file"), 2, fcntl.F_WRLCK)


def test_reconnecting_leaks_nothing(lab, local):
    daemon = lab.daemon(local)

    def visit():
        with VirtioFs(daemon.socket, queues=4) as fs:
            fs.create(ROOT, f"left-open-{random.getrandbits(64)}")
            fs.opendir(ROOT)

    before = daemon.descriptors()
    for _ in range(20):
        visit()
    wait_until(lambda: not daemon.maps_guest_memory(), "the guests' memory to go")
    # DPDK keeps a pipe from its first device on.
    wait_until(lambda: daemon.descriptors() <= before + 2, "the guests' descriptors to close")


def test_second_guest_is_refused(lab, local):
    daemon = lab.daemon(local)
    fs = lab.virtiofs(daemon)
    file = fs.create(ROOT, "file")
    result = pvnfs("bench", "idle", "--socket-path", daemon.socket, status=1)
    assert "one guest at a time" in result.stderr and "second connection" in daemon.log()
    assert fs.write(file, b"undisturbed") == 11
