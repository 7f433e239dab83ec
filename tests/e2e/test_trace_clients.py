"""`pvnfs trace clients` and `summary`, on made-up NFSv3 traffic whose answers are known."""

import random
import struct
import sys
from dataclasses import replace

import pytest
from harness.capture import COOKED, Message, Wire, pcap
from harness.programs import PVNFS, pvnfs, run
from harness.trace import records, trace

READ, WRITE = 6, 7
BLOCK = 4096
SERVICE_US = 40
MASKED = Wire(client_port=40000)  # as by NAT in a program


def opaque(data):
    return struct.pack(">I", len(data)) + data + bytes(-len(data) % 4)


def transfers(steps, turnaround_us=30, host="box", start_us=0, uid=4711):
    """`steps` are (READ or WRITE, block number). `turnaround_us` may depend on the step."""
    messages, now = [], start_us
    for number, (procedure, block) in enumerate(steps):
        xid = start_us + number
        who = bytes(4) + opaque(host.encode()) + struct.pack(">III", uid, uid + 1, 0)
        call = struct.pack(">7I", xid, 0, 2, 100003, 3, procedure, 1) + opaque(who) + bytes(8)
        call += opaque(b"the file handle") + struct.pack(">QI", block * BLOCK, BLOCK)
        reply = struct.pack(">II", xid, 1) + bytes(24)
        if procedure == READ:
            reply += struct.pack(">II", BLOCK, 0) + opaque(bytes(BLOCK))
        else:
            call += bytes(4) + opaque(bytes(BLOCK))
            reply += struct.pack(">IIIQ", 0, BLOCK, 0, 0)
        messages += [Message(now * 1000, True, call)]
        messages += [Message((now + SERVICE_US) * 1000, False, reply)]
        now += SERVICE_US + (turnaround_us(number) if callable(turnaround_us) else turnaround_us)
    return messages


def reads(blocks):
    return [(READ, block) for block in blocks]


@pytest.fixture
def capture_of(tmp_path):
    def write(*conversations):
        packets = []
        for number, (wire, messages) in enumerate(conversations):
            own = replace(wire, client_port=wire.client_port + number, segment=9000)
            packets += own.packets(messages)
        packets.sort(key=lambda packet: packet.time)
        (tmp_path / "capture").write_bytes(pcap(packets, conversations[0][0].link))
        return tmp_path / "capture"

    return write


PREFIXES = {
    "KVM": ["52:54:00"],
    "VMware": ["00:50:56", "00:0c:29", "00:05:69", "00:1c:14"],
    "Hyper-V": ["00:03:ff", "00:15:5d"],
    "Xen": ["00:16:3e"],
    "VirtualBox": ["08:00:27"],
    "Parallels": ["00:1c:42"],
    "Virtual Iron": ["00:0f:4b"],
    "Proxmox": ["bc:24:11"],
    "oVirt": ["00:1a:4a"],
    "Nutanix": ["50:6b:8d"],
    "bhyve": ["58:9c:fc"],
    "Oracle VM": ["00:21:f6"],
    "Virtuozzo": ["00:18:51"],
    None: ["52:54:01", "fa:16:3e"],
}


@pytest.mark.parametrize("wire", [Wire(), Wire(link=COOKED)])
def test_address_prefixes(capture_of, wire):
    pairs = [(name, prefix) for name, prefixes in PREFIXES.items() for prefix in prefixes]
    wires = [
        replace(wire, mac=f"{prefix}:01:02:03", client=f"192.0.2.{10 + number}")
        for number, (_, prefix) in enumerate(pairs)
    ]
    report = trace("clients", capture_of(*((wire, transfers(reads([0]))) for wire in wires)))
    assert [(c["hypervisor"], c["verdict"]) for c in report["clients"]] == [
        (name, "virtual" if name else "unknown") for name, _ in pairs
    ]
    assert report["hosts"] == []


@pytest.mark.parametrize(
    ("wire", "steps", "turnaround", "verdict", "evidence"),
    [
        (MASKED, reads(range(200)), 45, "physical", "48.3 (native)"),
        (MASKED, reads(range(200)), 105, "unknown", "28.3 (virtio, bridged)"),
        (MASKED, reads(range(200)), 304, "virtual", "11.9 (virtio, behind NAT)"),
        (Wire(hop_limit=63), reads(range(200)), 361, "virtual", "10.2 (RTL8139, bridged)"),
        (Wire(hop_limit=127), reads(range(200)), 850, "virtual", "4.6 (RTL8139, behind NAT)"),
        (Wire(mac="52:54:00:00:00:01"), reads(range(200)), 20, "virtual", "belongs to KVM"),
        (Wire(mac="52:54:00:00:00:01", hop_limit=63), reads(range(200)), 20, "physical", "router"),
        (Wire(hop_limit=58), reads(range(200)), 850, "unknown", "distance"),
        (MASKED, reads(range(50)), 850, "unknown", "too few calls"),
        (MASKED, reads(range(200)), 20_000, "unknown", "pauses"),
        (MASKED, reads(range(200)), lambda n: 400 if n % 40 else 20, "unknown", "at times"),
        (MASKED, [(WRITE, 0)] * 200, 850, "unknown", "no run of small reads"),
        (MASKED, reads(range(200)), -10, "unknown", "too few calls"),
        (Wire(), reads(range(5)), 850, "physical", "it alone uses that card"),
        (Wire(), reads(range(200)), 105, "physical", "it alone uses that card"),
        (Wire(), reads(range(200)), 850, "unknown", "never has the pace"),
        (Wire(), reads(range(200)), 20_000, "unknown", "never has the pace"),
        (Wire(), reads(range(200)), lambda n: 400 if n % 40 else 20, "physical", "it alone"),
        (MASKED, reads(range(5)), 850, "unknown", "NAT would choose"),
        (Wire(mac="02:00:00:00:00:01"), reads(range(5)), 850, "unknown", "made up locally"),
    ],
)
def test_the_verdict(capture_of, wire, steps, turnaround, verdict, evidence):
    messages = sorted(transfers(steps, turnaround), key=lambda message: message.time)
    [client] = trace("clients", capture_of((wire, messages)))["clients"]
    assert client["verdict"] == verdict
    assert evidence in "\n".join(client["evidence"])


def test_a_card_that_several_clients_use_proves_nothing(capture_of):
    wires = Wire(), Wire(client="192.0.2.11")
    report = trace("clients", capture_of(*((wire, transfers(reads([0]))) for wire in wires)))
    assert [client["verdict"] for client in report["clients"]] == ["unknown", "unknown"]


@pytest.mark.sanitize
def test_hosts_and_what_their_caches_would_save(capture_of):
    nat, other = Wire(client="192.0.2.20", hop_limit=63), Wire(client="192.0.2.30")
    hyper_v = [Wire(client=f"192.0.2.4{n}", mac=f"00:15:5d:02:28:0{n}") for n in (1, 2)]
    routed = replace(other, client="198.51.100.5", hop_limit=63)
    second = 10**6
    capture = capture_of(
        (replace(nat, mac="3c:ec:ef:00:00:20"), transfers(reads(range(200)), 400, "one\x1b[2J")),
        (other, transfers([(WRITE, block) for block in range(30)], start_us=second)),
        (nat, transfers(reads([*range(300), *range(10)]), 400, "two", 2 * second)),
        (hyper_v[0], transfers(reads(range(5)), start_us=3 * second)),
        (hyper_v[1], transfers(reads(range(7)), start_us=4 * second)),
        (routed, transfers(reads(range(1000, 1200)), 400, start_us=5 * second)),
    )
    report = trace("clients", capture)
    assert [host["clients"] for host in report["hosts"]] == [[1, 3], [4, 5], [6]]
    figures = [
        (saving["reads"], saving["removed_reads"], saving["removed_by_sharing"])
        for saving in [*report["hosts"], report["all_virtual"]]
    ]
    assert figures == [(510, 180, 170), (12, 5, 5), (200, 0, 0), (722, 192, 182)]

    text = pvnfs("trace", "clients", capture).stdout
    assert "removed 180 of 510 reads" in text and "one\\x1b[2J" in text and "\x1b" not in text


def test_random_reads_are_not_sequential_but_interleaved_scans_are(capture_of, tmp_path):
    def share_of(blocks):
        trace("import", capture_of((Wire(), transfers(reads(blocks)))), "-o", tmp_path / "trace")
        share = trace("summary", tmp_path / "trace")["reads"]["sequential_share"]
        (tmp_path / "trace").unlink()
        return share

    assert share_of(random.Random(1).choices(range(2000), k=4000)) < 0.05
    assert share_of([scan * 100 + at for at in range(50) for scan in range(64)]) > 0.97


@pytest.mark.sanitize
def test_the_summarys_figures(capture_of, tmp_path):
    steps = reads(range(100)) * 3 + [(WRITE, 500 + 2 * n) for n in range(100)] + reads([698] * 100)
    trace("import", capture_of((Wire(), transfers(steps))), "-o", tmp_path / "trace")
    sizes = ["--cache-size=400K", "--cache-size", "396K", "--cache-size", "4K"]
    summary = trace("summary", tmp_path / "trace", *sizes)
    assert summary["operations"] == {"read": 400, "write": 100}
    assert summary["read_share"] == 0.8
    assert summary["reads"]["sizes"] == [{"up_to": BLOCK, "count": 400}]
    assert summary["reads"]["sequential_share"] == 0.75
    assert summary["writes"]["sequential_share"] == 0
    assert summary["working_set_bytes"] == 200 * BLOCK
    assert summary["latency_us"]["read"]["p99"] == pytest.approx(SERVICE_US, rel=0.01)
    assert [(cache["size"] // 1024, cache["hit_rate"]) for cache in summary["caches"]] == [
        (4, 0.25),
        (396, 0.25),
        (400, 0.75),
    ]
    text = pvnfs("trace", "summary", tmp_path / "trace").stdout
    assert "16.0 MiB     75.0%" in text and "192.0.2.10 box" in text


def test_addresses_are_anonymized_and_one_client_replays(capture_of, tmp_path, lab):
    capture = capture_of(
        (Wire(), transfers(reads(range(3)), host="payroll")),
        (Wire(client="192.0.2.11"), transfers(reads(range(5)), host="mail", uid=0)),
    )
    plain, hidden = tmp_path / "plain", tmp_path / "hidden"
    trace("import", capture, "-o", plain)
    assert trace("replay", plain, lab.directory(), "--client", "mail")["total"] == 5
    assert trace("replay", plain, lab.directory(), "--client", "192.0.2.10")["total"] == 3
    result = pvnfs("trace", "replay", plain, lab.directory(), "--client", "x", status=1)
    assert "no client 'x'" in result.stderr

    pvnfs("trace", "anonymize", plain, "-o", hidden)
    for secret in b"192.0.2", b"payroll", b"mail":
        assert secret in plain.read_bytes() and secret not in hidden.read_bytes()
    assert hidden.read_bytes()[16:24] == bytes(8) != plain.read_bytes()[16:24]
    users = {record.uid for record in records(hidden) if record.op > 2}
    assert len(users) == 2 and not users & {0, 4711}
    assert len({client["address"] for client in trace("summary", hidden)["clients"]}) == 2


@pytest.mark.long
def test_memory_does_not_grow_with_the_capture(tmp_path):
    def peak_kib(count):
        """Every other reply is lost, and every hundredth segment of the calls."""
        messages = transfers([(WRITE, number) for number in range(count)])
        packets = Wire().packets(messages)
        kept = [p for at, p in enumerate(packets) if p.message % 4 != 3 and at % 100 != 99]
        (tmp_path / "capture").write_bytes(pcap(kept))
        command = [PVNFS, "trace", "import", tmp_path / "capture", "-o", tmp_path / "trace"]
        script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True);"
        script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        return int(run(sys.executable, "-c", script, *command).stdout.split()[-1])

    assert peak_kib(100_000) < 64 * 1024
