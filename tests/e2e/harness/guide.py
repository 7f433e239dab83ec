"""The recipes in docs/, so that tests run them as they are written."""

import re

from .programs import TOP


def recipe(page: str, mark: str) -> str:
    """The one fenced block of the page that contains `mark`."""
    blocks = re.findall(r"(?ms)^ *```\w+\n(.*?)^ *```$", (TOP / "docs" / page).read_text())
    [block] = [block for block in blocks if mark in block]
    return block
