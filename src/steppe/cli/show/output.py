"""Prints text, tables, key/value blocks, JSON and Go templates, with control characters escaped."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TextIO

from steppe.cli import invocation
from steppe.cli.invocation import UsageError

# C0 and C1 controls but tab and newline, and the marks that reverse or break a line.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Printer(NamedTuple):
    """Prints data in the format that `-json` or `-t` asks for, and carries `-verbose`."""

    as_json: bool = False
    template: str | None = None
    verbose: bool = False

    def emit(self, data: object) -> bool:
        """Print the data if `-json` or `-t` was given. If False, the caller prints it as text."""
        if self.template:
            from steppe.cli.show.go_template import render

            _print(render(self.template, data), sys.stdout)
        elif self.as_json:
            print_json(data)
        return self.is_formatted

    @property
    def is_formatted(self) -> bool:
        return bool(self.as_json or self.template)

    def forbid_formats(self, flag: str) -> None:
        if self.is_formatted:
            raise UsageError(f"{flag} does not go with -json or -t.")


def make_printer(as_json: bool, template: str | None, verbose: bool) -> Printer:
    if as_json and template:
        raise UsageError("Ask for JSON or for a template, not both.")
    return Printer(as_json, template, verbose)


def print_json(data: object, indent: int | None = 4) -> None:
    text = json.dumps(data, indent=indent, ensure_ascii=False)
    _print(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text), sys.stdout)


def escape_controls(text: str) -> str:
    """Escape control characters, so that text from the cluster cannot manipulate the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def echo(text: str = "", colour: str | None = None) -> None:
    _print(escape_controls(text), sys.stdout, colour)


def echo_err(text: str) -> None:
    _print(escape_controls(text), sys.stderr)


def _print(text: str, stream: TextIO | None, style: str | None = None) -> None:
    """The stream is None if the program was started with it closed."""
    if stream is None:
        return
    wanted = invocation.current().colour
    if style and (stream.isatty() if wanted is None else wanted):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    stream.write(f"{text}\n")
    stream.flush()


def print_job_warnings(warnings: str | None) -> None:
    if warnings:
        _print(escape_controls(f"Job Warnings:\n{warnings}\n"), sys.stderr, "yellow")


def section(title: str, body: str) -> None:
    """Print a bold title and its body."""
    echo()
    _print(cell(title), sys.stdout, "bold")
    if body:
        echo(body)


def write_bytes(data: bytes, *, error: bool = False) -> None:
    """Pass a task's own output through untouched."""
    stream = sys.stderr.buffer if error else sys.stdout.buffer
    stream.write(data)
    stream.flush()


def confirm(question: str) -> bool:
    echo_err(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def cell(value: object, empty: str = "") -> str:
    """Format a value on one line, for a table."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or value == "":
        return empty
    return escape_controls(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def table(header: str, rows: Iterable[Sequence[object]], empty: str = "<none>") -> str:
    """Columns two spaces apart. The header's titles are separated by `|`."""
    lines = [[cell(value, empty) for value in row] for row in rows]
    return _align([header.split("|"), *lines], "  ")


def pairs(values: Mapping[str, object]) -> str:
    """A `key = value` block. A value of None has no line."""
    lines = [[cell(k), cell(v, "<none>")] for k, v in values.items() if v is not None]
    return _align(lines, " = ")


def sorted_pairs(values: Mapping[str, object] | None) -> str:
    return pairs(dict(sorted((values or {}).items())))


def _align(lines: Sequence[Sequence[str]], glue: str) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(glue.join(map(str.ljust, line, widths)).rstrip(" ") for line in lines)


def short_id(identifier: str | None, verbose: bool = False) -> str:
    return (identifier or "")[: None if verbose else 8]


def note_next_page(token: str) -> None:
    if token:
        import shlex

        echo_err(f"\nThere is more. For the next page, add: -page-token {shlex.quote(token)}")


def print_source(text: str) -> None:
    """Print a file's content exactly. On a terminal, control characters are escaped."""
    if sys.stdout.isatty():
        echo(text.replace("\r\n", "\n").removesuffix("\n"))
    else:
        write_bytes(text.encode(errors="replace"))
