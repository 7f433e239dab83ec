"""The NAS: a private server or the user's source, and links of each speed to it."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from . import linux, portmap, storage
from .catalog import Network
from .layout import DATA, Layout
from .options import Options
from .processes import (
    HELPERS,
    PVNFS,
    Failure,
    Interruptions,
    Process,
    Unavailable,
    Word,
    WrongUsage,
    need,
    run,
    say,
)
from .wiring import SERVER, Namespace, Wiring

NFS_PORT, MOUNT_PORT, SMB_PORT = 2049, 20048, 445  # of a relay to the user's source


@dataclass
class Nas:
    description: str
    version: str  # of NFS; empty for SMB
    path: str  # of the scratch folder, on the server
    server: str
    ports: dict[int, int]  # those that clients use, and the server's
    mount_port: int = MOUNT_PORT
    user: str = ""  # as an SMB URL has it, with the @
    login: list[Word] = field(default_factory=list)
    outside: bool = False  # of our namespaces, so that every link needs a relay
    failures: dict[str, Failure] = field(default_factory=dict)  # paths that have no files


@dataclass
class Link:
    """The NAS as the host sees it over one network."""

    nas: Nas
    address: str

    def url(self, folder: str) -> str:
        nas, path = self.nas, quote(f"{self.nas.path}/{folder}")
        if not nas.version:
            return f"smb://{nas.user}{self.address}{path}"
        mount_port = f"&mountport={nas.mount_port}" if nas.version == "3" else ""
        return f"nfs://{self.address}:{NFS_PORT}{path}?version={nas.version}{mount_port}"

    def need_nfs(self) -> None:
        if not self.nas.version:
            raise Unavailable("the source is not NFS")

    def kernel_mount(self, folder: str) -> tuple[str, str]:
        """The source and options that mount(2) takes."""
        self.need_nfs()
        version = self.nas.version
        options = f"vers={version},addr={self.address},proto=tcp,port={NFS_PORT},sec=sys"
        if version == "3":
            options += f",mountport={self.nas.mount_port},mountproto=tcp,nolock"
        return f"{self.address}:{self.nas.path}/{folder}", options


@contextmanager
def linked(nas: Nas, wiring: Wiring, network: Network, relayed: bool = False) -> Iterator[Link]:
    if not (relayed or nas.outside or network.delay_us or network.megabits):
        yield Link(nas, nas.server)
        return
    address = wiring.new_nas_address()
    command: list[Word] = [*wiring.nas.enter, HELPERS / "delay-relay"]
    if network.megabits:
        command += ["--megabits", str(network.megabits)]
    if nas.outside:
        command += ["--from", f"/proc/{os.getpid()}/ns/net"]
    command += [str(network.delay_us), address, nas.server]
    command += [f"{ours}:{theirs}" for ours, theirs in nas.ports.items()]
    with Process("the relay", command) as relay:
        relay.read_line()
        yield Link(nas, address)


@contextmanager
def ganesha(inside: Namespace, address: str, *words: Word) -> Iterator[int]:
    """Serves /export, and gives the port of MOUNT."""
    need("ganesha.nfsd", "nfs-ganesha and nfs-ganesha-vfs")
    need("rpcbind", "rpcbind")
    command = [*inside.enter, HELPERS / "nfs-server", "--this-network", address, *words]
    with Process("nfs-ganesha", command) as server:
        yield int(dict(word.split("=", 1) for word in server.read_line().split())["NFS_MOUNT_PORT"])


@contextmanager
def private_server(options: Options, wiring: Wiring, layout: Layout) -> Iterator[Nas]:
    place = Path(options.source).resolve() if options.source else None
    with storage.directory_for(layout.bytes, place, "--source") as export:
        failures = layout.make(export)
        with open(export / "files" / DATA) as file:
            linux.call("syncfs", file.fileno())  # or the first runs would pay for this
        with ganesha(wiring.nas, SERVER, export) as port:
            version = options.nfs_version
            text = (
                f"a private nfs-ganesha, NFSv{version}, with its files {storage.describe(export)}"
            )
            ports = {NFS_PORT: NFS_PORT, port: port}
            yield Nas(text, version, "/export", SERVER, ports, port, failures=failures)


@contextmanager
def fuse_mount(source: str, place: Path, *words: Word, inside: Namespace | None) -> Iterator[None]:
    place.mkdir(exist_ok=True)
    command = [*(inside.enter if inside else []), PVNFS, "mount", source, place, "--foreground"]
    with Process("pvnfs mount", [*command, "--nas-timeout", "60", *words]) as daemon:
        try:
            daemon.wait_until(lambda: os.path.ismount(place))
            yield
        finally:
            with suppress(OSError):
                linux.call("umount2", str(place), linux.MNT_DETACH)


def locate(source: str, protocol: str) -> Nas:
    """Takes apart a source that `pvnfs check` has accepted."""
    if source.startswith("//"):
        source = f"smb:{quote(source)}"
    elif not re.match("(?i)(nfs|smb)://", source):
        host, _, path = source.partition(":/")
        source = f"nfs://{host}/{quote(path)}"
    url = urlsplit(source, allow_fragments=False)
    try:
        server = socket.gethostbyname(url.hostname or "")
    except OSError:
        raise Unavailable(f"{url.hostname} has no IPv4 address, which the relay needs") from None
    version = protocol.removeprefix("NFSv") if protocol.startswith("NFSv") else ""
    text = f"{source}, {protocol}, through a TCP relay on every path and network"
    nas = Nas(text, version, unquote(url.path).rstrip("/"), server, {}, outside=True)
    if not version:
        nas.user = "".join(url.netloc.rpartition("@")[:2])
        nas.ports = {SMB_PORT: url.port or SMB_PORT}
        return nas
    query = {key: values[-1] for key, values in parse_qs(url.query).items()}
    port = url.port or int(query.get("nfsport", 0))
    mount_port = int(query.get("mountport", 0))
    if not port:  # a server on a port of its own may not be the one that the port mapper knows
        port = (portmap.ask(server, portmap.NFS) if version == "3" else 0) or NFS_PORT
        mount_port = mount_port or portmap.ask(server, portmap.MOUNT)
    elif version == "3":
        mount_port = mount_port or portmap.ask(server, portmap.MOUNT)
    nas.ports = {NFS_PORT: port} | ({MOUNT_PORT: mount_port} if mount_port else {})
    return nas


def check(source: str, login: list[Word], needed: int) -> str:
    """Returns the protocol."""
    command = [PVNFS, "check", source, *login, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    found = json.loads(result.stdout or "{}")
    if not found.get("ok"):
        kind = WrongUsage if result.returncode == 2 else Failure
        raise kind(found.get("error") or result.stderr.removeprefix("pvnfs: ").strip())
    if found["total_bytes"]:
        storage.check_room("the source", needed, found["available_bytes"], "give a smaller --size")
    return str(found["protocol"])


@contextmanager
def scratch_folder(source: str, login: list[Word], work: Path) -> Iterator[Path]:
    """Nothing else on the source is touched."""
    folder = work / "source" / f"{storage.PREFIX}{secrets.token_hex(8)}"

    def remove() -> None:
        with Interruptions.hold():
            try:
                shutil.rmtree(folder)
            except OSError as error:
                cause = f"cannot remove {folder.name} from {source}: {error.strerror}"
                raise Failure(f"{cause}; remove it by hand") from None

    with ExitStack() as stack:
        own = "--cache", "never", "--local-locks"
        stack.enter_context(fuse_mount(source, folder.parent, *own, *login, inside=None))
        with Interruptions.hold():
            try:
                folder.mkdir(0o700)
            except OSError as error:
                raise Failure(f"cannot make a folder in {source}: {error.strerror}") from None
            stack.callback(remove)
        yield folder


@contextmanager
def users_source(options: Options, wiring: Wiring, layout: Layout, work: Path) -> Iterator[Nas]:
    assert options.source
    login: list[Word] = ["--credentials", options.credentials] if options.credentials else []
    nas = locate(options.source, check(options.source, login, layout.bytes))
    ports = {portmap.NFS: NFS_PORT, portmap.MOUNT: MOUNT_PORT}
    with scratch_folder(options.source, login, work) as folder:
        say(f"working in {folder.name} on the source")
        nas.path, nas.login = f"{nas.path}/{folder.name}", login
        with storage.directory_for(layout.bytes, options.cache_dir, "--cache-dir") as staging:
            nas.failures = layout.make(staging)
            copy: list[Word] = ["cp", "-R", "--sparse=never", *staging.iterdir(), folder]
            run("copying to the source", copy, patience=None)
        with portmap.answering(wiring.nas.file, ports):
            yield nas


@contextmanager
def serving(options: Options, wiring: Wiring, layout: Layout, work: Path) -> Iterator[Nas]:
    if options.source and not Path(options.source).is_dir():
        manager = users_source(options, wiring, layout, work)
    else:
        manager = private_server(options, wiring, layout)
    with manager as nas:
        yield nas
