"""Runs a job with the native generator, which takes the place of a guest."""

from contextlib import ExitStack

from .catalog import Kind, Route
from .host import Host, find_virtiofsd
from .layout import DATA
from .plan import Job
from .processes import PATIENCE, Word, pvnfs_json
from .results import Measure


def job_options(job: Job, seconds: float) -> list[Word]:
    """As both `pvnfs bench load` and `pvnfs bench fio` take them."""
    words: list[Word] = ["--workload", job.workload, "--size", str(job.size)]
    words += ["--workers", str(job.workers)] if job.workers else []
    words += ["--depth", "1"] if job.workload == "fsync" else []
    return [*words, "--seconds", f"{seconds:f}"]


class Native:
    emulated = False

    def __init__(self, host: Host) -> None:
        self.host = host

    def prepare(self, route: Route) -> None:
        if route.kind is Kind.PVNFS:
            self.host.share(route)
        elif route.kind is Kind.DISK:
            self.host.check_disk(route)
        elif route.kind is Kind.VIRTIOFSD:
            find_virtiofsd(self.host.options.virtiofsd)
            self.host.mount(route)

    def target(self, route: Route, stack: ExitStack) -> list[Word]:
        """A disk's run overwrites its file system, so guests must have had their turn."""
        host = self.host
        if route.kind is Kind.DISK:
            return ["--blk-socket-path", stack.enter_context(host.storage_daemon(route))]
        if route.kind is Kind.DIRECT:
            return ["--direct", host.link.url(route.folder), *host.link.nas.login, "--file", DATA]
        if route.kind is Kind.PVNFS:
            return ["--socket-path", host.share(route).socket, "--file", DATA]
        return ["--socket-path", stack.enter_context(host.virtiofsd(route)), "--file", DATA]

    def load(self, route: Route, words: list[Word], seconds: float) -> Measure:
        with ExitStack() as stack:
            words = [*self.target(route, stack), *words, "--no-fill", "--yes"]
            words += ["--timeout", str(PATIENCE)]
            inside = self.host.wiring.host.enter
            report = pvnfs_json(
                "bench", "load", *words, inside=inside, patience=seconds + 3 * PATIENCE
            )
        latency = report["latency_us"]
        return Measure(report["iops"], report["bytes_per_second"], latency["p50"], latency["p99"])

    def measure(self, route: Route, job: Job, seconds: float) -> Measure:
        return self.load(route, job_options(job, seconds), seconds)
