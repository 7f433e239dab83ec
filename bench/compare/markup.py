"""HTML in which all text is escaped unless it was built here."""

from collections.abc import Iterable, Sequence

from .svg import escape


class Html(str):
    """Text that is markup already."""


def join(parts: Iterable[str], between: str = "") -> Html:
    return Html(between.join(one if isinstance(one, Html) else escape(one) for one in parts))


def tag(name: str, *content: str, style: str = "", **attributes: str) -> Html:
    attributes |= {"class": style} if style else {}
    words = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{words}>{join(content)}</{name}>")


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """A head that starts with > is of a column of numbers."""
    styles = ["number" if head.startswith(">") else "" for head in heads]

    def row(cell: str, texts: Sequence[str]) -> Html:
        pairs = zip(texts, styles, strict=True)
        return tag("tr", *(tag(cell, text, style=style) for text, style in pairs))

    lines = [row("th", [head.removeprefix(">") for head in heads])]
    lines += [row("td", texts) for texts in rows]
    return tag("div", tag("table", join(lines, "\n")), style="table")
