"""What was measured, and its form in results.json."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from .catalog import NETWORKS, ROUTES, RUNNERS
from .plan import Job, Plan
from .processes import Failure

SCHEMA = 1
FILE = "results.json"


@dataclass
class Measure:
    rate: float  # requests or files a second
    bytes_per_second: float
    p50_us: float | None = None
    p99_us: float | None = None


@dataclass
class Run:
    runner: str  # the direct client is native, but also takes turns with the guest
    network: str
    path: str
    job: Job
    round: int
    emulated: bool
    measure: Measure
    daemon: dict[str, float] = field(default_factory=dict)  # from pvnfsd's counters


@dataclass
class Delayed:
    """Reads at depth 1, through a relay."""

    delay_us: int
    path: str
    round: int
    p50_us: float


@dataclass
class Skip:
    runner: str
    network: str
    path: str
    workload: str
    reason: str
    failed: bool  # as opposed to lacking something


@dataclass
class Results:
    command: str
    started: str
    plan: Plan
    machine: dict[str, str]
    busy: bool  # with other work, at the start
    setup: dict[str, str] = field(default_factory=dict)
    complete: bool = False
    seconds: float = 0
    runs: list[Run] = field(default_factory=list)
    delayed: list[Delayed] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="replace")
    partial.replace(path)


def save(results: Results, out: Path, summary: dict[str, Any] | None = None) -> None:
    content = {"schema": SCHEMA} | ({"summary": summary} if summary else {}) | asdict(results)
    write_whole(out / FILE, json.dumps(content, indent=1) + "\n")


def convert(kind: Any, value: Any, where: str) -> Any:
    """Builds a `kind` from JSON, which must fit it."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType and NoneType in inner:
        return None if value is None else convert(inner[0], value, where)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        parts = fields(kind)
        return kind(*(convert(one.type, value.get(one.name), one.name) for one in parts))
    if origin is list and isinstance(value, list):
        return [convert(inner[0], item, where) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: convert(inner[1], item, where) for key, item in value.items()}
    if kind in (int, float) and type(value) in (int, kind) and 0 <= value < 2**63:
        return value
    if kind in (str, bool) and type(value) is kind:
        return value
    raise ValueError(f"'{where}' is missing or wrong")


def check_among(known: Collection[str], names: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"'{name}' is not one of {', '.join(known)}")


def check(results: Results) -> None:
    plan = results.plan
    places: list[Run | Skip] = [*results.runs, *results.skipped]
    check_among(ROUTES, [one.path for one in places])
    check_among(NETWORKS, [one.network for one in places] + plan.networks)
    check_among(RUNNERS, [one.runner for one in places] + plan.runners)
    if not all(run.measure.rate for run in results.runs):
        raise ValueError("a 'rate' is 0")


def load(out: Path) -> Results:
    try:
        content = json.loads((out / FILE).read_bytes())
        if not isinstance(content, dict) or content.get("schema") != SCHEMA:
            raise ValueError(f"this version of pvnfs reads only schema {SCHEMA}")
        results: Results = convert(Results, content, FILE)
        check(results)
    except ValueError as error:
        raise Failure(f"cannot use {out / FILE}: {error}") from None
    return results
