"""Turns `pvnfs stats` from before and after a run into figures for one request."""

from functools import reduce
from operator import getitem
from typing import Any

STAGES = {
    "queue_us": "queue",
    "decode_us": "decode",
    "snapshot_us": "snapshot",
    "cache_us": "cache",
    "nas_us": "NAS",
    "completion_us": "completion",
}
COUNTS = {
    "kicks": "kicks",
    "interrupts": "interrupts",
    "system_calls": "system calls",
    "copies": "copies of the data",
}


def per_request(before: dict[str, Any], after: dict[str, Any]) -> dict[str, float]:
    """Leaves out a figure that the run gave no ground for."""

    def grown(field: str) -> float:
        keys = field.split(".")
        old: Any = reduce(getitem, keys, before)
        new: Any = reduce(getitem, keys, after)
        return float(new - old)

    hit = grown("cache.hit_bytes")
    fractions = {
        "hit_rate": (hit, hit + grown("cache.miss_bytes")),
        "kicks": (grown("kicks"), grown("requests")),
        "interrupts": (grown("interrupts"), grown("requests")),
        "system_calls": (grown("worker.system_calls"), grown("worker.requests")),
        "copies": (grown("worker.copied_bytes"), grown("worker.data_bytes")),
    }
    for name in STAGES:
        nanoseconds = grown(f"stages.total_ns.{name.removesuffix('_us')}")
        fractions[name] = nanoseconds / 1000, grown("stages.samples")
    return {name: part / whole for name, (part, whole) in fractions.items() if whole}
