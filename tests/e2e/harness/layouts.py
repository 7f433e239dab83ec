"""How the compiler lays out C types, read from DWARF, which also has those private to a file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .programs import TOP, run

ENTRY = re.compile(r" <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
ATTRIBUTE = re.compile(r" +<\w+> +DW_AT_(\w+) *: (?:\(indirect .*?\): )?(.*)")
KEYWORDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}


@dataclass
class Entry:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Entry"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    @property
    def title(self) -> str:
        """An enum without a tag goes by its first constant."""
        name = self.name or (self.children[0].name if self.tag == "enumeration_type" else "")
        return f"{KEYWORDS[self.tag]} {name}".strip()

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0").split()[0], 0)


class Unit:
    """The types that one source file or header sees."""

    def __init__(self, path: str, scratch: Path):
        self.path, self.entries, compiled = path, {}, scratch / "unit.o"
        flags = "-std=gnu11", "-D_GNU_SOURCE", "-w", "-g", "-fno-eliminate-unused-debug-types"
        run("cc", *flags, "-I", TOP, "-xc", "-c", TOP / path, "-o", compiled)
        parents = []
        dump = run("env", "LC_ALL=C", "readelf", "--debug-dump=info", compiled).stdout
        for line in dump.splitlines():
            if found := ENTRY.match(line):
                entry = self.entries[int(found[2], 16)] = Entry(found[3])
                parents[int(found[1]) :] = [entry]
                for parent in parents[-2:-1]:
                    parent.children.append(entry)
            elif found := ATTRIBUTE.match(line):
                parents[-1].attributes[found[1]] = found[2].strip()
        self.types = [one for one in parents[0].children if one.tag in KEYWORDS and one.children]

    def type_of(self, entry: Entry) -> Entry:
        """Without typedefs and qualifiers."""
        found = self.entries[int(entry.attributes["type"].strip("<>"), 16)]
        is_alias = found.tag in ("typedef", "const_type", "volatile_type", "atomic_type")
        return self.type_of(found) if is_alias else found

    def spell(self, kind: Entry, blocks: set[str]) -> str:
        if kind.tag == "array_type":
            bounds = "".join(f"[{one.number('upper_bound') + 1}]" for one in kind.children)
            return self.spell(self.type_of(kind), blocks) + bounds
        if kind.tag == "pointer_type":
            return "pointer"
        if kind.tag == "base_type":
            form = re.search(r"\((\w+)", kind.attributes["encoding"])[1]
            letter = {"signed": "i", "unsigned": "u"}.get(form, form)
            return f"{letter}{8 * kind.number('byte_size')}"
        self.add_block(kind, blocks)
        return kind.title

    def members(self, record: Entry, start: int, blocks: set[str]):
        for member in record.children:
            assert "bit_size" not in member.attributes, f"{record.title} has a bit-field"
            kind, offset = self.type_of(member), start + member.number("data_member_location")
            if member.name:
                yield f"{offset} {member.name}: {self.spell(kind, blocks)}"
            else:
                yield from self.members(kind, offset, blocks)

    def add_block(self, kind: Entry, blocks: set[str]):
        if kind.tag == "enumeration_type":
            head = kind.title
            lines = [f"{one.name} = {one.number('const_value')}" for one in kind.children]
        else:
            head = f"{kind.title}, {kind.number('byte_size')} bytes"
            lines = self.members(kind, 0, blocks)
        blocks.add("\n  ".join([head, *lines]) + "\n")

    def describe(self, title: str) -> set[str]:
        """A block of text for the type, and one for each type that it embeds."""
        found, blocks = [kind for kind in self.types if kind.title == title], set()
        assert found, f"{self.path} has no {title}"
        self.add_block(found[0], blocks)
        return blocks
