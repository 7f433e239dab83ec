"""Records and constants that are stored or handed over change only with their format's version.

Run as a program, this writes the file in tests/layouts/ for each version that has none.
"""

import difflib
import re
import tempfile
from pathlib import Path

import pytest
from harness.layouts import Unit
from harness.programs import TOP

VERSIONS = {
    "vault": ("core/vault.h", "VAULT_VERSION"),
    "store": ("cache/store/format.h", "STORE_VERSION"),
    "journal": ("snapshot/record.h", "FORMAT_VERSION"),
    "trace": ("trace/codec.h", "TRACE_VERSION"),
}

# Besides each VAULT_RECORD, and whatever these embed.
VAULT_TYPES = {
    "backend/local/keeping.c": ["enum kind"],
    "backend/nfs4/records.c": ["enum flag"],
    "core/fs.h": ["enum fs_access"],
    "core/vault.h": ["enum vault_area", "enum vault_standing"],
    "daemon/fuse/nodes.h": ["enum node_flag"],
    "daemon/fuse/session.h": ["enum stage", "enum guest_cache"],
    "daemon/listener.c": ["struct listener_record"],
    "daemon/supervisor/depot.h": ["enum depot_slot"],
    "daemon/supervisor/roster.c": ["enum NAME"],
    "daemon/vhost/flight.c": ["union step", "enum step_kind"],
    "snapshot/view.c": ["struct view_handle"],
    "stack/source.h": ["enum nfs_version"],
}

# These two are encoded field by field, so the samples guard the rest.
ENCODED_TYPES = {
    "journal": {
        "snapshot/record.c": ["enum record_type"],
        "snapshot/state.h": [
            "enum object_flag",
            "enum delta_flag",
            "enum setting_flag",
            "enum clone_phase",
        ],
    },
    "trace": {
        "core/fs.h": ["enum fs_set"],
        "trace/codec.h": ["enum trace_kind", "enum trace_op", "enum trace_flag"],
    },
}


def pairs(types: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [(path, title) for path, titles in types.items() for title in titles]


def types_of(name: str) -> list[tuple[str, str]]:
    if name in ENCODED_TYPES:
        return pairs(ENCODED_TYPES[name])
    if name == "store":
        path = VERSIONS[name][0]
        titles = re.findall(r"^((?:struct|union|enum) \w+) \{", (TOP / path).read_text(), re.M)
        return [(path, title) for title in titles]
    found = pairs(VAULT_TYPES)
    for folder in re.findall(r"^subdir\('(.*)'\)", (TOP / "meson.build").read_text(), re.M):
        for path in (TOP / folder).rglob("*.[ch]"):
            titles = re.findall(r"^VAULT_RECORD\((.*?),", path.read_text(), re.M)
            found += [(str(path.relative_to(TOP)), title) for title in titles]
    return found


def layout(name: str, scratch: Path) -> str:
    types = types_of(name)
    units = {path: Unit(path, scratch) for path in dict(types)}
    return "".join(sorted(set().union(*(units[path].describe(title) for path, title in types))))


def pinned(name: str) -> Path:
    path, macro = VERSIONS[name]
    version = re.search(rf"^#define {macro} (\d+)", (TOP / path).read_text(), re.M)[1]
    return TOP / f"tests/layouts/{name}-{version}.txt"


@pytest.mark.parametrize("name", VERSIONS)
def test_records_are_as_their_version_has_them(name, tmp_path):
    file = pinned(name)
    assert file.exists(), f"run this file as a program to write {file.name}"
    then, now = file.read_text().splitlines(), layout(name, tmp_path).splitlines()
    changes = "\n".join(difflib.unified_diff(then, now, file.name, "now", lineterm="", n=8))
    assert not changes, f"a changed record needs a new {VERSIONS[name][1]}\n{changes}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for each in VERSIONS:
            if not pinned(each).exists():
                pinned(each).write_text(layout(each, Path(directory)))
