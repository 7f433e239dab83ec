"""The paths, networks and workloads that can be compared."""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    DIRECT = auto()
    PVNFS = auto()
    DISK = auto()
    NFS = auto()
    RE_EXPORT = auto()
    VIRTIOFSD = auto()


@dataclass(frozen=True)
class Route:
    """What users call a path."""

    name: str
    title: str
    kind: Kind
    variant: str = ""  # a cache mode, an image format, or QEMU's name for a network card
    nat: bool = False

    @property
    def cached(self) -> bool:
        return self.kind is Kind.PVNFS and bool(self.variant)

    @property
    def has_card(self) -> bool:
        return self.kind in (Kind.NFS, Kind.RE_EXPORT)

    @property
    def folder(self) -> str:
        """Another path's writes would empty a cache, so a cached path has files of its own."""
        return self.name if self.cached else "files"


VIRTIO = "virtio-net-pci"
CARDS = {"virtio": VIRTIO, "RTL8139": "rtl8139", "NE2000": "ne2k_pci"}

ROUTES = {
    route.name: route
    for route in (
        Route("direct", "direct client", Kind.DIRECT),
        Route("pvnfs", "pvnfs, no cache", Kind.PVNFS),
        Route("pvnfs-warm", "pvnfs, warm cache", Kind.PVNFS, "write-through"),
        Route("pvnfs-write-back", "pvnfs, write-back", Kind.PVNFS, "write-back"),
        Route("disk-raw", "virtual disk, raw", Kind.DISK, "raw"),
        Route("disk-qcow2", "virtual disk, qcow2", Kind.DISK, "qcow2"),
        *(
            Route(f"nfs-{card}-{way}".lower(), f"NFS, {card}, {way}", Kind.NFS, model, way == "NAT")
            for card, model in CARDS.items()
            for way in ("bridged", "NAT")
        ),
        Route("re-export", "NFS to the host", Kind.RE_EXPORT, VIRTIO),
        Route("virtiofsd", "virtiofsd, host mount", Kind.VIRTIOFSD),
    )
}


@dataclass(frozen=True)
class Network:
    name: str
    title: str
    delay_us: int = 0
    megabits: int = 0


NETWORKS = {
    "fast": Network("fast", "fast network: nothing added"),
    "slow": Network("slow", "slow network: 300 µs, 1 Gb/s", 300, 1000),
}


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    detail: str
    unit: str = "IOPS"

    @property
    def of_files(self) -> bool:
        """Whether it works on many files, which neither fio's job nor the generator describes."""
        return self.unit != "IOPS"


MACHINES = 8  # in a boot storm
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("db", "Database", "Random, 67% reads, 8 KiB, at depth 8."),
        Workload(
            "fileserver", "File server", "IOMeter's mix: 80% reads, 512 B to 64 KiB, depth 8."
        ),
        Workload("webserver", "Web server", "IOMeter's mix: reads of 512 B to 512 KiB, depth 8."),
        Workload("seqread", "Sequential reads", "1 MiB at depth 8, so IOPS are MiB a second."),
        Workload("seqwrite", "Sequential writes", "1 MiB at depth 8, so IOPS are MiB a second."),
        Workload("fsync", "Write and fsync", "Random 8 KiB writes at depth 1, each one synced."),
        Workload(
            "smallfiles",
            "Small files",
            "Files of 4 KiB are written and synced, read back after a new mount, and removed.",
            "files/s",
        ),
        Workload(
            "bootstorm",
            "Boot storm",
            f"{MACHINES} readers in one guest, with cold guest caches, each read their own copy of "
            "a tree of small and large files. They stand for machines that boot; no kernel starts.",
            "files/s",
        ),
    )
}

RUNNERS = "guest", "native"


def workload_named(name: str) -> Workload:
    """Any other name is the path of an IOMeter file."""
    return WORKLOADS.get(name) or Workload(name, name.rpartition("/")[2], "From an IOMeter file.")


def impossible(runner: str, route: Route, workload: Workload) -> str:
    """Says why no machine could run this, if that is so."""
    if runner == "native" and route.has_card:
        return "an NFS client in a guest's kernel cannot be driven without the guest"
    if workload.of_files and (runner == "native" or route.kind is Kind.DIRECT):
        return "the native generator works on one file"
    return ""
