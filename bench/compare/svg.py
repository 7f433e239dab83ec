"""Draws SVG that needs nothing outside itself."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

INK, FAINT, GRID = "#1c2330", "#5b6575", "#e3e7ee"
WIDTH = 960


def escape(text: str) -> str:
    """XML has no way to write control characters or lone surrogates."""
    return html.escape(re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text))


@dataclass
class Axis:
    """Runs between round numbers, and takes in 0."""

    ticks: list[float]
    start: float  # in pixels
    end: float

    @staticmethod
    def over(values: list[float], start: float, end: float) -> "Axis":
        least, most = min(0, *values), max(0, *values)
        span = most - least or 1
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if span <= 6 * power * factor)
        first = math.floor(least / step)
        last = max(math.ceil(most / step), first + 1)
        return Axis([round(number * step, 9) for number in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)

    def text(self, tick: float) -> str:
        return f"{tick / 1000:g}k" if tick and self.ticks[-1] >= 10_000 else f"{tick:,g}"


class Drawing:
    def __init__(self, title: str, subtitle: str, height: float) -> None:
        self.title, self.height = title, height
        self.parts: list[str] = []
        self.text(16, 26, title, font_size=16, font_weight=600)
        self.text(16, 46, subtitle, fill=FAINT)

    def add(self, tag: str, content: str = "", /, **attributes: str | float) -> None:
        words = (
            f'{name.replace("_", "-")}="{value if isinstance(value, str) else round(value, 1)}"'
            for name, value in attributes.items()
        )
        self.parts.append(f"<{tag} {' '.join(words)}>{escape(content)}</{tag}>")

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", **more: str | float
    ) -> None:
        self.add("text", text, x=x, y=y, text_anchor=anchor, **more)

    def line(self, points: Sequence[tuple[float, float]], colour: str, **more: str | float) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", points=path, fill="none", stroke=colour, **more)

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=colour)

    def dot(self, x: float, y: float, colour: str) -> None:
        self.add("circle", cx=x, cy=y, r=3.5, fill=colour)

    def columns(self, axis: Axis, top: float, bottom: float) -> None:
        for tick in axis.ticks:
            self.line([(axis(tick), top), (axis(tick), bottom)], GRID)
            self.text(axis(tick), bottom + 15, axis.text(tick), "middle", fill=FAINT)

    def rows(self, axis: Axis, left: float, right: float) -> None:
        for tick in axis.ticks:
            self.line([(left, axis(tick)), (right, axis(tick))], GRID if tick else FAINT)
            self.text(left - 8, axis(tick) + 4, axis.text(tick), "end", fill=FAINT)

    def finish(self) -> str:
        size = f'width="{WIDTH}" height="{self.height:.0f}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} '
            f'viewBox="0 0 {WIDTH} {self.height:.0f}" font-family="system-ui, sans-serif" '
            f'font-size="12" fill="{INK}">\n<title>{escape(self.title)}</title>\n'
            f'<rect {size} fill="#fff"></rect>\n' + "\n".join(self.parts) + "\n</svg>\n"
        )
