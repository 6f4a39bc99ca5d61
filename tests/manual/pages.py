"""The manual's pages, and the parts of them that tests can check."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
GENERATED = "*This page is generated from the code by `python -m tests.manual.reference`.*"
HAND_WRITTEN = [page for page in PAGES if not page.read_text().startswith(GENERATED)]

_FENCED = re.compile(r"^ *(?:<!-- ([^\n]*) -->\n *)?```(\w*)\n(.*?)^ *```$", re.M | re.DOTALL)


class Block(NamedTuple):
    place: str  # as `page.md:line`
    comment: str  # the HTML comment on the line before it
    language: str
    text: str


def prose(page):
    return _FENCED.sub("", page.read_text())


def blocks(page):
    text = page.read_text()
    for fenced in _FENCED.finditer(text):
        line = text.count("\n", 0, fenced.start()) + 1
        yield Block(f"{page.name}:{line}", fenced[1] or "", fenced[2], textwrap.dedent(fenced[3]))


def snippets(page, language):
    """Each one's place and text."""
    return [(each.place, each.text) for each in blocks(page) if each.language == language]
