"""bench/plot-figures, which draws the tables of docs/performance.md."""

import re
from xml.etree import ElementTree

import pytest
from harness.programs import TOP, run

PAGE = """| | ours | target |
|---|---|---|
| <reads> & `writes` | **1,000 ms**; 250 ms (a remark) | under 500 ms |

![Title](plots/one.svg "ours")
"""


def draw(folder, text, status=0):
    (folder / "plots").mkdir()
    (folder / "page.md").write_text(text)
    command = "/usr/bin/python3", "-B", TOP / "bench/plot-figures", folder / "page.md"
    return run(*command, status=status).stderr


def test_the_manuals_plots_show_its_tables(tmp_path):
    text = (TOP / "docs/performance.md").read_text()
    draw(tmp_path, text)
    drawn, kept = sorted((tmp_path / "plots").iterdir()), TOP / "docs/plots"
    assert len(drawn) == text.count('.svg "')
    assert not [plot.name for plot in drawn if plot.read_text() != (kept / plot.name).read_text()]
    assert set(re.findall(r"\(plots/(\S+\.svg)", text)) == {plot.name for plot in kept.iterdir()}


def test_bars_and_the_target_are_to_scale(tmp_path):
    draw(tmp_path, PAGE)
    plot = ElementTree.parse(tmp_path / "plots/one.svg")
    _, long, short = plot.iterfind("{*}rect")
    left, width = float(long.get("x")), float(long.get("width"))
    assert float(short.get("width")) == width / 4
    assert plot.find("{*}polyline").get("points").startswith(f"{left + width / 2},")
    texts = {text.text for text in plot.iterfind("{*}text")}
    assert {"<reads> & writes", "1,000 ms, missed", "250 ms"} <= texts


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("500 ms", "1 s", "mixes units"),
        ('"ours"', '"x"', "no column 'x'"),
        ("250", "", "no number"),
    ],
)
def test_a_table_that_cannot_be_drawn(tmp_path, old, new, complaint):
    assert complaint in draw(tmp_path, PAGE.replace(old, new), status=1)
