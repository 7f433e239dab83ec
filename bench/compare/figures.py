"""Medians, ratios and the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, linear_regression, median

from .plan import Job
from .results import Delayed, Results, Run


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        return Spread(median(values), min(values), max(values))


@dataclass(frozen=True)
class Cell:
    """The paths that took turns at one job."""

    runner: str
    network: str
    job: Job


@dataclass
class Point:
    delay_us: int
    direct_us: float
    pvnfs_us: float
    added_us: Spread


@dataclass
class Fit:
    """pvnfs = direct + constant_us + proportion * direct, by least squares."""

    constant_us: float
    proportion: float
    r_squared: float
    points: list[Point]


def amount(value: float) -> str:
    """To three digits or so."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"


class Figures:
    def __init__(self, results: Results) -> None:
        self.results, self.plan = results, results.plan
        self.cells: dict[Cell, dict[str, list[Run]]] = {}
        for run in results.runs:
            paths = self.cells.setdefault(Cell(run.runner, run.network, run.job), {})
            paths.setdefault(run.path, []).append(run)
        self.emulated = any(run.emulated for run in results.runs)

    def runs(self, cell: Cell, path: str) -> list[Run]:
        return self.cells.get(cell, {}).get(path, [])

    def rate(self, cell: Cell, path: str) -> Spread | None:
        runs = self.runs(cell, path)
        return Spread.of([run.measure.rate for run in runs]) if runs else None

    def ratio(self, cell: Cell, over: str, under: str) -> Spread | None:
        """Of the medians, with the range of the ratios in single rounds."""
        top, bottom = (
            {run.round: run.measure.rate for run in self.runs(cell, path)} for path in (over, under)
        )
        rounds = [top[number] / bottom[number] for number in top if number in bottom]
        if not rounds:
            return None
        middle = median(top.values()) / median(bottom.values())
        return Spread(middle, min(*rounds, middle), max(*rounds, middle))

    def database_cells(self, runner: str, network: str) -> list[Cell]:
        """One for each number of workers; failing those, the plain workload's."""
        cells = [Cell(runner, network, job) for job in self.plan.workers_jobs()]
        cells = [cell for cell in cells if cell in self.cells and "workers" in self.plan.parts]
        return cells or [Cell(runner, network, self.plan.job("db"))]

    def place(self, runner: str) -> str:
        return "emulated guest" if runner == "guest" and self.emulated else runner

    def where(self, runner: str) -> str:
        if runner == "native":
            return "at native speed"
        return "in an emulated guest" if self.emulated else "in a guest"


def point(delay_us: int, runs: list[Delayed]) -> Point | None:
    direct, ours = (
        {run.round: run.p50_us for run in runs if (run.delay_us, run.path) == (delay_us, path)}
        for path in ("direct", "pvnfs")
    )
    added = [ours[number] - direct[number] for number in ours if number in direct]
    if not added:
        return None
    near, far = median(direct.values()), median(ours.values())
    return Point(delay_us, near, far, Spread(far - near, min(added), max(added)))


def fit(runs: list[Delayed]) -> Fit | None:
    delays = sorted({run.delay_us for run in runs})
    points = [one for delay in delays if (one := point(delay, runs))]
    direct, ours = [one.direct_us for one in points], [one.pvnfs_us for one in points]
    try:
        line = linear_regression(direct, ours)
        return Fit(line.intercept, line.slope - 1, correlation(direct, ours) ** 2, points)
    except StatisticsError:  # fewer than two different points
        return None


def fits_by_round(runs: list[Delayed]) -> list[Fit]:
    numbers = sorted({run.round for run in runs})
    return [one for number in numbers if (one := fit([run for run in runs if run.round == number]))]
