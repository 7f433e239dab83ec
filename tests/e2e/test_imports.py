"""scripts/check-imports."""

from harness.programs import SCRIPTS, run


def test_an_include_that_points_up_is_named(tmp_path):
    for name, text in {
        "docs/architecture.md": "| `top/` | first |\n| `base/` | last |\n",
        "top/a.c": '#include "base/b.h"\n#include "top/a.h"\n',
        "base/b.h": '#pragma once\n#include "top/a.h"\n',
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    result = run(SCRIPTS / "check-imports", tmp_path, status=1)
    assert result.stderr == "base/b.h:2: top/ is not below base/\n"
