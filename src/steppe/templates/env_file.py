"""Parses the output of a template with `env = true`: one `NAME=value` a line, as in Nomad."""

import json
import re

from steppe.model.errors import Invalid

MAX_ENV_BYTES = 1 << 20

_NAME = re.compile(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_./]*)")
_PIECE = re.compile(r"""'([^']*)'|("(?:[^"\\]|\\.)*+")|([^'"#]+)|(#.*)|(.)""", re.DOTALL)


def parse_env(data: bytes) -> dict[str, str]:
    """Raises Invalid with the line's number but not its text, which may be secret."""
    if len(data) > MAX_ENV_BYTES:
        raise Invalid(f"an environment holds at most {MAX_ENV_BYTES >> 20} MiB")
    try:
        lines = data.decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise Invalid("its output is not UTF-8 text, so it cannot be an environment") from None
    env = {}
    for number, line in enumerate((each.strip(" \t\r") for each in lines), 1):
        if line and not line.startswith("#"):
            try:
                name, value = _assignment(line)
            except Invalid as error:
                raise Invalid(f"line {number} of its output {error}") from None
            env[name] = value
    return env


def _assignment(line: str) -> tuple[str, str]:
    left, equals, right = line.partition("=")
    if not equals:
        raise Invalid("is not of the form NAME=value")
    if not (name := _NAME.fullmatch(left.rstrip())):
        raise Invalid('has a bad name: use letters, digits, "_" and ".", and no digit at first')
    value = _value(right.lstrip(" \t"))
    if "\0" in value:
        raise Invalid("has a null character")
    return name[1].replace("/", "_"), value


def _value(text: str) -> str:
    pieces, padding = [], ""
    for single, double, bare, comment, stray in _PIECE.findall(text):
        if stray:
            raise Invalid(f"has an unmatched {stray}: pass the value through toJSON")
        if comment:
            break
        trimmed = bare.rstrip(" \t")
        pieces += [padding, single, _unquoted(double) if double else trimmed]
        padding = bare[len(trimmed) :]  # trailing blanks are kept only if more text follows
    return "".join(pieces)


def _unquoted(text: str) -> str:
    try:
        value: str = json.loads(text, strict=False)
        value.encode()  # refuses half of a surrogate pair
    except ValueError:
        raise Invalid("has an escape that JSON does not know, between double quotes") from None
    return value
