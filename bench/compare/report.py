"""Writes the report: one page that needs nothing else, and each of its plots as a file."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from . import plots, storage, verdicts
from .catalog import NETWORKS, ROUTES, WORKLOADS, workload_named
from .counters import COUNTS, STAGES
from .figures import Cell, Figures, Spread, amount, fit, fits_by_round
from .markup import Html, join, table, tag
from .plan import Job
from .processes import say
from .results import Results, Skip, save, write_whole
from .verdicts import Verdict

PAGE = "report.html"
PLOT_NAME = re.compile(
    rf"(overhead|stages|(workers|icf\d+|{'|'.join(WORKLOADS)})-(guest|native))\.svg"
)
EMULATED = (
    "The guest was emulated, without KVM. The emulator slows every path in it, and most of all "
    "those that run much of the guest's kernel, such as its NFS client. Compare such figures only "
    "with each other. The direct client is never emulated."
)
Blocks = Iterator[Html]


def times(ratio: Spread | None) -> Html:
    if not ratio:
        return Html("")
    rounds = f" ({amount(ratio.least)} to {amount(ratio.most)})" if ratio.least < ratio.most else ""
    return join([tag("b", f"{amount(ratio.median)}x"), tag("span", rounds, style="faint")])


def badge(verdict: Verdict) -> Html:
    style = {"met": "good", "reproduced": "good", "missed": "bad"}
    word, _, why = verdict.verdict.partition(": ")
    notes = [why] if why else []
    notes += ["rounds disagree"] if verdict.ratio and not verdict.clear else []
    mark = tag("span", word, style=style.get(word, "warm" if word == "refuted" else "plain"))
    return join([mark, *(tag("div", note, style="faint") for note in notes)])


def job_text(figures: Figures, cell: Cell) -> str:
    job = cell.job
    workers = f", {job.workers} workers" if (job.workers or 1) > 1 else ""
    size = f", {storage.size_text(job.size)}" if job.size != figures.plan.size else ""
    return workload_named(job.workload).title + workers + size


class Page:
    def __init__(self, results: Results) -> None:
        self.results, self.plan, self.figures = results, results.plan, Figures(results)
        self.plots: dict[str, str] = {}

    def plot(self, name: str, drawing: str | None) -> Blocks:
        if drawing:
            self.plots[f"{name}.svg"] = drawing
            yield tag("figure", Html(drawing))

    def targets(self) -> Blocks:
        if "guest" not in self.plan.runners:
            return
        where = self.figures.where("guest")
        yield tag("p", f"pvnfs without a cache, {where}, against the rival's fastest form.")
        yield table(
            ["Target", "Network", "Fastest rival", ">pvnfs over it", "Verdict"],
            (
                [one.text, one.network, ROUTES[one.under].title, times(one.ratio), badge(one)]
                for one in verdicts.targets(self.figures)
            ),
        )

    def losses(self) -> Blocks:
        figures = self.figures
        if not (losses := verdicts.losses(figures)):
            yield tag("p", "No rival that was measured had a higher median than pvnfs.")
            return
        yield tag(
            "p",
            "Each case in which a rival's median beats that of pvnfs without a cache, with the "
            "fastest such rival. The last column is that rival over pvnfs's faster cached path. "
            "A range that takes in 1 means that pvnfs won a round.",
        )
        yield table(
            ["Workload", "Where", "Network", "Rival", ">Over pvnfs", ">With a cache"],
            (
                [job_text(figures, loss.cell), figures.place(loss.cell.runner), loss.cell.network]
                + [ROUTES[loss.rival].title, times(loss.ratio), times(loss.best_cached)]
                for loss in losses
            ),
        )

    def claims(self) -> Blocks:
        yield tag(
            "p",
            "Each claim is judged on the database workload, with the direct client as NFS. The "
            "ratio is the middle one over the numbers of workers, or for “up to” the largest. "
            f"Within a factor of {verdicts.TOLERANCE} of the published ratio, it is reproduced.",
        )
        yield table(
            ["Claim", "Measured", "Ratio of IOPS", ">", "Verdict"],
            (
                [one.text, self.figures.place(one.runner)]
                + [tag("code", f"{one.over} / {one.under}"), times(one.ratio), badge(one)]
                for one in verdicts.claims(self.figures)
            ),
        )
        for runner in self.plan.runners if "workers" in self.plan.parts else ():
            yield from self.plot(f"workers-{runner}", plots.workers(self.figures, runner))
            yield from self.details(runner, self.plan.workers_jobs())

    def detail(self, cell: Cell, path: str, rate: Spread) -> list[str]:
        runs = self.figures.runs(cell, path)

        def middle(values: list[float | None], scale: float = 1) -> str:
            known = [value * scale for value in values if value is not None]
            return amount(median(known)) if known else ""

        return [
            cell.network,
            str(cell.job.workers or ""),
            plots.label(self.figures, cell.runner, path),
            amount(rate.median),
            f"{amount(rate.least)} to {amount(rate.most)}",
            str(len(runs)),
            middle([run.measure.bytes_per_second for run in runs], 2**-20),
            middle([run.measure.p50_us for run in runs]),
            middle([run.measure.p99_us for run in runs]),
            middle([run.daemon.get("hit_rate") for run in runs], 100),
        ]

    def details(self, runner: str, jobs: list[Job]) -> Blocks:
        cells = [Cell(runner, network, job) for network in self.plan.networks for job in jobs]
        rows = [
            self.detail(cell, path, rate)
            for cell in cells
            for path in ROUTES
            if (rate := self.figures.rate(cell, path))
        ]
        if rows:
            unit = workload_named(jobs[0].workload).unit
            heads = ["Network", ">Workers", "Path", f">{unit}", ">Range", ">Runs", ">MiB/s"]
            heads += [">p50, µs", ">p99, µs", ">Cache hits, %"]
            summary = tag("summary", f"The figures {self.figures.where(runner)}")
            yield tag("details", summary, table(heads, rows))

    def workloads(self) -> Blocks:
        for number, name in enumerate(
            self.plan.workloads if "workloads" in self.plan.parts else ()
        ):
            blocks: list[Html] = []
            for runner in self.plan.runners:
                file = f"{name if name in WORKLOADS else f'icf{number + 1}'}-{runner}"
                blocks += self.plot(file, plots.workload(self.figures, runner, name))
                blocks += self.details(runner, [self.plan.job(name)])
            if blocks:
                yield tag("h3", workload_named(name).title)
                yield tag("p", workload_named(name).detail)
                yield from blocks

    def time(self) -> Blocks:
        yield from self.plot("stages", plots.stages(self.figures))
        rows = plots.daemon_rows(self.figures)
        for what, names in ("µs", STAGES), ("Counts", COUNTS):
            lines = [
                [ROUTES[path].title, self.figures.place(cell.runner), cell.network]
                + [amount(medians.get(name, 0)) for name in names]
                for cell, path, medians in rows
                if names.keys() & medians.keys()
            ]
            if lines:
                heads = [f">{title}" for title in names.values()]
                yield table([f"{what} for each request", "Where", "Network", *heads], lines)
        if line := fit(self.results.delayed):
            yield tag("h3", "Overhead over the direct client")
            yield tag(
                "p",
                "A line through the median latencies at each delay gives a constant overhead of ",
                tag("b", f"{line.constant_us:.1f} µs"),
                " and a proportional one of ",
                tag("b", f"{line.proportion:.1%}"),
                f" (R² {line.r_squared:.4f}). Each round alone gives: ",
                "; ".join(
                    f"{one.constant_us:.1f} µs and {one.proportion:.1%}"
                    for one in fits_by_round(self.results.delayed)
                ),
                ".",
            )
            yield from self.plot("overhead", plots.overhead(line))
            yield table(
                [
                    ">Delay asked of the relay, µs",
                    ">Direct, µs",
                    ">Through pvnfs, µs",
                    ">Added, µs",
                ],
                (
                    [
                        f"{one.delay_us:,}",
                        *map(amount, (one.direct_us, one.pvnfs_us, one.added_us.median)),
                    ]
                    for one in line.points
                ),
            )

    def skipped(self) -> Blocks:
        groups: dict[tuple[bool, str, str], list[Skip]] = {}
        for skip in self.results.skipped:
            groups.setdefault((not skip.failed, skip.reason, skip.runner), []).append(skip)
        if groups:
            yield table(
                ["Reason", "Where", "Paths", "Workloads", "Networks"],
                (
                    [
                        join([tag("span", "failed", style="bad") if not fine else "", " ", reason]),
                        runner,
                        *(
                            ", ".join(dict.fromkeys(getattr(skip, name) for skip in skips))
                            for name in ("path", "workload", "network")
                        ),
                    ]
                    for (fine, reason, runner), skips in sorted(groups.items())
                ),
            )

    def machine(self) -> Blocks:
        plan = self.plan
        method = {
            "Runs": f"{plan.rounds} of {plan.seconds:g} s for each figure, with the paths in turn",
            "Networks": "; ".join(NETWORKS[name].title for name in plan.networks),
        }
        facts = self.results.machine | dict(sorted(self.results.setup.items())) | method
        yield table(["Part", "As it ran"], facts.items())

    def notices(self) -> Blocks:
        if not self.results.complete:
            yield tag("p", "This run did not finish. It shows what was measured.", style="notice")
        if failed := dict.fromkeys(skip.path for skip in self.results.skipped if skip.failed):
            yield tag("p", f"Runs failed on {', '.join(failed)}; see below.", style="notice")
        if self.results.busy:
            yield tag(
                "p", "The machine was busy when this started, which spoils figures.", style="notice"
            )
        if self.figures.emulated:
            yield tag("p", EMULATED, style="notice")

    def html(self) -> str:
        results = self.results
        sections = {
            ("targets", "Targets"): self.targets,
            ("losses", "Where pvnfs loses"): self.losses,
            ("claims", "The published result"): self.claims,
            ("workloads", "Workloads"): self.workloads,
            ("time", "Where the time goes"): self.time,
            ("skipped", "What did not run"): self.skipped,
            ("machine", "Machine and method"): self.machine,
        }
        links, body = [], []
        for (name, title), make in sections.items():
            if blocks := list(make()):
                links.append(tag("a", title, href=f"#{name}"))
                body += [tag("h2", title, id=name), *blocks]
        when = f"Started {results.started}; took {results.seconds / 60:.1f} minutes. "
        top = [tag("h1", "pvnfs and its alternatives")]
        top += [tag("p", when, tag("code", results.command), style="faint"), tag("nav", *links)]
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            "<title>pvnfs and its alternatives</title>\n"
            f"<style>\n{Path(__file__).with_suffix('.css').read_text()}</style></head>\n<body>"
            + tag("main", join([*top, *self.notices(), *body], "\n"))
            + "</body></html>\n"
        )


def summary(figures: Figures) -> dict[str, Any]:
    line = fit(figures.results.delayed)
    return {
        "rates": [
            asdict(cell) | {"path": path} | asdict(rate)
            for cell, paths in figures.cells.items()
            for path in paths
            if (rate := figures.rate(cell, path))
        ],
        "claims": [asdict(one) for one in verdicts.claims(figures)],
        "targets": [asdict(one) for one in verdicts.targets(figures)],
        "losses": [asdict(one) for one in verdicts.losses(figures)],
        "overhead": line and asdict(line),
    }


def publish(results: Results, out: Path) -> None:
    page = Page(results)
    save(results, out, summary(page.figures))
    write_whole(out / PAGE, page.html())
    for stale in out.iterdir():
        if PLOT_NAME.fullmatch(stale.name):
            stale.unlink()
    for name, drawing in page.plots.items():
        write_whole(out / name, drawing)
    say(f"the report is {out / PAGE}")
    for one in verdicts.targets(page.figures) + verdicts.claims(page.figures):
        if one.ratio:
            place = f"{page.figures.where(one.runner)}, {one.network}"
            print(f"{one.text} ({place}): {amount(one.ratio.median)}x, {one.verdict}")
    if line := fit(results.delayed):
        print(f"At depth 1 pvnfs adds {plots.fit_text(line)}")
