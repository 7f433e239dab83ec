"""Starts what a test needs, and ends it all afterwards, newest first."""

import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .daemon import Daemon, Service
from .guest import Guest
from .launcher import environment_for
from .libvirt import Libvirt
from .mount import HostMount
from .nfs_server import NfsServer, Source
from .programs import kill, listening, virtiofsd, wait_until
from .proxy import FaultProxy
from .smb_proxy import SmbProxy
from .smb_server import SmbServer
from .virtiofs import VirtioFs


@dataclass
class FaultyShare:
    directory: Path  # on the server's side
    proxy: FaultProxy | SmbProxy
    daemon: Daemon
    fs: VirtioFs


class Lab(ExitStack):
    def __init__(self, show_logs=True):
        super().__init__()
        self.show_logs = show_logs

    def directory(self) -> Path:
        """A new directory on tmpfs, with a path short enough for sockets."""
        name = self.enter_context(tempfile.TemporaryDirectory(prefix="pvnfs-", dir="/dev/shm"))
        Path(name).chmod(0o755)
        return Path(name)

    def nfs_server(self, *options: str, directory: Path | None = None) -> NfsServer:
        server = NfsServer(directory or self.directory(), self.directory(), *options)
        self.callback(server.kill)
        return server

    def smb_server(self, *options: str, directory: Path | None = None) -> SmbServer:
        server = SmbServer(directory or self.directory(), self.directory(), *options)
        self.callback(server.kill)
        return server

    def proxy(self, server: NfsServer) -> FaultProxy:
        proxy = FaultProxy(server)
        self.callback(proxy.close)
        return proxy

    def source(self, kind: str, *server_options: str) -> Source:
        if kind == "local":
            directory = self.directory()
            return Source(kind, str(directory), directory, None)
        if kind == "smb":
            smb = self.smb_server(*server_options)
            return Source(kind, smb.url(), smb.directory, smb, smb.login)
        server = self.nfs_server(*server_options)
        return Source(kind, server.url(kind.removeprefix("nfs")), server.directory, server)

    def _keep(self, program, ready=True):
        if self.show_logs:
            self.callback(lambda: print(program.log(), end=""))
        self.callback(program.stop)
        if ready:
            program.wait_until_ready()
        return program

    def daemon(self, source: Source | str, *options: str, ready=True, **popen_options) -> Daemon:
        url, login = (source.url, source.login) if isinstance(source, Source) else (source, ())
        return self._keep(Daemon(self.directory(), url, *login, *options, **popen_options), ready)

    def service(self, shares: dict[str, str], *settings: str, **popen_options) -> Service:
        """A daemon with a configuration file. `settings` are lines of its [daemon] section."""
        return self._keep(Service(self.directory(), shares, *settings, **popen_options))

    def mount(self, source: Source | str, *options: str) -> HostMount:
        url, login = (source.url, source.login) if isinstance(source, Source) else (source, ())
        return self._keep(HostMount(self.directory(), url, *login, *options))

    def guest(self, *daemons: Daemon, kernel: str = "6.12", options=()) -> Guest:
        """Boots a guest with the daemons' shares at /mnt, /mnt2 and so on."""
        sockets = [daemon.socket for daemon in daemons]
        guest = Guest(self.directory(), sockets, "--kernel", kernel, *options)
        self.callback(guest.stop)
        guest.wait_until_ready()
        return guest

    def libvirt(self, service: Service | None) -> Libvirt:
        """The pvnfsd that it launches finds `service`."""
        directory = self.directory()
        return self._keep(Libvirt(directory, environment_for(service, directory)))

    def virtiofs(self, daemon: Daemon | Path, **options) -> VirtioFs:
        """Mounts through the user-space driver, in place of a guest."""
        socket = daemon.socket if isinstance(daemon, Daemon) else daemon
        return self.enter_context(VirtioFs(socket, **options))

    def faulty_share(self, version: str, *options: str, server=(), directory=None) -> FaultyShare:
        """A server, a fault proxy, a daemon whose guest caches nothing, and the driver."""
        proxy = self.proxy(self.nfs_server(*server, directory=directory))
        daemon = self.daemon(proxy.url(version), "--cache", "never", *options)
        return FaultyShare(proxy.server.directory, proxy, daemon, self.virtiofs(daemon))

    def faulty_smb_share(self, *options: str, server=(), directory=None) -> FaultyShare:
        proxy = SmbProxy(self.smb_server(*server, directory=directory))
        self.callback(proxy.close)
        daemon = self.daemon(proxy.url, *proxy.server.login, "--cache", "never", *options)
        return FaultyShare(proxy.server.directory, proxy, daemon, self.virtiofs(daemon))

    def virtiofsd(self, directory: Path) -> Path:
        """Returns the socket of a stock virtiofsd, which serves one connection."""
        socket = self.directory() / "fs.sock"
        command = [virtiofsd(), "--socket-path", socket, "--shared-dir", directory]
        self.callback(kill, subprocess.Popen([*command, "--sandbox=none"]))
        wait_until(lambda: listening(socket), "virtiofsd")
        return socket
