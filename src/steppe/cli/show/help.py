"""Lays out help pages."""

import inspect
import shutil
import textwrap
from collections.abc import Mapping, Sequence

_MOST_WIDTH, _LEAST_WIDTH = 78, 50
_LONGEST_TERM = 30  # a longer one has a line of its own
_INDENT = "  "


def help_page(usage: str, text: str, sections: Mapping[str, Sequence[tuple[str, str]]]) -> str:
    """The paragraphs of `text` are wrapped again, unless they are laid out in columns."""
    width = max(min(shutil.get_terminal_size().columns - 2, _MOST_WIDTH), _LEAST_WIDTH)
    blocks = [f"Usage: {usage}"]
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        has_columns = " " * 3 in paragraph
        lines = paragraph if has_columns else textwrap.fill(paragraph, width - len(_INDENT))
        blocks.append(textwrap.indent(lines, _INDENT))
    blocks += [f"{title}:\n{_rows(rows, width)}" for title, rows in sections.items() if rows]
    return "\n\n".join(blocks)


def _rows(rows: Sequence[tuple[str, str]], width: int) -> str:
    column = min(max(len(term) for term, _ in rows), _LONGEST_TERM)
    margin = " " * (column + 2 * len(_INDENT))
    lines = []
    for term, text in rows:
        head = f"{_INDENT}{term}"
        head = head.ljust(len(margin)) if len(term) <= column else f"{head}\n{margin}"
        lines.append(head + textwrap.fill(text, width - len(margin)).replace("\n", f"\n{margin}"))
    return "\n".join(lines)
