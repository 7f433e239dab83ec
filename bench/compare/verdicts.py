"""Judges the published claims and pvnfs's targets, and finds where it loses."""

from dataclasses import dataclass

from .catalog import ROUTES, Kind
from .figures import Cell, Figures, Spread

TOLERANCE = 1.25  # a ratio within this factor of the published one reproduces it
NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Claim:
    text: str
    network: str
    faster: str
    slower: str
    published: float
    worst: bool = False  # of the numbers of workers, rather than their median


CLAIMS = (
    Claim("On the slow network a virtual disk equals NFS", "slow", "direct", "disk-raw", 1),
    Claim(
        "On a fast network a virtual disk is up to 3x slower",
        "fast",
        "direct",
        "disk-raw",
        3,
        worst=True,
    ),
    Claim(
        "A guest's NFS client that talks to the hypervisor is 4x slower again",
        "fast",
        "disk-raw",
        "re-export",
        4,
    ),
)


@dataclass(frozen=True)
class Target:
    text: str
    workload: str
    rivals: Kind
    least: float


TARGETS = (
    Target("2x the guest's NFS client on the database workload", "db", Kind.NFS, 2),
    Target("No slower than the guest's NFS client on small files", "smallfiles", Kind.NFS, 1),
    Target("1.5x a virtual disk on the database workload", "db", Kind.DISK, 1.5),
)


@dataclass
class Verdict:
    text: str
    runner: str
    network: str
    over: str  # the paths of the ratio
    under: str
    ratio: Spread | None
    verdict: str
    clear: bool  # every round alone gives the same verdict


@dataclass
class Loss:
    cell: Cell
    rival: str
    ratio: Spread  # the rival's rate over that of pvnfs without a cache
    best_cached: Spread | None  # over that of pvnfs's faster cached path


def judge_claim(figures: Figures, claim: Claim, runner: str) -> Verdict:
    place = claim.text, runner, claim.network, claim.faster, claim.slower
    cells = figures.database_cells(runner, claim.network)
    ratios = [one for cell in cells if (one := figures.ratio(cell, claim.faster, claim.slower))]
    if not ratios:
        return Verdict(*place, None, NOT_MEASURED, False)
    ratios.sort(key=lambda one: one.median)
    ratio = ratios[-1] if claim.worst else ratios[len(ratios) // 2]
    if runner == "guest" and figures.emulated and claim.faster == "direct":
        return Verdict(*place, ratio, "not judged: only one side is emulated", True)
    low, high = claim.published / TOLERANCE, claim.published * TOLERANCE

    def judge(value: float) -> str:
        if low <= value <= high:
            return "reproduced"
        return f"refuted: the gap is {'smaller' if value < low else 'larger'}"

    return Verdict(*place, ratio, judge(ratio.median), judge(ratio.least) == judge(ratio.most))


def claims(figures: Figures) -> list[Verdict]:
    return [
        judge_claim(figures, claim, runner)
        for claim in CLAIMS
        for runner in figures.plan.runners
        if runner == "guest" or not ROUTES[claim.slower].has_card
    ]


def closest(figures: Figures, cell: Cell, paths: list[str]) -> tuple[str, Spread] | None:
    """The fastest of the paths, and the ratio of pvnfs to it."""
    ratios = [(path, one) for path in paths if (one := figures.ratio(cell, "pvnfs", path))]
    return min(ratios, key=lambda pair: pair[1].median) if ratios else None


def judge_target(figures: Figures, target: Target, network: str) -> Verdict:
    cell = Cell("guest", network, figures.plan.job(target.workload))
    if cell not in figures.cells and target.workload == "db":
        cell = figures.database_cells("guest", network)[0]
    rivals = [name for name, route in ROUTES.items() if route.kind is target.rivals]
    place = target.text, "guest", network, "pvnfs"
    if not (found := closest(figures, cell, rivals)):
        return Verdict(*place, rivals[0], None, NOT_MEASURED, False)
    rival, ratio = found
    clear = (ratio.least >= target.least) == (ratio.most >= target.least)
    return Verdict(*place, rival, ratio, "met" if ratio.median >= target.least else "missed", clear)


def targets(figures: Figures) -> list[Verdict]:
    networks = figures.plan.networks
    return [judge_target(figures, target, network) for target in TARGETS for network in networks]


def losses(figures: Figures) -> list[Loss]:
    """The fastest rival wherever one beats pvnfs. The direct client serves no guest."""
    found = []
    rivals = [name for name, one in ROUTES.items() if one.kind not in (Kind.PVNFS, Kind.DIRECT)]
    for cell in figures.cells:
        rival, ours = closest(figures, cell, rivals) or ("", None)
        if ours and ours.median < 1 and (ratio := figures.ratio(cell, rival, "pvnfs")):
            cached = [figures.ratio(cell, rival, name) for name in ROUTES if ROUTES[name].cached]
            best = min(filter(None, cached), key=lambda one: one.median, default=None)
            found.append(Loss(cell, rival, ratio, best))
    return sorted(found, key=lambda loss: -loss.ratio.median)
