"""The command line."""

import argparse
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .catalog import NETWORKS, ROUTES, RUNNERS, WORKLOADS
from .plan import PARTS, Plan

MIB = 1 << 20
USAGE = """\
Usage: pvnfs bench compare --out DIR [--quick] [OPTION...]
       pvnfs bench compare --out DIR --render

Sets up pvnfs and each alternative, runs them in turn, and writes results.json, report.html and
the plots into DIR. It needs root. A full run takes hours; Ctrl-C ends it with a report.

  --quick              a few minutes: short runs on a small file, of two workloads
  --render             measure nothing: write the report again from DIR/results.json
  --source SOURCE      use a scratch folder on this NAS, in place of a private server;
                       with a directory, the private server keeps its files there
  --credentials FILE   for an SMB SOURCE
  --nfs-version N      3 (the default), 4.1 or 4.2, on a private server

Each LIST has commas. The default is everything, or the value shown.

  --parts LIST         workloads, workers (the database workload against their number),
                       overhead (latency against the direct client's, over several delays)
  --paths LIST         direct, pvnfs, pvnfs-warm, pvnfs-write-back, disk-raw, disk-qcow2,
                       nfs-CARD-bridged, nfs-CARD-nat, re-export, virtiofsd;
                       CARD is virtio, rtl8139 or ne2000
  --workloads LIST     db, fileserver, webserver, seqread, seqwrite, fsync, smallfiles, bootstorm,
                       or the path of IOMeter's FILE.icf
  --networks LIST      fast (nothing added), slow (300 us and 1 Gb/s)
  --runners LIST       guest (fio in a guest), native (the generator of 'pvnfs bench load')
  --workers LIST       for the part 'workers' (1,2,4,8,16)
  --delays LIST        in microseconds, for the part 'overhead' (0,100,300,1000,2000)
  --size SIZE          of the file, from 16M (256M, but 10G for the part 'workers')
  --seconds N          of each run (5)
  --rounds N           runs of each (3)

  --cache-dir DIR      for pvnfs's caches (memory if they fit, or else /var/tmp)
  --cpus N             of the guest (half of the host's, up to 4; 1 without KVM)
  --kernel KERNEL      of the guest, as for 'pvnfs run' (Debian's 6.12)
  --virtiofsd PROGRAM  (the one that is installed)
"""

# One of each kind, for the plots in which fourteen would be too slow or too crowded.
MAIN_PATHS = ["direct", "pvnfs", "disk-raw", "nfs-virtio-bridged", "re-export", "virtiofsd"]


@dataclass
class Options:
    out: Path
    render: bool
    plan: Plan
    source: str | None
    credentials: Path | None
    nfs_version: str
    cache_dir: Path | None
    cpus: int | None
    kernel: str | None
    virtiofsd: str | None


class Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return USAGE

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pvnfs: {message}; see 'pvnfs bench compare --help'\n")


def refuse(text: str, wanted: str) -> NoReturn:
    raise argparse.ArgumentTypeError(f"takes {wanted}, not '{text}'")


def listed(item: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: list(dict.fromkeys(item(word.strip()) for word in text.split(",")))


def among(names: Collection[str]) -> Callable[[str], str]:
    return lambda text: text if text in names else refuse(text, ", ".join(names))


def whole(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        fits = re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most
        return int(text) if fits else refuse(text, f"a number from {least} to {most}")

    return number


def workload(text: str) -> str:
    return text if "." in text or "/" in text else among([*WORKLOADS, "FILE.icf"])(text)


def seconds(text: str) -> float:
    fits = re.fullmatch(r"[0-9]*\.?[0-9]+", text) and 0.1 <= float(text) <= 3600
    return float(text) if fits else refuse(text, "a number from 0.1 to 3600")


def size(text: str) -> int:
    match = re.fullmatch("([0-9]{1,7})([MGT])(?:I?B)?", text.upper())
    value = int(match[1]) * MIB << 10 * "MGT".index(match[2]) if match else 0
    return value if value >= 16 * MIB else refuse(text, "a size such as 256M or 10G, from 16M")


def directory(text: str) -> Path:
    return Path(text).resolve() if Path(text).is_dir() else refuse(text, "a directory")


def make_parser() -> Parser:
    parser = Parser(allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--render", action="store_true")
    parser.add_argument("--source")
    parser.add_argument("--credentials", type=Path)
    parser.add_argument("--nfs-version", type=among(["3", "4.1", "4.2"]))
    parser.add_argument("--parts", type=listed(among(PARTS)), default=list(PARTS))
    parser.add_argument("--paths", type=listed(among(ROUTES)))
    parser.add_argument("--workloads", type=listed(workload))
    parser.add_argument("--networks", type=listed(among(NETWORKS)), default=list(NETWORKS))
    parser.add_argument("--runners", type=listed(among(RUNNERS)), default=list(RUNNERS))
    parser.add_argument("--workers", type=listed(whole(1, 64)))
    parser.add_argument("--delays", type=listed(whole(0, 100_000)))
    parser.add_argument("--size", type=size)
    parser.add_argument("--seconds", type=seconds)
    parser.add_argument("--rounds", type=whole(1, 100), default=3)
    parser.add_argument("--cache-dir", type=directory)
    parser.add_argument("--cpus", type=whole(1, 64))
    parser.add_argument("--kernel")
    parser.add_argument("--virtiofsd")
    return parser


def make_plan(given: argparse.Namespace) -> Plan:
    quick = given.quick
    paths = [name for name in ROUTES if name in (given.paths or ROUTES)]
    main_paths = paths if given.paths else MAIN_PATHS
    workloads = dict.fromkeys(given.workloads or WORKLOADS, paths)
    if quick and not given.workloads:
        workloads = {"db": paths, "smallfiles": main_paths}
    return Plan(
        parts=given.parts,
        runners=[name for name in RUNNERS if name in given.runners],
        networks=[name for name in NETWORKS if name in given.networks],
        workloads=workloads,
        size=given.size or (64 if quick else 256) * MIB,
        workers=sorted(given.workers or ([1, 4] if quick else [1, 2, 4, 8, 16])),
        workers_paths=list(dict.fromkeys(["direct", *main_paths])),
        workers_size=given.size or (64 if quick else 10 << 10) * MIB,
        delays_us=sorted(given.delays or ([0, 300, 1000] if quick else [0, 100, 300, 1000, 2000])),
        seconds=given.seconds or (0.4 if quick else 5),
        rounds=given.rounds,
    )


def parse(words: list[str]) -> Options:
    parser = make_parser()
    given = parser.parse_args(words)
    if given.nfs_version and given.source and not Path(given.source).is_dir():
        parser.error("--nfs-version is for a private server: put ?version= in the source")
    if given.delays and len(given.delays) < 2:
        parser.error("a fit needs at least two --delays")
    return Options(
        out=given.out,
        render=given.render,
        plan=make_plan(given),
        source=given.source,
        credentials=given.credentials,
        nfs_version=given.nfs_version or "3",
        cache_dir=given.cache_dir,
        cpus=given.cpus,
        kernel=given.kernel,
        virtiofsd=given.virtiofsd,
    )
