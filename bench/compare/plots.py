"""The report's plots. Each gives SVG, or nothing if there are no figures for it."""

from statistics import median

from . import storage
from .catalog import NETWORKS, ROUTES, workload_named
from .counters import STAGES
from .figures import Cell, Figures, Fit, amount
from .svg import FAINT, INK, WIDTH, Axis, Drawing

COLOURS = {
    "direct": "#7a8494",
    "pvnfs": "#1259c3",
    "pvnfs-warm": "#3d9be9",
    "pvnfs-write-back": "#8cc8f5",
    "disk-raw": "#d9730d",
    "disk-qcow2": "#f2b366",
    "re-export": "#c23a6b",
    "virtiofsd": "#8a5cc7",
}
CARD_COLOUR = "#2f9268"
DASHES = {"virtio": "none", "rtl8139": "8 3", "ne2000": "2 3"}
STAGE_COLOURS = "#7a8494", "#d9730d", "#8a5cc7", "#3d9be9", "#2f9268", "#c23a6b"
SPREAD = "Medians; thin lines run from the least to the most."
ROW = 21
NAMES_END = 170  # pixels


def colour(path: str) -> str:
    return COLOURS.get(path, "#7cc4a0" if ROUTES[path].nat else CARD_COLOUR)


def dashes(path: str) -> str:
    return DASHES[path.split("-")[1]] if path.startswith("nfs-") else "none"


def label(figures: Figures, runner: str, path: str) -> str:
    return ROUTES[path].title + (" (native)" if (runner, path) == ("guest", "direct") else "")


def panels(figures: Figures, left: float, right: float) -> list[tuple[str, float, float]]:
    """A network, and where its panel starts and ends."""
    networks = figures.plan.networks
    width = (right - left) / len(networks)
    return [(one, left + width * at, left + width * (at + 1)) for at, one in enumerate(networks)]


def workload(figures: Figures, runner: str, name: str) -> str | None:
    kind, job = workload_named(name), figures.plan.job(name)
    cells = {network: Cell(runner, network, job) for network in figures.plan.networks}
    paths = [path for path in ROUTES if any(figures.runs(cell, path) for cell in cells.values())]
    if not paths:
        return None
    top, bottom = 84, 84 + ROW * len(paths)
    drawing = Drawing(f"{kind.title}, {figures.where(runner)}: {kind.unit}", SPREAD, bottom + 30)
    for row, path in enumerate(paths):
        weight = 600 if path.startswith("pvnfs") else 400
        text = label(figures, runner, path)
        drawing.text(NAMES_END, top + ROW * row + 15, text, "end", font_weight=weight)
    for network, left, right in panels(figures, NAMES_END + 12, WIDTH):
        rates = [figures.rate(cells[network], path) for path in paths]
        # The direct client is native, and would flatten the bars of an emulated guest.
        off_scale = figures.emulated and runner == "guest" and paths[0] == "direct"
        x = Axis.over([0, *(one.most for one in rates[off_scale:] if one)], left, right - 70)
        drawing.text(left, top - 8, NETWORKS[network].title, font_weight=600)
        drawing.columns(x, top, bottom)
        for row, (path, rate) in enumerate(zip(paths, rates, strict=True)):
            y = top + ROW * row + ROW / 2
            if not rate:
                drawing.text(left + 4, y + 4, "did not run", fill=FAINT)
                continue
            least, middle, most = (
                min(x(one), x.end) for one in (rate.least, rate.median, rate.most)
            )
            drawing.box(left, y - 7, middle - left, 14, colour(path))
            drawing.line([(least, y), (most, y)], INK)
            if x(rate.median) > x.end:
                drawing.line([(x.end - 20, y + 8), (x.end - 14, y - 8)], "#fff", stroke_width=4)
            drawing.text(most + 5, y + 4, amount(rate.median))
    return drawing.finish()


def workers(figures: Figures, runner: str) -> str | None:
    plan = figures.plan
    ratios = {
        (network, path, at): ratio
        for network in plan.networks
        for path in plan.workers_paths
        for at, job in enumerate(plan.workers_jobs())
        if (ratio := figures.ratio(Cell(runner, network, job), path, "direct"))
    }
    paths = [path for path in ROUTES if any(key[1] == path for key in ratios)]
    if len(paths) < 2:
        return None
    top, bottom = 84, 370
    drawing = Drawing(
        f"IOPS over the direct client's, {figures.where(runner)}",
        f"Database workload on one file of {storage.size_text(plan.workers_size)}, "
        f"8 requests in flight for each worker. {SPREAD}",
        bottom + 50,
    )
    y = Axis.over([one.most for one in ratios.values()], bottom, top)
    for network, left, right in panels(figures, 50, WIDTH - 170):
        right -= 44
        step = (right - left) / len(plan.workers)
        xs = [left + step * (at + 0.5) for at in range(len(plan.workers))]
        drawing.text(left, top - 12, NETWORKS[network].title, font_weight=600)
        drawing.rows(y, left, right)
        drawing.text((left + right) / 2, bottom + 36, "workers", "middle", fill=FAINT)
        for x, count in zip(xs, plan.workers, strict=True):
            drawing.text(x, bottom + 17, str(count), "middle", fill=FAINT)
        for number, path in enumerate(paths):
            aside = min(3, step / 2 / len(paths)) * (number - len(paths) / 2)
            points = [(x + aside, ratios.get((network, path, at))) for at, x in enumerate(xs)]
            line = [(x, y(ratio.median)) for x, ratio in points if ratio]
            drawing.line(line, colour(path), stroke_width=2, stroke_dasharray=dashes(path))
            for x, ratio in points:
                if ratio:
                    drawing.line([(x, y(ratio.least)), (x, y(ratio.most))], colour(path))
                    drawing.dot(x, y(ratio.median), colour(path))
    for row, path in enumerate(paths):
        x, middle = WIDTH - 196, top + ROW * row
        ends = [(x, middle), (x + 26, middle)]
        drawing.line(ends, colour(path), stroke_width=3, stroke_dasharray=dashes(path))
        drawing.text(x + 32, middle + 4, label(figures, runner, path))
    return drawing.finish()


def fit_text(fit: Fit) -> str:
    return f"{fit.constant_us:+.1f} µs and {fit.proportion:+.1%} of the direct client's latency"


def overhead(fit: Fit) -> str:
    top, bottom = 70, 290
    drawing = Drawing(
        "Latency that pvnfs adds, at native speed: µs",
        f"4 KiB reads at depth 1, no cache. The fitted line is {fit_text(fit)}.",
        bottom + 50,
    )
    x = Axis.over([one.direct_us for one in fit.points], 60, WIDTH - 40)
    ends = [(at, fit.constant_us + fit.proportion * at) for at in (0, x.ticks[-1])]
    ranges = [end for one in fit.points for end in (one.added_us.least, one.added_us.most)]
    y = Axis.over([*ranges, *(added for _, added in ends)], bottom, top)
    drawing.columns(x, top, bottom)
    drawing.rows(y, x.start, x.end)
    drawing.text(WIDTH / 2, bottom + 36, "the direct client's latency, µs", "middle", fill=FAINT)
    line = [(x(at), y(added)) for at, added in ends]
    drawing.line(line, COLOURS["pvnfs-warm"], stroke_width=2, stroke_dasharray="6 4")
    for one in fit.points:
        at, added = x(one.direct_us), one.added_us
        drawing.line([(at, y(added.least)), (at, y(added.most))], COLOURS["pvnfs"])
        drawing.dot(at, y(added.median), COLOURS["pvnfs"])
    return drawing.finish()


def daemon_rows(figures: Figures) -> list[tuple[Cell, str, dict[str, float]]]:
    """The median of each of pvnfsd's figures, on the database workload with the fewest workers."""
    rows = []
    for runner in figures.plan.runners:
        for network in figures.plan.networks:
            cell = Cell(runner, network, figures.plan.job("db"))
            if cell not in figures.cells:
                cell = figures.database_cells(runner, network)[0]
            for path in ROUTES:
                runs = [run.daemon for run in figures.runs(cell, path)]
                names = {name for run in runs for name in run}
                medians = {name: median(run.get(name, 0) for run in runs) for name in names}
                if medians:
                    rows.append((cell, path, medians))
    return rows


def stages(figures: Figures) -> str | None:
    rows = [row for row in daemon_rows(figures) if any(row[2].get(name) for name in STAGES)]
    if not rows:
        return None
    top, bottom, left = 90, 90 + ROW * len(rows), 330
    drawing = Drawing(
        "Time that a request spends in each stage of pvnfsd: µs",
        "Database workload. Each stage's mean in a run, and the median of the runs.",
        bottom + 30,
    )
    for number, title in enumerate(STAGES.values()):
        drawing.box(left + 100 * number, top - 26, 12, 12, STAGE_COLOURS[number])
        drawing.text(left + 100 * number + 17, top - 16, title)
    totals = [sum(row[2].get(name, 0) for name in STAGES) for row in rows]
    x = Axis.over(totals, left, WIDTH - 70)
    drawing.columns(x, top, bottom)
    for row, (cell, path, medians) in enumerate(rows):
        y, done = top + ROW * row + ROW / 2, 0.0
        runner = figures.place(cell.runner)
        drawing.text(left - 10, y + 4, f"{ROUTES[path].title}; {runner}, {cell.network}", "end")
        for name, fill in zip(STAGES, STAGE_COLOURS, strict=True):
            start, done = done, done + medians.get(name, 0)
            drawing.box(x(start), y - 7, x(done) - x(start), 14, fill)
        drawing.text(x(done) + 5, y + 4, amount(done))
    return drawing.finish()
