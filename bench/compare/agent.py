"""Runs in the guest, and answers each line of JSON with one. Starting a program there is slow."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import linux

PLACE = "/bench"
SMALL_FILE = os.urandom(4096)
SMALL_FILES_MIN, SMALL_FILES_MAX = 32, 10_000  # with fewer, the syncs would be all that counts


def execute(*command: str, given: str = "") -> None:
    result = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OSError(f"{command[0]}: {result.stderr.strip()}")


def read(path: str) -> str:
    with open(path) as file:
        return file.read().strip()


def find(folder: str, file: str, value: str) -> str:
    for name in os.listdir(folder):
        if os.path.exists(path := f"{folder}/{name}/{file}") and read(path) == value:
            return name
    raise OSError(f"the guest's kernel found no device with the {file} {value}")


class Agent:
    def __init__(self) -> None:
        self.mounted: list[str] = []

    def start(self, tags: list[str]) -> dict[str, Any]:
        os.chdir("/")
        os.mkdir(PLACE)
        for tag in tags:
            linux.call("umount2", f"/{tag}", 0)
        clocks = read("/sys/devices/system/clocksource/clocksource0/available_clocksource")
        return {"kernel": os.uname().release, "kvm": "kvm-clock" in clocks}

    def load(self, modules: list[str]) -> None:
        missing = [name for name in modules if not os.path.exists(f"/sys/module/{name}")]
        if missing:
            execute("modprobe", "-a", *missing)

    def connect(self, mac: str, address: str, gateway: str, namespace: str) -> None:
        """In a namespace of its own, a card is the only way that a mount's packets can take."""
        card = find("/sys/class/net", "address", mac)
        set_up = f"address add {address}/24 dev {card}\nlink set {card} up\n"
        if not namespace:
            return execute("ip", "-batch", "-", given=set_up)
        execute(
            "ip", "-batch", "-", given=f"netns add {namespace}\nlink set {card} netns {namespace}"
        )
        with linux.in_network(f"/run/netns/{namespace}"):
            execute("ip", "-batch", "-", given=f"{set_up}route add default via {gateway}")

    def narrow_window(self, namespace: str) -> None:
        """An NE2000 drops what overflows its small buffer, and TCP then backs off for minutes."""
        with (
            linux.in_network(f"/run/netns/{namespace}"),
            open("/proc/sys/net/ipv4/tcp_rmem", "w") as setting,
        ):
            setting.write("4096 16384 16384")

    def disk(self, serial: str) -> str:
        return f"/dev/{find('/sys/block', 'serial', serial)}"

    def serve_fio(self, address: str) -> None:
        command = ["fio", "--max-jobs=128", f"--server={address}"]
        quiet = subprocess.DEVNULL
        self.fio = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        while " 0A " not in read("/proc/net/tcp"):  # listening
            if self.fio.poll() is not None:
                raise OSError("fio's server did not start")
            time.sleep(0.1)

    def pause_fio(self, paused: bool) -> None:
        self.fio.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def mount(self, source: str, kind: str, options: str, namespace: str) -> None:
        with linux.in_network(f"/run/netns/{namespace}" if namespace else "/proc/self/ns/net"):
            linux.call("mount", source, PLACE, kind, 0, options)
        self.mounted = [source, kind, options, namespace]

    def unmount(self) -> None:
        """fio's processes can still hold the file after it has reported."""
        deadline = time.monotonic() + 60
        while True:
            try:
                return linux.call("umount2", PLACE, 0)
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def sync(self) -> None:
        top = os.open(PLACE, os.O_RDONLY)
        try:
            linux.call("syncfs", top)
        finally:
            os.close(top)

    def smallfiles(self, seconds: float) -> dict[str, float]:
        """Writes for half of the time. The new mount, which empties the caches, is not timed."""
        folder, start = f"{PLACE}/small-{os.urandom(4).hex()}", time.monotonic()
        names: list[str] = []
        os.mkdir(folder)
        while len(names) < SMALL_FILES_MIN or (
            time.monotonic() < start + seconds / 2 and len(names) < SMALL_FILES_MAX
        ):
            names.append(f"{folder}/{len(names)}")
            file = os.open(names[-1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            os.write(file, SMALL_FILE)
            os.close(file)
        self.sync()
        writing = time.monotonic() - start
        self.unmount()
        self.mount(*self.mounted)

        start = time.monotonic()
        for name in names:
            file = os.open(name, os.O_RDONLY)
            content = os.read(file, len(SMALL_FILE))
            os.close(file)
            if content != SMALL_FILE:
                raise OSError(f"{name} does not hold what was written")
        for name in names:
            os.unlink(name)
        os.rmdir(folder)
        self.sync()
        spent = writing + time.monotonic() - start
        return {"files": len(names), "bytes": 2 * len(names) * len(SMALL_FILE), "seconds": spent}

    def bootstorm(self, seconds: float) -> dict[str, float]:
        """Ends when the time is up, or every machine has read its tree."""
        sizes: list[int] = []
        errors: list[OSError] = []

        def boot(top: str) -> None:
            try:
                for path in boot_order(top):
                    sizes.append(read_whole(path))
                    if time.monotonic() > start + seconds:
                        return
            except OSError as error:
                errors.append(error)

        tops = [f"{PLACE}/boot/{name}" for name in os.listdir(f"{PLACE}/boot")]
        machines = [threading.Thread(target=boot, args=[top]) for top in tops]
        start = time.monotonic()
        for machine in machines:
            machine.start()
        for machine in machines:
            machine.join()
        if errors:
            raise errors[0]
        return {"files": len(sizes), "bytes": sum(sizes), "seconds": time.monotonic() - start}


def boot_order(top: str) -> Iterator[str]:
    """The same on every path, however it lists a directory."""
    for folder in sorted(os.listdir(top)):
        for name in sorted(os.listdir(f"{top}/{folder}")):
            yield f"{top}/{folder}/{name}"


def read_whole(path: str) -> int:
    file, size = os.open(path, os.O_RDONLY), 0
    try:
        while part := os.read(file, 1 << 16):
            size += len(part)
    finally:
        os.close(file)
    return size


def main() -> None:
    agent = Agent()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": getattr(agent, name)(*arguments)}
        except OSError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
