"""`pvnfs trace import`, on real messages in every framing and with every kind of loss."""

import gzip
import os
import random
import struct
from dataclasses import replace

import pytest
from harness import capture
from harness.capture import Tap, Wire, pcap, pcapng, snapped, tshark_counts
from harness.fuse import ROOT
from harness.lab import Lab
from harness.programs import pvnfs
from harness.trace import mix, records, trace

PIECE = 20_000
CONTENTS = b"the contents of a file " * 1000
IPV6 = {"client": "2001:db8::10", "server": "2001:db8::1"}


def converse(version):
    with Lab() as lab:
        server = lab.nfs_server()
        for number in range(100):
            (server.directory / f"old-{number}").write_text("old")
        tap = Tap(server.port)
        lab.callback(tap.close)
        fs = lab.virtiofs(lab.daemon(server.url(version, port=tap.port), "--cache", "never"))
        fs.listdir(ROOT, plus=True)
        fs.mkdir(ROOT, "folder")
        for number in range(10):
            file = fs.create(fs.resolve("folder"), f"new-{number}")
            for part in range(3):
                fs.write(file, CONTENTS[:PIECE], part * PIECE)
            fs.fsync(file)
            assert fs.read(file, PIECE, PIECE) == CONTENTS[:PIECE]
            fs.close_file(file)
        fs.rename(fs.resolve("folder"), "new-0", ROOT, "renamed")
        fs.unlink(ROOT, "old-1")
    first = tap.messages[0].time
    return [replace(message, time=message.time - first) for message in tap.messages]


class Sample:
    """A conversation, and its trace when nothing is amiss."""

    def __init__(self, folder, version):
        self.folder, self.messages = folder, converse(version)
        self.packets = Wire().packets(self.messages)
        self.capture, self.path = folder / "capture", folder / "trace"
        assert self.load(pcap(self.packets)) == {}
        self.counts, self.records = tshark_counts(self.capture), self.essence()

    def load(self, data, status=0):
        """Imports, and returns what was skipped."""
        self.capture.write_bytes(data)
        self.report = trace("import", self.capture, "-o", self.path, status=status)
        return {what: count for what, count in self.report["skipped"].items() if count}

    def essence(self):
        """All but what depends on the framing."""
        fields = [
            "op",
            "name",
            "name2",
            "offset",
            "size",
            "count",
            "error",
            "flags",
            "file_size",
            "mode",
            "uid",
        ]
        found = [record for record in records(self.path) if record.op != 1]
        return [[getattr(record, field) for field in fields] for record in found]

    def without(self, unwanted):
        return pcap([packet for packet in self.packets if not unwanted(packet)])

    def transfers(self, is_call):
        """The numbers of the messages that carry file data."""
        return [
            number
            for number, message in enumerate(self.messages)
            if message.is_call == is_call and CONTENTS[:PIECE] in message.data
        ]


@pytest.fixture(scope="module")
def samples(module_lab):
    return {version: Sample(module_lab.directory(), version) for version in ("3", "4.2")}


@pytest.fixture(params=["3", "4.2"])
def sample(samples, request):
    return samples[request.param]


@pytest.mark.sanitize
def test_a_whole_capture(sample, lab):
    sample.load(pcap(sample.packets))
    assert mix(sample.path) == sample.counts
    summary = trace("summary", sample.path)
    assert (summary["writes"]["bytes"], summary["reads"]["bytes"]) == (30 * PIECE, 10 * PIECE)
    assert [client["address"] for client in summary["clients"]] == ["192.0.2.10"]
    assert b"contents" not in sample.path.read_bytes()
    assert sample.path.stat().st_mode & 0o777 == 0o600

    times = {}
    for message in sample.messages:
        times.setdefault(message.data[:4], []).append(message.time)
    expected = {(call, reply - call) for call, reply in times.values()}
    assert {(r.start, r.latency) for r in records(sample.path) if r.op > 2} == expected

    report = trace("replay", sample.path, lab.directory(), "--pipeline", "4")
    assert report["differences"] == [] and report["operations"]["write"] == 30


FRAMINGS = {
    "VLAN": (Wire(vlans=1), pcap, {"nanoseconds": False}),
    "two VLANs, IPv6": (Wire(vlans=2, **IPV6), pcap, {}),
    "big-endian": (Wire(port=20490), pcap, {"order": ">"}),
    "pcapng": (Wire(), pcapng, {}),
    "big-endian pcapng": (Wire(link=capture.COOKED), pcapng, {"order": ">"}),
    "cooked 2": (Wire(link=capture.COOKED2, **IPV6), pcap, {}),
    "raw": (Wire(link=capture.RAW), pcap, {}),
    "loopback": (Wire(link=capture.NULL, segment=60000), pcap, {}),
    "record fragments": (Wire(record_fragment=900, segment=333), pcap, {}),
    "sequence wraps": (Wire(first_sequence=2**32 - 100_000), pcap, {}),
    "UDP": (Wire(udp=True, port=7), pcap, {}),
    "UDP, IPv6": (Wire(udp=True, **IPV6), pcap, {}),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_every_framing_gives_the_same_trace(sample, framing):
    wire, container, options = FRAMINGS[framing]
    assert sample.load(container(wire.packets(sample.messages), wire.link, **options)) == {}
    assert sample.essence() == sample.records
    assert trace("summary", sample.path)["clients"][0]["address"] == wire.client


@pytest.mark.long
@pytest.mark.parametrize("framing", FRAMINGS)
def test_tshark_reads_those_framings_alike(samples, framing):
    wire, container, options = FRAMINGS[framing]
    wire, sample = replace(wire, port=2049), samples["3"]
    sample.capture.write_bytes(container(wire.packets(sample.messages), wire.link, **options))
    assert tshark_counts(sample.capture) == sample.counts


@pytest.mark.parametrize("udp", [False, True])
@pytest.mark.sanitize
def test_repeated_and_reordered_packets(sample, udp):
    chance = random.Random(1)
    packets = Wire(udp=udp).packets(sample.messages)
    packets += chance.sample(packets, 100)
    packets.sort(key=lambda packet: (packet.message, packet.message >= 0 and chance.random()))
    if not udp:  # a repeated SYN comes after the handshake too
        packets.insert(20, packets[0])
    skipped = sample.load(pcap(packets))
    assert skipped["repeated_packets"] > 50
    assert set(skipped) <= {"repeated_packets", "repeated_calls", "lost_datagrams"}
    assert sample.essence() == sample.records


def test_a_loss_inside_file_data_costs_nothing(sample):
    transfers = sample.transfers(True) + sample.transfers(False)
    skipped = sample.load(sample.without(lambda p: p.message in transfers and p.part in (3, 4, 8)))
    assert skipped == {"lost_bytes": 40 * 3 * 1448}
    assert sample.essence() == sample.records


@pytest.mark.parametrize("udp", [False, True])
def test_a_call_without_its_end_still_meets_its_reply(samples, udp):
    sample = samples["3"]
    writes, last = sample.transfers(True), PIECE // 1448
    packets = Wire(udp=udp).packets(sample.messages)
    skipped = sample.load(pcap([p for p in packets if p.message not in writes or p.part != last]))
    assert set(skipped) == {"lost_datagrams" if udp else "lost_bytes"}
    assert sample.essence() == sample.records


def test_a_lost_start_costs_one_call(sample):
    victim = sample.transfers(True)[4]
    skipped = sample.load(sample.without(lambda p: p.message == victim and p.part == 0))
    rest = len(sample.messages[victim].data) + 4 - 1448
    assert skipped == {"lost_bytes": 1448, "skipped_bytes": rest, "stray_replies": 1}
    assert mix(sample.path)["write"] == 29 and mix(sample.path)["read"] == 10


def test_a_lost_reply_leaves_its_call_without_a_result(sample, lab):
    def not_compared():
        report = trace("replay", sample.path, lab.directory(), "--pipeline", "4")
        assert report["differences"] == []
        return report["not_compared"]

    sample.load(pcap(sample.packets))
    before, victim = not_compared(), sample.transfers(False)[2]
    skipped = sample.load(sample.without(lambda p: p.message == victim))
    assert skipped["unanswered_calls"] == 1
    assert mix(sample.path) == sample.counts
    assert not_compared() == before + 1


@pytest.mark.parametrize("segment", [1448, 7])
@pytest.mark.sanitize
def test_a_start_in_mid_stream(sample, lab, segment):
    first = sample.transfers(True)[27]
    packets = Wire(segment=segment).packets(sample.messages[first:])
    skipped = sample.load(pcap([p for p in packets if p.message > 0 or p.part > 2]))
    assert set(skipped) == {"skipped_bytes"}
    assert mix(sample.path)["write"] == 2
    assert trace("replay", sample.path, lab.directory(), "--pipeline", "4")["differences"] == []


@pytest.mark.sanitize
def test_a_short_snapshot_length(sample):
    assert sample.load(pcap(snapped(sample.packets, 400)))["cut_packets"] > 500
    summary = trace("summary", sample.path)
    assert (summary["writes"]["bytes"], summary["reads"]["bytes"]) == (30 * PIECE, 10 * PIECE)

    sample.capture.write_bytes(pcap(snapped(sample.packets, 64)))
    result = pvnfs("trace", "import", sample.capture, "-o", sample.path, status=1)
    assert "snapshot length" in result.stderr


@pytest.mark.parametrize("service", ["krb5", "krb5i", "krb5p"])
def test_kerberos(sample, service):
    """The messages as RPCSEC_GSS lays them out, with made-up checksums."""
    number = ["krb5", "krb5i", "krb5p"].index(service) + 1
    checksum = struct.pack(">I", 28) + bytes(28)

    def wrap(message):
        data = message.data
        if message.is_call:
            body = data[40 + struct.unpack_from(">I", data, 28)[0] :]
            head = data[:24] + struct.pack(">9I", 6, 24, 1, 0, 9, number, 4, 1, 6) + checksum
        else:
            head, body = data[:12] + struct.pack(">I", 6) + checksum + bytes(4), data[24:]
        if service != "krb5":
            body = struct.pack(">II", 4 + len(body), 9) + body + checksum
        return replace(message, data=head + body)

    data = pcap(Wire().packets([wrap(message) for message in sample.messages]))
    if service == "krb5p":
        sample.capture.write_bytes(data)
        result = pvnfs("trace", "import", sample.capture, "-o", sample.path, status=1)
        assert "encrypted with krb5p" in result.stderr
    else:
        assert sample.load(data) == {}
        assert sample.essence() == sample.records


def test_attributes_after_a_clone_are_not_the_sources(samples):
    def words(*numbers):
        return struct.pack(f">{len(numbers)}I", *numbers)

    call = words(1, 0, 2, 100003, 4, 1, 0, 0, 0, 0, 0, 2, 5, 22, 4, 111, 32, 22, 4, 222)
    call += words(71, *[0] * 13, 4096, 9, 1, 1 << 4)
    reply = words(1, 1, 0, 0, 0, 0, 0, 0, 5, 22, 0, 32, 0, 22, 0, 71, 0, 9, 0, 1, 1 << 4, 8, 0, 777)
    sample, messages = samples["3"], [(0, True, call), (1000, False, reply)]
    assert sample.load(pcap(Wire().packets([capture.Message(*m) for m in messages]))) == {}
    source, _, target, clone, getattr_ = records(sample.path)[:5]
    assert (clone.object, clone.other, clone.count) == (source.object, target.object, 4096)
    assert (clone.file_size, getattr_.file_size, getattr_.object) == (0, 777, target.object)


def test_other_traffic_is_passed_over(sample):
    noise = random.Random(2).randbytes
    chatter = [capture.Message(m.time, m.is_call, noise(300)) for m in sample.messages]
    packets = sample.packets + Wire(port=443).packets(chatter) + Wire(udp=True).packets(chatter)
    assert sample.load(pcap(sorted(packets, key=lambda packet: packet.time))) == {}
    assert sample.essence() == sample.records


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_file_that_is_cut_short(sample, container):
    data = container(sample.packets[:500])
    sample.load(data[:-30])
    assert sample.report["cut_short"] and sample.report["packets"] == 499
    assert 10 < mix(sample.path)["write"] < 30

    piped = pvnfs("trace", "import", "-", "-o", sample.path, input=data[:-30], text=False)
    assert b"ends in the middle of packet 500" in piped.stderr


@pytest.mark.parametrize(
    ("container", "options"),
    [
        (pcap, {"order": ">", "nanoseconds": False}),
        (pcapng, {}),
        (pcapng, {"order": ">", "digits": 9}),
        (pcapng, {"digits": 7}),
    ],
)
@pytest.mark.sanitize
@pytest.mark.threads
def test_a_mapped_file_reads_as_a_pipe_does(samples, container, options):
    """It is longer than the window, and libpcap must take over at a packet that is too long."""
    sample = samples["4.2"]
    wires = [Wire(client_port=n + 1, segment=(9000, 60000)[n % 2]) for n in range(12)]
    packets = [packet for wire in wires for packet in wire.packets(sample.messages)]
    packets[-50] = replace(packets[-50], data=packets[-50].data + bytes(9))
    data = container(packets, **options)
    assert len(data) > 9 << 20 and sample.load(data) == {}
    mapped = sample.path.read_bytes()
    pvnfs("trace", "import", "-", "-o", sample.path, input=data, text=False)
    assert sample.path.read_bytes() == mapped and mix(sample.path)["write"] == 12 * 30


def test_damage_fails_but_keeps_what_came_before(sample):
    sample.load(pcap(sample.packets[:500]) + b"\xff" * 5000, status=1)
    assert sample.report["packets"] == 500 and mix(sample.path)["write"] > 10


@pytest.mark.parametrize("verb", ["import", "clients"])
def test_foreign_files(samples, tmp_path, verb):
    sample = samples["3"]
    sample.load(pcap(sample.packets))
    output = ["-o", tmp_path / "out"] if verb == "import" else []
    for data, complaint in (
        (b"", "is empty"),
        (b"some text\n" * 10, "not a pcap or pcapng"),
        (gzip.compress(pcap(sample.packets[:9])), "zcat"),
        (sample.path.read_bytes(), "is a trace"),
        (pcap([]), "no NFSv3 or NFSv4 operation in its 0 packets"),
        (pcap(sample.packets, link=105), "802.11"),
    ):
        (tmp_path / "in").write_bytes(data)
        assert complaint in pvnfs("trace", verb, tmp_path / "in", *output, status=1).stderr
        assert os.listdir(tmp_path) == ["in"]


def test_the_capture_is_not_overwritten(samples):
    sample, data = samples["3"], pcap(samples["3"].packets)
    sample.capture.write_bytes(data)
    result = pvnfs("trace", "import", sample.capture, "-o", sample.capture, status=1)
    assert "is not a trace" in result.stderr and sample.capture.read_bytes() == data
