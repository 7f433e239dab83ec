"""What the benchmark scripts share: a private NFS server, daemons, and `pvnfs bench`."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

TOP = Path(__file__).resolve().parents[1]
START_TIME = 30  # seconds for a daemon to listen
STOP_TIME = 300  # and for pvnfsd to drain and end
LISTENS = " 00010000 "  # the flag in /proc/net/unix
RIVALS = "qemu-storage-daemon", "virtiofsd"
DISK_SIZE = 1 << 40  # sparse

Report = dict[str, Any]
Word = str | Path


def say(text: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {text}", file=sys.stderr, flush=True)


def die(text: str) -> NoReturn:
    say(text)
    sys.exit(1)


def quietly(*command: Word) -> None:
    """Shows what the command said only if it fails."""
    if (done := subprocess.run(command, capture_output=True, check=False)).returncode:
        die(done.stderr.decode(errors="replace"))


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return value

    return number


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def listening(socket: Path) -> bool:
    """Does not connect: virtiofsd serves only its first connection. pvnfsd binds a longer name."""
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    return socket.exists() and any(f" {socket}" in line and LISTENS in line for line in lines)


def stop(process: subprocess.Popen[bytes], program: Word) -> None:
    """A rival is killed: qemu-storage-daemon 7.2 may deadlock on SIGTERM as a client leaves."""
    try:
        if Path(program).name not in RIVALS:
            process.terminate()
            process.wait(STOP_TIME)
    except subprocess.TimeoutExpired:
        die(f"{program} did not stop within {STOP_TIME} s")
    finally:
        process.kill()
        process.wait()


@contextmanager
def running(command: list[Word], socket: Path) -> Iterator[None]:
    """Runs a daemon from the moment that it listens. Its log is shown only after a failure."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_TIME
            while not listening(socket):
                if process.poll() is not None or time.monotonic() > deadline:
                    die(f"{command[0]} did not start")
                time.sleep(0.01)
            yield
        except SystemExit:
            log.seek(0)
            sys.stderr.write(log.read())
            raise
        finally:
            stop(process, command[0])
            socket.unlink(missing_ok=True)


@dataclass
class Rig:
    build: Path
    scratch: Path  # on tmpfs
    host: str = "127.0.0.1"  # of the server

    @property
    def export(self) -> Path:
        return self.scratch / "export"

    @property
    def socket(self) -> Path:
        return self.scratch / "socket"

    def url(self, version: str) -> str:
        return f"nfs://{self.host}/export?version={version}"

    def pvnfsd(self, source: Word, *options: str) -> list[Word]:
        program = self.build / "pvnfsd"
        return [program, "--socket-path", self.socket, "--shared-dir", source, *options]

    def bench(self, *arguments: Word) -> Report:
        return self.report("bench", *arguments)

    def report(self, *arguments: Word) -> Report:
        command: list[Word] = [self.build / "pvnfs", *arguments, "--json"]
        result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            die(f"this failed: {' '.join(map(str, command))}")
        report: Report = json.loads(result.stdout)
        return report


def disk_daemon(rig: Rig, image: Path, own_thread: bool = False) -> list[Word]:
    disk = f"driver=nfs,node-name=disk,server.type=inet,server.host={rig.host},cache.direct=on"
    export = "type=vhost-user-blk,id=export,node-name=disk,writable=on,addr.type=unix"
    daemon: list[Word] = ["qemu-storage-daemon", "--blockdev", f"{disk},path=/export/{image.name}"]
    if own_thread:
        daemon += ["--object", "iothread,id=io"]
        export += ",iothread=io"
    return [*daemon, "--export", f"{export},addr.path={rig.socket}"]


def virtual_disk(own_thread: bool, rig: Rig, load: list[str]) -> Report:
    image = rig.export / "disk.img"
    with image.open("wb") as file:
        file.truncate(DISK_SIZE)
    try:
        with running(disk_daemon(rig, image, own_thread), rig.socket):
            return rig.bench("load", "--blk-socket-path", rig.socket, "--yes", *load)
    finally:
        image.unlink()


def virtiofsd() -> str:
    built = subprocess.run([TOP / "scripts/get-virtiofsd"], stdout=subprocess.PIPE, check=False)
    if built.returncode != 0:
        die("cannot build virtiofsd")
    return built.stdout.decode().strip()


def virtiofsd_daemon(rig: Rig, directory: Path, *options: str) -> list[Word]:
    daemon: list[Word] = [virtiofsd(), "--socket-path", rig.socket]
    daemon += ["--shared-dir", directory, "--sandbox=none", "--seccomp=none"]
    return [*daemon, "--cache=never", *options]


@contextmanager
def stepped_load(rig: Rig, socket: Path, size: int, *file: str) -> Iterator[Callable[[str], float]]:
    """Gives a function that takes a step of build/bench/stepped-load, and returns its IOPS."""
    command: list[Word] = [rig.build / "bench/stepped-load", socket, str(size), *file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def step(line: str) -> float:
            assert process.stdin and process.stdout
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            return float(process.stdout.readline() or die(f"the step '{line}' failed"))

        yield step


def run_under_server() -> NoReturn:
    """Runs this script again, as root, in the network namespace of a new server."""
    with tempfile.TemporaryDirectory(prefix="pvnfs-bench-", dir="/dev/shm") as scratch:
        os.chmod(scratch, 0o755)
        export = Path(scratch, "export")
        export.mkdir()
        command: list[Word] = [TOP / "scripts/nfs-server", "--own-network", export, "--"]
        command += [sys.executable, *sys.argv, "--scratch", scratch]
        # In a group of its own, so that one signal ends all of it.
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: os.killpg(server.pid, signal.SIGTERM))
        sys.exit(0 if server.wait() == 0 else 1)


def enter(
    parser: argparse.ArgumentParser, virtiofsd_part: str | None = None
) -> tuple[Rig, argparse.Namespace]:
    """Parses the command line, and returns once the server runs.

    If the run includes `virtiofsd_part`, it builds that first: the server's network has no way out.
    """
    parser.add_argument("--build", type=Path, default=TOP / "build", help="where the programs are")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.build / "pvnfsd").exists():
        die(f"{options.build} has no pvnfsd; run: meson setup build && ninja -C build")
    if os.geteuid() != 0:
        die("the private NFS server needs root; run this under sudo")
    if not options.scratch:
        if virtiofsd_part and virtiofsd_part in (options.only or [virtiofsd_part]):
            virtiofsd()
        run_under_server()
    return Rig(options.build.resolve(), options.scratch), options
