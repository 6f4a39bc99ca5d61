"""The manual's pages, and the parts of them that tests can check."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return _FENCED.sub("", page.read_text())


def snippets(page, language):
    """Each one's place, as `page.md:line`, and its text."""
    text = page.read_text()
    for fenced in _FENCED.finditer(text):
        if fenced[1] == language:
            line = text.count("\n", 0, fenced.start()) + 1
            yield f"{page.name}:{line}", textwrap.dedent(fenced[2])
