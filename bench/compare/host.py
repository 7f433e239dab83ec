"""What runs on the host for each path, over one link to the NAS."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import linux, storage
from .catalog import Route
from .layout import MIB, Layout, image_name
from .nas import MOUNT_PORT, Link, fuse_mount, ganesha
from .options import Options
from .processes import (
    CACHE,
    PATIENCE,
    PVNFS,
    PVNFSD,
    Failure,
    Process,
    Unavailable,
    Word,
    need,
    pvnfs_json,
    run,
)
from .wiring import Wiring, card_of

# The fastest that still sends every request to the NAS, as the other uncached paths do.
VIRTIOFSD_OPTIONS = ["--cache=metadata", "--allow-direct-io", "--thread-pool-size=16"]


def find_virtiofsd(chosen: str | None) -> tuple[str, str]:
    """Returns the program and its version. pvnfsd may be installed under that name."""
    built = sorted(map(str, CACHE.glob("virtiofsd-*/bin/virtiofsd")))
    for program in [chosen] if chosen else [*built, "/usr/libexec/virtiofsd", "virtiofsd"]:
        with suppress(Failure):
            version = run("virtiofsd", [program, "--version"]).strip()
            if version.startswith("virtiofsd 1."):
                return program, version
    raise Unavailable("virtiofsd 1.x is missing: install it, or give --virtiofsd")


def kernel_has_nfs() -> bool:
    if shutil.which("modprobe"):
        subprocess.run(["modprobe", "-q", "nfs"], capture_output=True, check=False)
    return "nfs" in Path("/proc/filesystems").read_text().split()


@dataclass
class Share:
    """A pvnfsd of its own."""

    socket: Path
    control: Path
    cached: bool
    patience: float

    def ask(self, *words: Word) -> None:
        run("pvnfs cache", [PVNFS, "cache", *words, "--control", self.control], self.patience)

    def stats(self) -> dict[str, Any]:
        return dict(pvnfs_json("stats", "--control", self.control)["shares"][0])


@dataclass
class Host:
    """Starts each thing when it is first asked for. `stack` ends them."""

    options: Options
    wiring: Wiring
    layout: Layout
    link: Link
    work: Path
    facts: dict[str, str]  # for the report
    stack: ExitStack
    shares: dict[str, Share] = field(default_factory=dict)
    mounted: bool = False

    def daemon(self, stack: ExitStack, name: str, command: list[Word], *sockets: Path) -> None:
        for socket in sockets:
            socket.unlink(missing_ok=True)
        process = stack.enter_context(Process(name, [*self.wiring.host.enter, *command]))
        for socket in sockets:
            process.wait_for_socket(socket)

    def cache_options(self, route: Route) -> list[Word]:
        size = self.layout.tree_size // MIB * 3 // 2 + 256
        place = storage.directory_for(size * MIB, self.options.cache_dir, "--cache-dir")
        store = self.stack.enter_context(place)
        self.facts[f"Cache of pvnfs, for a file of {storage.size_text(self.layout.size)}"] = (
            f"{storage.size_text(size * MIB)} {storage.describe(store)}, with --cache-exclusive"
        )
        sized: list[Word] = ["--cache-dir", store, "--cache-size", f"{size // 4 * 4}M"]
        return [*sized, "--cache-mode", route.variant, "--cache-exclusive"]

    def share(self, route: Route) -> Share:
        if route.name not in self.shares:
            socket, control = (self.work / f"{route.name}.{end}" for end in ("sock", "control"))
            command: list[Word] = [PVNFSD, "--socket-path", socket, "--control", control]
            command += ["--shared-dir", self.link.url(route.folder), *self.link.nas.login]
            command += self.cache_options(route) if route.cached else []
            self.daemon(self.stack, "pvnfsd", command, socket, control)
            patience = PATIENCE + self.layout.tree_size / MIB  # a NAS that is slower has hung
            self.shares[route.name] = Share(socket, control, route.cached, patience)
        return self.shares[route.name]

    def disk(self, route: Route) -> dict[str, Any]:
        """QEMU's description of the image, which it opens with its own NFSv3 client."""
        nas = self.link.nas
        self.link.need_nfs()
        if nas.outside and MOUNT_PORT not in nas.ports:
            raise Unavailable("QEMU speaks NFSv3, and the source names no port for MOUNT")
        server = {"type": "inet", "host": self.link.address}
        file = {"driver": "nfs", "server": server, "path": f"{nas.path}/{image_name(route)}"}
        return {"driver": route.variant, "file": file}

    def blockdev(self, route: Route) -> str:
        return json.dumps(self.disk(route) | {"node-name": route.name, "cache": {"direct": True}})

    def check_disk(self, route: Route) -> None:
        """One disk that QEMU cannot open would keep the guest from every path."""
        info = ["qemu-img", "info", f"json:{json.dumps(self.disk(route))}"]
        try:
            run("qemu-img", [*self.wiring.host.enter, *info])
        except Failure as failure:
            raise Unavailable(f"QEMU needs qemu-block-extra and NFSv3: {failure}") from None

    @contextmanager
    def storage_daemon(self, route: Route) -> Iterator[Path]:
        need("qemu-storage-daemon", "qemu-system-common")
        socket = self.work / "disk.sock"
        export = {"type": "vhost-user-blk", "id": "export", "node-name": route.name}
        export_at = export | {"writable": True, "addr": {"type": "unix", "path": str(socket)}}
        command: list[Word] = ["qemu-storage-daemon", "--blockdev", self.blockdev(route)]
        with ExitStack() as stack:
            self.daemon(
                stack, str(command[0]), [*command, "--export", json.dumps(export_at)], socket
            )
            yield socket

    def mount(self, route: Route) -> Path:
        place = self.work / "mount"
        if self.mounted:
            return place
        if self.link.nas.version and kernel_has_nfs():
            place.mkdir(exist_ok=True)
            source, options = self.link.kernel_mount(route.folder)
            with linux.in_network(self.wiring.host.file):
                linux.call("mount", source, str(place), "nfs", 0, options)
            self.stack.callback(linux.call, "umount2", str(place), linux.MNT_DETACH)
            self.facts["Host mount"] = "the kernel's NFS client"
        else:
            url, login = self.link.url(route.folder), self.link.nas.login
            self.stack.enter_context(fuse_mount(url, place, *login, inside=self.wiring.host))
            self.facts["Host mount"] = (
                "'pvnfs mount' stands in, because this host's kernel cannot mount the source. "
                "It goes through FUSE, which a kernel's client would spare virtiofsd."
            )
        self.mounted = True
        return place

    @contextmanager
    def virtiofsd(self, route: Route) -> Iterator[Path]:
        """It serves one connection."""
        program, version = find_virtiofsd(self.options.virtiofsd)
        self.facts["virtiofsd"] = " ".join([version.split()[1], *VIRTIOFSD_OPTIONS])
        socket = self.work / "virtiofsd.sock"
        command: list[Word] = [program, "--socket-path", socket, "--shared-dir", self.mount(route)]
        command += ["--sandbox=none", "--seccomp=none", *VIRTIOFSD_OPTIONS]
        with ExitStack() as stack:
            self.daemon(stack, "virtiofsd", command, socket)
            yield socket

    def re_export(self, route: Route) -> Link:
        self.link.need_nfs()
        if not list(Path("/usr/lib").glob("*/ganesha/libfsalproxy_v4.so")):
            raise Unavailable("ganesha's proxy is missing: install nfs-ganesha-proxy-v4")
        nas, address = self.link.nas, card_of(route).gateway
        words = "--protocols", "4", "--re-export", self.link.address, nas.path
        self.stack.enter_context(ganesha(self.wiring.host, address, *words))
        self.facts["Re-export"] = "nfs-ganesha's PROXY_V4, with NFSv4.1 on both sides"
        return Link(replace(nas, path="/export", version="4.1"), address)
