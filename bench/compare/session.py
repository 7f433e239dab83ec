"""Takes the paths in turn, and saves each result as it comes."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import TypeVar

from . import counters, linux, storage
from .catalog import NETWORKS, ROUTES, Kind, Network, Route, impossible, workload_named
from .figures import amount
from .guest import Guest
from .host import Host
from .layout import BOOT, DATA, Layout
from .nas import Nas, linked, serving
from .native import Native, job_options
from .options import Options
from .plan import Job
from .processes import PVNFS, Failure, Interruptions, Stuck, Unavailable, Word, run, say
from .results import Delayed, Measure, Results, Run, Skip, save
from .wiring import Wiring, wired

DIRECT, OURS = ROUTES["direct"], ROUTES["pvnfs"]
ONE_READ = "--workload randread --block-size 4K --depth 1 --size 16M"
Turns = dict[Job, list[Route]]
T = TypeVar("T")


def rotated(items: Sequence[T], round_number: int, rounds: int) -> list[T]:
    """Each round starts at another path, so that none is always first."""
    start = max(1, len(items) // rounds) * round_number % max(1, len(items))
    return [*items[start:], *items[:start]]


def check_workloads(options: Options) -> None:
    for job in options.plan.jobs():
        if not workload_named(job.workload).of_files:
            run("reading the workload", [PVNFS, "bench", "fio", *job_options(job, 1)])


class Progress:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.start = total, 0, time.monotonic()

    def step(self, text: str) -> None:
        self.done += 1
        left = (time.monotonic() - self.start) / self.done * (self.total - self.done)
        estimate = f"; about {left / 60:.0f} min left" if self.done > 20 and left > 60 else ""
        say(f"[{self.done}/{self.total}] {text}{estimate}")
        Interruptions.insist()


class Session:
    def __init__(self, options: Options, results: Results, wiring: Wiring, work: Path) -> None:
        self.options, self.results, self.wiring, self.work = options, results, wiring, work
        self.plan = plan = options.plan
        turns = [self.turns(runner, size) for runner in plan.runners for size in plan.sizes()]
        runs = len(plan.networks) * sum(len(routes) for one in turns for routes in one.values())
        runs += 2 * len(plan.delays_us) * ("overhead" in plan.parts)
        self.progress = Progress(runs * plan.rounds)

    def turns(self, runner: str, size: int) -> Turns:
        return {
            job: [
                ROUTES[name]
                for name in names
                if not impossible(runner, ROUTES[name], workload_named(job.workload))
            ]
            for job, names in self.plan.jobs().items()
            if job.size == size
        }

    def note_the_impossible(self) -> None:
        for runner in self.plan.runners:
            for job, names in self.plan.jobs().items():
                for name in names:
                    if reason := impossible(runner, ROUTES[name], workload_named(job.workload)):
                        for network in self.plan.networks:
                            self.note(Skip(runner, network, name, job.workload, reason, False))

    def note(self, skip: Skip) -> None:
        if skip not in self.results.skipped:
            self.results.skipped.append(skip)

    def save(self) -> None:
        self.results.seconds = round(time.monotonic() - self.progress.start, 1)
        save(self.results, self.options.out)

    @contextmanager
    def host(self, nas: Nas, layout: Layout, network: Network, relayed: bool) -> Iterator[Host]:
        with ExitStack() as stack:
            link = stack.enter_context(linked(nas, self.wiring, network, relayed))
            yield Host(
                self.options, self.wiring, layout, link, self.work, self.results.setup, stack
            )

    def probe(self, host: Host, network: Network) -> None:
        """What the network really is: a relay adds more than it is asked to."""
        name = f"The {network.name} network, measured"
        if name not in self.results.setup:
            native, seconds = Native(host), min(self.plan.seconds, 1)
            small = native.load(DIRECT, [*ONE_READ.split(), "--seconds", f"{seconds:f}"], seconds)
            large = native.measure(DIRECT, Job("seqread", host.layout.size, 1), seconds)
            self.results.setup[name] = (
                f"a 4 KiB read takes {small.p50_us:,.0f} µs; "
                f"large reads reach {large.bytes_per_second * 8e-6:,.0f} Mb/s"
            )

    def measure_overhead(self, nas: Nas, layout: Layout) -> None:
        """Even the delay 0 has a relay, so that the points differ in nothing else."""
        plan = self.plan
        seconds = min(plan.seconds, 2)
        words: list[Word] = [*ONE_READ.split(), "--seconds", f"{seconds:f}"]
        for delay in plan.delays_us:
            with self.host(nas, layout, Network("", "", delay), relayed=True) as host:
                for number in range(plan.rounds):
                    for route in rotated([DIRECT, OURS], number, plan.rounds):
                        latency = Native(host).load(route, words, seconds).p50_us or 0
                        self.results.delayed.append(Delayed(delay, route.name, number + 1, latency))
                        self.progress.step(f"{delay} us added: {route.name} {latency:,.0f} us")
                        self.save()

    def layout(self, size: int) -> Layout:
        turns = [one for runner in self.plan.runners for one in self.turns(runner, size).items()]
        used = [route for route in ROUTES.values() if any(route in routes for _, routes in turns)]
        return Layout(size, used, any(job.workload == "bootstorm" for job, _ in turns))

    def heat(self, nas: Nas, layout: Layout, runner: str, network: str) -> None:
        turns = self.turns(runner, layout.size)
        if any(turns.values()):
            with self.host(nas, layout, NETWORKS[network], relayed=False) as host:
                self.probe(host, NETWORKS[network])
                engine: Guest | Native = Guest(host) if runner == "guest" else Native(host)
                Heat(self, engine, runner, network, turns).run()

    def run(self) -> None:
        plan = self.plan
        self.note_the_impossible()
        for size in plan.sizes():
            layout = self.layout(size)
            say(f"making up to {storage.size_text(layout.bytes)} of files on the NAS")
            with serving(self.options, self.wiring, layout, self.work) as nas:
                self.results.setup[f"NAS, for a file of {storage.size_text(size)}"] = (
                    nas.description
                )
                for runner, network in product(plan.runners, plan.networks):
                    self.heat(nas, layout, runner, network)
                if "overhead" in plan.parts and size == plan.size:
                    self.measure_overhead(nas, layout)
        self.results.complete = True


class Heat:
    """All the rounds of one runner on one network."""

    def __init__(
        self, session: Session, engine: Guest | Native, runner: str, network: str, turns: Turns
    ) -> None:
        self.session, self.engine, self.turns = session, engine, turns
        self.runner, self.network = runner, network
        self.rounds = session.plan.rounds
        self.hangs = Counter[Route]()

    def give_up(self, route: Route, jobs: list[Job], failure: Exception, round_number: int) -> None:
        say(f"{route.name} cannot run: {failure}")
        failed = not isinstance(failure, Unavailable)
        for job in jobs:
            if route in self.turns[job]:
                self.turns[job].remove(route)
                self.session.progress.total -= self.rounds - round_number
                place = self.runner, self.network, route.name, job.workload
                self.session.note(Skip(*place, str(failure), failed))
        self.session.save()

    def measure(self, route: Route, job: Job) -> tuple[Measure, dict[str, float]]:
        seconds = self.session.plan.seconds
        if route.kind is not Kind.PVNFS:
            return self.engine.measure(route, job, seconds), {}
        share = self.engine.host.share(route)
        if share.cached and job.workload != "smallfiles":
            share.ask("warm", "default", f"/{BOOT if job.workload == 'bootstorm' else DATA}")
            share.ask("flush")
        before = share.stats()
        measure = self.engine.measure(route, job, seconds)
        after = share.stats()
        if share.cached:
            share.ask("flush")  # or its work in the background would slow the next path
        return measure, counters.per_request(before, after)

    def take_turn(self, route: Route, job: Job, number: int) -> None:
        try:
            measure, daemon = self.measure(route, job)
            if not measure.rate:
                raise Failure("no request finished")
        except (Failure, OSError) as failure:
            self.hangs[route] += isinstance(failure, Stuck)
            hopeless = isinstance(failure, Unavailable) or self.hangs[route] > 1
            self.give_up(route, list(self.turns) if hopeless else [job], failure, number)
            return
        emulated = self.engine.emulated and route != DIRECT
        place = self.runner, self.network, route.name
        self.session.results.runs.append(Run(*place, job, number + 1, emulated, measure, daemon))
        self.session.save()
        workers = f" x{job.workers}" if (job.workers or 1) > 1 else ""
        self.session.progress.step(
            f"{self.runner}, {self.network}, round {number + 1}, {job.workload}{workers}: "
            f"{route.name} {amount(measure.rate)} {workload_named(job.workload).unit}"
        )

    def run(self) -> None:
        for route in dict.fromkeys(route for routes in self.turns.values() for route in routes):
            try:
                if failure := self.engine.host.link.nas.failures.get(route.name):
                    raise failure
                self.engine.prepare(route)
            except (Failure, OSError) as error:
                self.give_up(route, list(self.turns), error, 0)
        for number in range(self.rounds):
            for job, routes in self.turns.items():
                for route in rotated(routes, number, self.rounds):
                    self.take_turn(route, job, number)


def compare(options: Options, results: Results) -> None:
    linux.hide_mounts()
    # The source is mounted in here, so this is a mount that is let go, and not a tree to remove.
    work = Path(tempfile.mkdtemp(prefix=storage.PREFIX, dir="/tmp"))
    linux.call("mount", "none", str(work), "tmpfs", 0, "mode=700")
    try:
        with wired() as wiring:
            Session(options, results, wiring, work).run()
    finally:
        linux.call("umount2", str(work), linux.MNT_DETACH)
        work.rmdir()
