"""The snapshot and clone commands, on a running share or an idle source."""

import json
from pathlib import Path

from .nfs_server import Source
from .programs import pvnfs, run
from .trees import describe_tree


class Target:
    """`what` is a Source, or a daemon or host mount with one share."""

    def __init__(self, what):
        idle = isinstance(what, Source)
        self.name = what.url if idle else "default"
        self.options = what.login if idle else ("--control", what.control)

    def run(self, command, verb, *words, **options):
        return pvnfs(command, verb, self.name, *words, *self.options, **options)

    def snapshot(self, verb, *words, **options):
        return self.run("snapshot", verb, *words, **options)

    def refusal(self, verb, *words) -> str:
        return self.snapshot(verb, *words, status=1).stderr

    def report(self, verb, *words, command="snapshot", **options) -> dict:
        report = json.loads(self.run(command, verb, *words, "--json", **options).stdout)
        assert report["schema"] == 1
        return report

    def space(self) -> dict[str, int]:
        """By name, oldest first."""
        return {one["name"]: one["bytes"] for one in self.report("list")["snapshots"]}

    def clone(self, snapshot: str, place: Source):
        self.run("clone", "create", snapshot, place.url)


def part_of(source: Source, name: str, make=True) -> Source:
    """A directory at the top of `source`, as a source of its own."""
    if make:
        (source.directory / name).mkdir()
    path, mark, query = source.url.partition("?")
    url = f"{path}/{name}{mark}{query}"
    return Source(source.kind, url, source.directory / name, source.server, source.login)


def live_tree(directory: Path) -> dict:
    """As describe_tree, on the server's side, without what snapshots keep."""

    def is_live(name):
        return name.split("/")[0] != ".pvnfs"

    return {
        name: facts | {"names": list(filter(is_live, facts["names"]))}
        for name, facts in describe_tree(directory).items()
        if is_live(name)
    }


def bytes_used(directory: Path) -> int:
    return int(run("du", "--summarize", "--block-size=1", directory).stdout.split()[0])
