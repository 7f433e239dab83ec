"""Runs `pvnfs trace`, and reads traces as docs/traces.md describes them."""

import json
import signal
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

from .programs import PATIENCE, PVNFS, pvnfs

FIELDS = [
    "start",
    "latency",
    "offset",
    "size",
    "count",
    "object",
    "file",
    "found",
    "flags",
    "error",
    "file_size",
    "mode",
    "other",
    "detail",
    "client",
    "uid",
    "gid",
    "owner",
    "to_offset",
]
IDS = "object", "file", "found", "other", "owner"


def trace(*arguments, **options) -> dict:
    return json.loads(pvnfs("trace", *arguments, "--json", **options).stdout)


def mix(path: Path, *options) -> dict[str, int]:
    return {name: n for name, n in trace("summary", path, *options)["operations"].items() if n}


class Recording:
    """Records while the `with` block runs. `report` is then what the command printed."""

    def __init__(self, control: Path, path: Path, share="default"):
        command = [PVNFS, "trace", "record", share, "-o", path, "--control", control, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        first = self.process.stderr.readline()
        assert "recording share" in first, first

    def wait(self, status=0):
        output, self.errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status, self.errors
        self.report = json.loads(output) if output else None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
            self.process.communicate()
        elif self.process.returncode is None:
            self.process.send_signal(signal.SIGINT)
            self.wait()


class _Block:
    def __init__(self, data: bytes):
        self.data, self.at, self.ids = data, 0, [0] * 128

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + (self.number() << 7)

    def id(self):
        if (place := self.take(1)[0]) < 128:
            return self.ids[place]
        value = int.from_bytes(self.take(8), "little")
        self.ids[value % 128] = value
        return value

    def records(self):
        last, start, latency = {}, 0, 0
        while self.at < len(self.data):
            op, mask = self.take(1)[0], self.number()
            step = self.number() if mask & 1 else 0
            start += -(step + 1) // 2 if step % 2 else step // 2
            latency = self.number() if mask & 2 else latency
            fields = last.setdefault(op, dict.fromkeys(FIELDS, 0))
            for bit, field in enumerate(FIELDS[2:], 2):
                if mask >> bit & 1:
                    fields[field] = self.id() if field in IDS else self.number()
            name, name2 = (self.take(self.take(1)[0]) if mask >> b & 1 else b"" for b in (19, 20))
            fields.update(start=start, latency=latency)
            yield SimpleNamespace(op=op, name=name, name2=name2, **fields)


def records(path: Path) -> list[SimpleNamespace]:
    data, at, found = path.read_bytes(), 32, []
    assert data[:12] == b"PVNFSTRC\1\0\0\0"
    while size := struct.unpack_from("<I", data, at)[0]:
        found += _Block(data[at + 12 : at + 12 + size]).records()
        at += 12 + size
    assert at + 12 == len(data)
    return found
