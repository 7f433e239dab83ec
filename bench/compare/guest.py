"""Runs a job in a guest. One guest has the devices of every path, and mounts one at a time."""

import json
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .agent import PLACE
from .catalog import CARDS, ROUTES, VIRTIO, Kind, Route, workload_named
from .host import Host
from .layout import DATA
from .nas import Link
from .native import Native, job_options
from .plan import Job, Plan
from .processes import (
    CACHE,
    HELPERS,
    PATIENCE,
    PVNFS,
    Failure,
    Process,
    Stuck,
    Word,
    need,
    run,
    say,
)
from .results import Measure
from .wiring import CONTROL_CARD, Card, card_of

DRIVERS = {VIRTIO: "virtio_net", "rtl8139": "8139cp", "ne2k_pci": "ne2k_pci"}
SYS_POLL = 7
WARM_UP = 0.1  # seconds that do not count, in which an emulator translates the code of a new path


def fetch_kernel(plan: Plan) -> str:
    """Only the generic flavour has the old cards' drivers, and it is three times the size."""
    routes = [ROUTES[name] for names in plan.jobs().values() for name in names]
    generic = any(route.has_card and route.variant != VIRTIO for route in routes)
    name, package = ("-generic", "amd64") if generic else ("", "cloud-amd64")
    folder = CACHE / f"linux-6.12{name}"
    if not (folder / "kernel").exists():
        say(f"fetching a guest kernel into {folder}")
        CACHE.mkdir(parents=True, exist_ok=True)
        fetch: list[Word] = ["sh", HELPERS / "fetch-kernel.sh", f"linux-image-6.12-{package}"]
        run("fetching the kernel (or give --kernel)", [*fetch, folder], patience=None)
    return str(folder / "kernel")


def default_cpus() -> int:
    """An emulated guest's processors take turns on one thread."""
    kvm = os.access("/dev/kvm", os.R_OK | os.W_OK)
    return max(1, min(4, len(os.sched_getaffinity(0)) // 2)) if kvm else 1


def card_arguments(card: Card) -> list[str]:
    backend = f"tap,id={card.tap},ifname={card.tap},script=no,downscript=no"
    if card.model == VIRTIO and os.path.exists("/dev/vhost-net"):
        backend += ",vhost=on"
    return [
        "-netdev",
        backend,
        "-device",
        f"{card.model},netdev={card.tap},mac={card.mac},romfile=",
    ]


def is_polling(process: Process) -> bool:
    with suppress(OSError), open(f"/proc/{process.child.pid}/syscall") as call:
        return call.read().startswith(f"{SYS_POLL} ")
    return False


def read_fio(output: str) -> Measure | None:
    """fio's client prints messages before its JSON."""
    try:
        report = json.JSONDecoder().raw_decode(output, output.index("\n{") + 1)[0]
        job = report["client_stats"][0]
    except (ValueError, LookupError):
        raise Failure(f"fio gave no result: {output.strip()[-300:]}") from None
    sides = [job[side] for side in ("read", "write") if job[side]["total_ios"]]
    if job["error"]:
        raise Failure(f"fio failed: {os.strerror(job['error'])}")
    if not sides:
        return None
    seconds = max(side["runtime"] for side in sides) / 1000
    rate, speed = (sum(side[key] for side in sides) / seconds for key in ("total_ios", "io_bytes"))
    return Measure(rate, speed, *percentiles(sides))


def percentiles(sides: list[dict[str, Any]]) -> tuple[float | None, float | None]:
    """The median and the 99th of reads and writes together, in microseconds."""
    bins = sorted(
        (int(nanoseconds), count)
        for side in sides
        for nanoseconds, count in side["lat_ns"].get("bins", {}).items()
    )

    def at(fraction: float) -> float | None:
        left = fraction * sum(count for _, count in bins)
        for nanoseconds, count in bins:
            if (left := left - count) <= 0:
                return nanoseconds / 1000
        return None

    return at(0.5), at(0.99)


class Guest:
    """Boots when it is first needed, and again after a path has hung it."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.routes: list[Route] = []
        self.links: dict[Route, Link] = {}
        self.running = host.stack.enter_context(ExitStack())
        self.process: Process | None = None
        self.tags: dict[Route, str] = {}
        self.mounts: dict[Route, list[str]] = {}
        self.warm: set[tuple[Kind, str]] = set()
        self.emulated = True
        self.unbootable: Stuck | None = None

    def prepare(self, route: Route) -> None:
        host = self.host
        if route.kind is Kind.DIRECT:
            return
        need("qemu-system-x86_64", "qemu-system-x86")
        need("fio", "fio")
        host.wiring.plug(CONTROL_CARD)
        if route.has_card:
            host.link.need_nfs()
            host.wiring.plug(card_of(route))
            if route.nat:
                host.wiring.start_nat()
            self.links[route] = host.link if route.kind is Kind.NFS else host.re_export(route)
        else:
            Native(host).prepare(route)
        self.routes.append(route)

    def devices(self) -> tuple[list[Word], list[str]]:
        """Returns the options of `pvnfs run`, and those of QEMU."""
        shares: list[Word] = []
        qemu = card_arguments(CONTROL_CARD)
        self.tags = {}
        for route in self.routes:
            if route.has_card:
                qemu += card_arguments(card_of(route))
            elif route.kind is Kind.DISK:
                device = f"virtio-blk-pci,drive={route.name},serial={route.name}"
                qemu += ["-blockdev", self.host.blockdev(route), "-device", device]
            else:
                shares += ["--attach", self.socket_of(route)]
                self.tags[route] = f"mnt{len(self.tags) + 2}"
        return shares, qemu

    def socket_of(self, route: Route) -> Path:
        if route.kind is Kind.PVNFS:
            return self.host.share(route).socket
        return self.running.enter_context(self.host.virtiofsd(route))

    def boot(self) -> None:
        say("booting the guest")
        options = self.host.options
        cpus = options.cpus or default_cpus()
        empty = self.host.work / "empty"
        empty.mkdir(exist_ok=True)
        shares, qemu = self.devices()
        command = [*self.host.wiring.host.enter, PVNFS, "run", empty, *shares]
        command += ["--kernel", options.kernel or fetch_kernel(options.plan), "--cpus", str(cpus)]
        command += [f"--qemu-arg={word}" for word in qemu]
        command += ["--", "env", f"PYTHONPATH=/host{HELPERS}", "/usr/bin/python3", "-BPSm"]
        self.process = self.running.enter_context(Process("the guest", [*command, "compare.agent"]))
        self.mounts, self.warm = {}, set()
        found = self.call("start", list(self.tags.values()), patience=3 * PATIENCE)
        self.emulated = not found["kvm"]
        self.host.facts["Guest"] = (
            f"Linux {found['kernel']}, {cpus} vCPU, 1 GiB, "
            f"{'emulated by QEMU (TCG)' if self.emulated else 'under KVM'}"
        )
        self.connect(CONTROL_CARD, "")
        self.call("serve_fio", CONTROL_CARD.address)

    def boot_or_give_up(self) -> None:
        try:
            self.boot()
        except Failure as failure:
            self.unbootable = Stuck(str(failure))
            raise self.unbootable from None

    def call(self, *request: object, patience: float = PATIENCE) -> Any:
        assert self.process
        try:
            self.process.write_line(json.dumps(request))
            answer = json.loads(self.process.read_line(patience))
        except Failure as failure:
            raise Stuck(str(failure)) from None
        if "error" in answer:
            raise Failure(f"in the guest: {answer['error']}")
        return answer["result"]

    def connect(self, card: Card, namespace: str) -> None:
        self.call("load", [DRIVERS[card.model]])
        self.call("connect", card.mac, card.address, card.gateway, namespace)

    def set_up(self, route: Route) -> list[str]:
        """Returns the arguments of the agent's `mount`."""
        if route.has_card:
            link = self.links[route]
            self.call("load", [f"nfsv{link.nas.version[0]}"])
            self.connect(card_of(route), route.name)
            if route.variant == CARDS["NE2000"]:
                self.call("narrow_window", route.name)
            source, options = link.kernel_mount(route.folder)
            return [source, "nfs", options, route.name]
        if route.kind is Kind.DISK:
            self.call("load", ["virtio_blk", "ext4"])
            return [self.call("disk", route.name), "ext4", "", ""]
        return [self.tags[route], "virtiofs", "", ""]

    def fio(self, job: Job, seconds: float) -> Measure | None:
        """The host's fio only sends the job to the guest's, which has been started already."""
        lines = run("pvnfs bench fio", [PVNFS, "bench", "fio", *job_options(job, seconds)])
        own = [f"filename={PLACE}/{DATA}", "thread", "randrepeat=0", "lat_percentiles=1"]
        own += ["disk_util=0", "clocksource=clock_gettime", "allow_file_create=0"]
        file = self.host.work / "job.fio"
        file.write_text("\n".join([lines.replace("filename=", ";"), *own, ""]))
        command = [*self.host.wiring.host.enter, "fio", "--output-format=json+", "--eta=never"]
        command += [f"--client={CONTROL_CARD.address}", file]
        # The server sleeps for a second if it has read a job before the order to run it is there.
        self.call("pause_fio", True)
        with Process("fio", command, grace=0) as client:
            deadline = time.monotonic() + 1
            client.wait_until(lambda: is_polling(client) or time.monotonic() > deadline)
            self.call("pause_fio", False)
            return read_fio("\n" + client.finish(seconds + PATIENCE))

    def on_one_file(self, job: Job, seconds: float) -> Measure:
        """On a busy machine, a short run's time can be up before its first request."""
        for doublings in range(8):
            if measure := self.fio(job, seconds * 2**doublings):
                return measure
        raise Failure("fio made no request")

    def on_files(self, job: Job, seconds: float) -> Measure:
        done = self.call(job.workload, seconds, patience=3 * seconds + PATIENCE)
        return Measure(done["files"] / done["seconds"], done["bytes"] / done["seconds"])

    def work(self, route: Route, job: Job, seconds: float) -> Measure:
        if route not in self.mounts:
            self.mounts[route] = self.set_up(route)
        of_files = workload_named(job.workload).of_files
        code = route.kind, job.workload if of_files else "fio"
        if code not in self.warm:
            self.warm.add(code)
            self.work(route, job, WARM_UP)
        self.call("mount", *self.mounts[route])
        measure = self.on_files(job, seconds) if of_files else self.on_one_file(job, seconds)
        self.call("unmount")
        return measure

    def measure(self, route: Route, job: Job, seconds: float) -> Measure:
        if route.kind is Kind.DIRECT:
            return Native(self.host).measure(route, job, seconds)
        try:
            if self.unbootable:
                raise self.unbootable
            if not self.process:
                self.boot_or_give_up()
            return self.work(route, job, seconds)
        except Failure:
            self.process = None  # what is left mounted or running would spoil the next run
            self.running.close()
            raise
