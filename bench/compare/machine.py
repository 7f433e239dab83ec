"""Describes the machine, for the report."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from . import storage
from .processes import PVNFS, Failure, run

PROGRAMS = {
    "pvnfs": [PVNFS, "--version"],
    "QEMU": ["qemu-system-x86_64", "--version"],
    "fio": ["fio", "--version"],
    "nfs-ganesha": ["ganesha.nfsd", "-v"],
}


def versions() -> str:
    found = []
    for name, command in PROGRAMS.items():
        with suppress(Failure):
            if number := re.search(r"\d+(\.\d+)+", run(name, command)):
                found.append(f"{name} {number[0]}")
    return ", ".join(found)


def is_busy() -> bool:
    return os.getloadavg()[0] > len(os.sched_getaffinity(0))


def describe() -> dict[str, str]:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"(?m)^model name\s*: (.*)", processors)
    virtual = ", in a virtual machine" if " hypervisor" in processors else ""
    system = "Linux"
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "Processors": f"{len(os.sched_getaffinity(0))} of {model[1] if model else '?'}{virtual}",
        "Memory": storage.size_text(storage.meminfo("MemTotal")),
        "System": f"{system}, kernel {platform.release()}",
        "Programs": versions(),
        "Load average at the start": f"{os.getloadavg()[0]:.1f}",
    }
