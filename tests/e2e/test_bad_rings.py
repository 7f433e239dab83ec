"""Whatever a guest puts on a ring, or a VMM on the socket, pvnfsd goes on serving."""

import contextlib
import os
import random
import socket
import stat
import threading
from struct import pack

import pytest
from harness.driver import INDIRECT, MEMORY_START, NEXT, PAGE, WRITE, Descriptor
from harness.fuse import ROOT, Op
from harness.programs import PATIENCE, wait_until
from harness.virtiofs import VirtioFs

pytestmark = [pytest.mark.sanitize, pytest.mark.threads]

MIB = 1 << 20


@pytest.fixture(scope="module")
def share(module_lab):
    return module_lab.source("local")


@pytest.fixture(scope="module")
def server(module_lab, share):
    return module_lab.daemon(share)


@pytest.fixture
def fs(lab, server):
    return lab.virtiofs(server, queues=2, queue_size=512, memory_size=32 * MIB)


def assert_serves(fs):
    assert stat.S_ISDIR(fs.getattr(ROOT).mode)


def bad_chains(fs):
    """Each would make a directory, if only its descriptors were right."""
    machine = fs.driver
    message = fs.message(Op.MKDIR, ROOT, pack("<I4x", 0o755) + b"must-not-appear\0")
    end = MEMORY_START + machine.memory_size
    request = Descriptor(machine.store(message), len(message), NEXT, 1)
    reply = Descriptor(machine.allocate(PAGE), PAGE, WRITE)
    looping = reply._replace(flags=WRITE | NEXT)

    def table(*descriptors):
        data = b"".join(descriptor.pack() for descriptor in descriptors)
        return Descriptor(machine.store(data), len(data), INDIRECT)

    good, itself = table(request, reply), table(request)
    machine.poke(itself.address, itself.pack())
    scattered = [Descriptor(reply.address + 2 * i, 1, WRITE | NEXT, i + 2) for i in range(400)]
    return {
        "address 0": [request._replace(address=0), reply],
        "starts before memory": [request, reply._replace(address=MEMORY_START - 1)],
        "starts after memory": [request, reply._replace(address=end)],
        "ends after memory": [request, reply._replace(address=end - PAGE + 1)],
        "address wraps": [request, reply._replace(address=2**64 - 8)],
        "4 GiB long": [request._replace(length=2**32 - 1), reply],
        "next is past the ring": [request._replace(next=512)],
        "next is 65535": [request._replace(next=65535)],
        "loop of one": [request._replace(next=0)],
        "loop of two": [request, looping._replace(next=2), looping._replace(next=1)],
        "loop of empty buffers": [request, looping._replace(length=0, next=1)],
        "reply before request": [looping._replace(next=1), request._replace(flags=0)],
        "too many buffers": [request, *scattered, reply],
        "no room for a reply": [request._replace(flags=0)],
        "no room for the reply's header": [request, reply._replace(length=15)],
        "table outside memory": [good._replace(address=end)],
        "table ends outside memory": [good._replace(address=end - 16)],
        "empty table": [good._replace(length=0)],
        "table of a descriptor and a half": [good._replace(length=24)],
        "next is past the table": [good._replace(length=16)],
        "table with a next": [good._replace(flags=INDIRECT | NEXT, next=1), reply],
        "table in a table": [table(good)],
        "table in itself": [itself],
        "loop in a table": [table(request, looping._replace(next=1))],
    }


def test_bad_descriptors_come_back_unserved(fs, share, server):
    lines = server.log().count("refused a request")
    for name, chain in bad_chains(fs).items():
        assert fs.driver.offer_raw(1, chain).wait() == 0, name
        assert not (share.directory / "must-not-appear").exists(), name
        assert_serves(fs)
    assert server.log().count("refused a request") == lines + 1, "a guest can flood the log"


def test_head_outside_the_ring_is_skipped(fs):
    for head in (512, 65535):
        fs.driver.publish(1, head)
    assert_serves(fs)


@pytest.mark.parametrize("index", [513, 0x8000, 0xFFFF])
@pytest.mark.parametrize("mounted", [False, True])
def test_impossible_index_stops_one_ring_until_a_reset(lab, server, mounted, index):
    fs = lab.virtiofs(server, queues=2, queue_size=512, init=mounted)
    complaints = server.log().count("corrupted queue 2")
    fs.driver.poke(fs.driver.ring_address(2, "avail") + 2, pack("<H", index))
    fs.driver.kick(2)
    wait_until(lambda: server.log().count("corrupted queue 2") > complaints, "the complaint")
    if mounted:
        assert_serves(fs)
    fs.reboot()
    assert_serves(fs.on_queue(2))


def test_scribbling_on_rings_and_buffers(fs, share):
    """Random bytes, while the daemon takes requests from that very memory."""
    machine, rng = fs.driver, random.Random(1)
    file = fs.create(ROOT, "scribbled")
    fs.write(file, bytes(PAGE))
    for _ in range(20):
        machine.pause()
        requests = [fs.start.read(file, PAGE) for _ in range(64)]
        places = [
            (machine.ring_address(1, part), 1024) for part in ("descriptors", "avail", "used")
        ]
        places += [request.message for request in requests[:8]]
        machine.resume()
        for position in range(64, 20_000, 100):
            address, size = rng.choice(places)
            machine.poke(address + rng.randrange(size), rng.randbytes(1))
            machine.poke(machine.ring_address(1, "avail") + 2, pack("<H", position))
            machine.kick(1)
        fs.reboot()
        file = fs.open_path("scribbled")
    assert_serves(fs)


def test_name_changed_while_the_request_runs(lab):
    top = lab.directory()
    (top / "share/aaaaaaaaa").mkdir(parents=True)
    (top / "secret").write_text("outside")
    fs = lab.virtiofs(lab.daemon(str(top / "share")))
    machine, message = fs.driver, fs.message(Op.LOOKUP, ROOT, b"aaaaaaaaa\0")
    request = machine.store(message)
    done, nodes = threading.Event(), set()

    def flip():
        while not done.is_set():
            for name in (b"../secret\0", b"..\0", b"x" * 10, b"aaaaaaaaa\0"):
                machine.poke(request + 40, name)

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        for _ in range(20):
            rooms = [machine.allocate(144) for _ in range(500)]
            chains = [machine.offer(1, [(request, len(message))], [(room, 144)]) for room in rooms]
            found = [room for room, chain in zip(rooms, chains, strict=True) if chain.wait() > 16]
            nodes |= {machine.peek(room + 16, 8) for room in found}
    finally:
        done.set()
        flipper.join()
    assert nodes <= {bytes(8), pack("<Q", fs.lookup(ROOT, "aaaaaaaaa").node)}


# vhost-user messages.

GET_FEATURES, SET_FEATURES, SET_MEM_TABLE, SET_LOG_BASE = 1, 2, 5, 6
SET_VRING_NUM, SET_VRING_ADDR, SET_VRING_BASE, GET_VRING_BASE = 8, 9, 10, 11
SET_VRING_KICK, SET_VRING_CALL, SET_VRING_ERR = 12, 13, 14
SET_PROTOCOL_FEATURES, SET_VRING_ENABLE, GET_CONFIG = 16, 18, 24
NO_FD = 0x100


def message(request, payload=b"", flags=1, size=None):
    return pack("<III", request, flags, len(payload) if size is None else size) + payload


def regions(*described, count=None):
    """Each is a guest address, a size, an address in the VMM and an offset in the file."""
    table = b"".join(pack("<4Q", *region) for region in described)
    return message(SET_MEM_TABLE, pack("<I4x", len(described) if count is None else count) + table)


def ring(request, index, value=0):
    return message(request, pack("<II", index, value))


# The bytes, and how many descriptors of a 1 MiB file go with them.
MALFORMED = {
    "request 0": (message(0), 0),
    "unknown request": (message(2**32 - 1), 0),
    "request that was not offered": (message(SET_LOG_BASE, bytes(16)), 1),
    "wrong version": (message(GET_FEATURES, flags=2), 0),
    "huge payload": (message(SET_FEATURES, size=2**32 - 1), 0),
    "short payload": (message(SET_FEATURES, bytes(4)), 0),
    "features that were not offered": (message(SET_FEATURES, b"\xff" * 8), 0),
    "protocol features that were not offered": (message(SET_PROTOCOL_FEATURES, b"\xff" * 8), 0),
    "too many descriptors": (regions((0, MIB, 0, 0)), 20),
    "no regions": (regions(), 0),
    "too many regions": (regions((0, MIB, 0, 0), count=2**32 - 1), 1),
    "region without a descriptor": (regions((0, MIB, 0, 0)), 0),
    "empty region": (regions((0, 0, 0, 0)), 1),
    "region longer than its file": (regions((0, 2 * MIB, 0, 0)), 1),
    "region after its file": (regions((0, MIB, 0, MIB)), 1),
    "region whose offset wraps": (regions((0, MIB, 0, 2**64 - PAGE)), 1),
    "region whose address wraps": (regions((2**64 - PAGE, MIB, 0, 0)), 1),
    "ring too large": (ring(SET_VRING_NUM, 1, 65536), 0),
    "short ring addresses": (message(SET_VRING_ADDR, bytes(8)), 0),
    "kick that lacks its descriptor": (ring(SET_VRING_KICK, 1), 0),
    "call that lacks its descriptor": (ring(SET_VRING_CALL, 1), 0),
    "two kick descriptors": (ring(SET_VRING_KICK, 1), 2),
    "configuration too long": (message(GET_CONFIG, pack("<III", 0, 2**32 - 1, 0)), 0),
    **{
        f"request {request} for no such ring": (ring(request, 2**32 - 1), 0)
        for request in (SET_VRING_NUM, SET_VRING_BASE, GET_VRING_BASE, SET_VRING_ENABLE)
    },
}

# These may be taken or refused.
ODD = {
    "ring of 0": (ring(SET_VRING_NUM, 1, 0), 0),
    "ring of 3": (ring(SET_VRING_NUM, 1, 3), 0),
    "ring grows while it runs": (ring(SET_VRING_NUM, 1, 32768), 0),
    "ring at address 0": (message(SET_VRING_ADDR, pack("<I36x", 1)), 0),
    "ring with a dirty log": (message(SET_VRING_ADDR, pack("<II4Q", 1, 1, *[2**63] * 4)), 0),
    "ring moves while it runs": (ring(SET_VRING_BASE, 1, 2**32 - 1), 0),
    "ring that was never set up stops": (ring(GET_VRING_BASE, 9), 0),
    "ring that was never set up starts": (ring(SET_VRING_KICK, 9), 1),
    "file as a kick": (ring(SET_VRING_KICK, 1), 1),
    "file as a call": (ring(SET_VRING_CALL, 1), 1),
    "no call": (ring(SET_VRING_CALL, 1 | NO_FD), 0),
    "no error descriptor": (ring(SET_VRING_ERR, 1 | NO_FD), 0),
    "memory without the rings": (regions((0, MIB, 0, 0)), 1),
    "regions overlap": (regions((0, MIB, 0, 0), (PAGE, MIB, PAGE, 0)), 2),
    "region at an odd offset": (regions((0, PAGE, 0, 1)), 1),
    "features change while rings run": (message(SET_FEATURES, bytes(8)), 0),
}


@contextlib.contextmanager
def connection(server, started):
    if started:
        with VirtioFs(server.socket, memory_size=MIB) as fs, fs.driver.socket() as channel:
            yield channel
    else:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(server.socket))
            yield channel


def survives(channel, data, descriptors) -> bool:
    """Whether the daemon still answers on this connection."""
    channel.settimeout(PATIENCE)
    with open(os.memfd_create("test"), "wb") as file:
        file.truncate(MIB)
        socket.send_fds(channel, [data], [file.fileno()] * descriptors)
    try:
        channel.sendall(message(GET_FEATURES))
        return bool(channel.recv(1))
    except ConnectionError:
        return False


def assert_unharmed(server, descriptors):
    with VirtioFs(server.socket, memory_size=MIB) as fs:
        assert_serves(fs)
    wait_until(lambda: server.descriptors() <= descriptors + 2, "descriptors to close")


@pytest.mark.parametrize("started", [False, True])
def test_malformed_message_ends_the_connection(server, started):
    descriptors = server.descriptors()
    for name, case in MALFORMED.items():
        lines = server.log().count("dropped the connection")
        with connection(server, started) as channel:
            assert not survives(channel, *case), name
        assert server.log().count("dropped the connection") == lines + 1, name
    assert_unharmed(server, descriptors)


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("name", ODD)
def test_odd_message_does_no_harm(server, name, started):
    descriptors = server.descriptors()
    with connection(server, started) as channel:
        survives(channel, *ODD[name])
    assert_unharmed(server, descriptors)


@pytest.mark.parametrize("length", [1, 11, 12, 19])
def test_message_cut_short(server, length):
    descriptors = server.descriptors()
    with connection(server, True) as channel:
        channel.sendall(message(SET_FEATURES, bytes(8))[:length])
    assert_unharmed(server, descriptors)


def test_vmm_that_reads_no_replies_is_dropped(server):
    descriptors = server.descriptors()
    with connection(server, False) as channel, pytest.raises(ConnectionError):
        channel.settimeout(PATIENCE)
        while True:
            channel.sendall(message(GET_FEATURES) * 100)
    assert "cannot answer vhost-user message" in server.log()
    assert_unharmed(server, descriptors)
