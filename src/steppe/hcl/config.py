"""Parses HCL 1 and its JSON form, for agent configuration and policies. It has no expressions.

`plugin "docker" { a = 1 }`, `plugin = { docker = { a = 1 } }` and the same in JSON give one tree.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from steppe.hcl import ast
from steppe.hcl.errors import HclError, quoted
from steppe.hcl.json_syntax import key_text, read_json
from steppe.hcl.scanner import HclToken, Scanner, open_source
from steppe.hcl.source import Span
from steppe.hcl.values import to_plain


class HclEntry(Struct, frozen=True):
    span: Span  # of the key
    key: str
    value: "Setting"


class HclTable(Struct, frozen=True):
    """A block or an object. A key may come more than once; entries keep the file's order."""

    span: Span
    entries: tuple[HclEntry, ...]


Setting: TypeAlias = str | int | float | bool | tuple["Setting", ...] | HclTable | None

_TOKEN = re.compile(
    r"""(?P<name>[^\W\d][\w.-]*)
    |(?P<number>-?(?:0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?))
    |(?P<heredoc><<-?\w+\n)
    |<<|/\*|(?s:.)""",
    re.VERBOSE,
)
_STRING_PART = re.compile(
    r"""(?P<text>[^"\\$\n]+|\$(?!\{))
    |\\(?P<escape>[abfnrtv"\\]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})
    |\$\{|\"""",
    re.VERBOSE,
)
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_UP_TO_BRACE = re.compile(r"[^{}]*+([{}])")
_LINE = re.compile(r"[^\n]*+\n|[^\n]+")
_LONGEST_NUMBER = 40


def parse_config(text: str, filename: str) -> HclTable:
    """Parse a file. It is taken for JSON if it opens with a brace, which HCL 1 never does."""
    source = open_source(text, filename)
    if source.text.lstrip().startswith("{"):
        root = _from_json(read_json(source))
        assert isinstance(root, HclTable)
        return root
    scanner = Scanner(source, _TOKEN)
    with scanner.nested():
        return _table(scanner, None)


def _from_json(node: ast.Expression) -> Setting:
    if isinstance(node, ast.ObjectOf):
        entries = [HclEntry(key.span, key_text(key), _from_json(item)) for key, item in node.items]
        return HclTable(node.span, tuple(entries))
    if isinstance(node, ast.TupleOf):
        return tuple(map(_from_json, node.items))
    assert isinstance(node, ast.Literal)
    scalar: Setting = to_plain(node.value)
    return scalar


def _table(scanner: Scanner, brace: HclToken | None) -> HclTable:
    entries = []
    while not scanner.accept("}" if brace else "end"):
        if brace and scanner.peek().kind == "end":
            raise HclError(brace.span, 'this block is never closed by "}"')
        entries.append(_entry(scanner))
        scanner.accept(",")
    return HclTable(scanner.since(brace.span.start if brace else 0), tuple(entries))


def _entry(scanner: Scanner, *, is_label: bool = False) -> HclEntry:
    if quote := scanner.accept('"'):
        key, span = _string(scanner, quote), scanner.since(quote.span.start)
    else:
        _, key, span = scanner.expect("name", "a setting or a block")
    if scanner.peek().kind == "{" or (not is_label and scanner.accept("=")):
        return HclEntry(span, key, _value(scanner))
    if scanner.peek().kind not in ("name", '"'):
        raise scanner.unexpected('"{" to open the block' if is_label else '"=" or "{"')
    with scanner.nested():
        labelled = _entry(scanner, is_label=True)
    return HclEntry(span, key, HclTable(scanner.since(labelled.span.start), (labelled,)))


def _value(scanner: Scanner) -> Setting:
    token = scanner.peek()
    if token.text in ("true", "false"):
        return scanner.take().text == "true"
    match token.kind:
        case '"':
            return _string(scanner, scanner.take())
        case "heredoc":
            return _heredoc(scanner, scanner.take())
        case "number":
            return _number(scanner.take())
        case "{" | "[":
            with scanner.nested():
                scanner.take()
                return _table(scanner, token) if token.kind == "{" else tuple(_items(scanner))
    raise scanner.unexpected("a value (a quoted string, number, bool, list or block)")


def _items(scanner: Scanner) -> Iterator[Setting]:
    while scanner.peek().kind != "]":
        yield _value(scanner)
        if not scanner.accept(","):
            break
    scanner.expect("]", 'a comma or "]"')


def _number(token: HclToken) -> int | float:
    text = token.text.lower()
    if len(text) > _LONGEST_NUMBER:
        raise HclError(token.span, f"this number passes the limit of {_LONGEST_NUMBER} digits")
    if "x" in text:
        return int(text, 16)
    digits = text.removeprefix("-")
    if not digits.isdigit():
        if abs(number := float(text)) == float("inf"):
            raise HclError(token.span, "this number is too large")
        return number
    if digits.startswith("0") and max(digits) > "7":
        raise HclError(token.span, "a number that starts with 0 is octal, so has no 8 or 9")
    return int(text, 8 if digits.startswith("0") else 10)


def _string(scanner: Scanner, quote: HclToken) -> str:
    parts: list[str] = []
    while match := scanner.read(_STRING_PART):
        if match[0] == '"':
            return "".join(parts)
        if match[0] == "${":
            parts.append(_interpolation(scanner, match.start()))
        else:
            parts.append(match["text"] or _escaped(match["escape"], scanner.since(match.start())))
    if scanner.source.text.startswith("\\", scanner.position):
        cause = "this is not a valid escape; write \\\\ for a backslash"
        raise HclError(scanner.since(scanner.position), cause)
    raise HclError(quote.span, "this string is not closed on its line")


def _escaped(escape: str, span: Span) -> str:
    if escape in _ESCAPES:
        return _ESCAPES[escape]
    code = int(escape, 8) if escape.isdigit() else int(escape[1:], 16)
    if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise HclError(span, "this escape names no character")
    return chr(code)


def _interpolation(scanner: Scanner, start: int) -> str:
    """Read a `${...}` verbatim up to its closing brace, quotes and backslashes included."""
    depth = 1
    while depth:
        if not (match := scanner.read(_UP_TO_BRACE)):
            raise HclError(scanner.since(start), 'this "${" is never closed by "}"')
        depth += 1 if match[1] == "{" else -1
    return scanner.since(start).text


def _heredoc(scanner: Scanner, opener: HclToken) -> str:
    """Read a heredoc. `<<-` removes the closing line's indent, if every line has it."""
    marker = opener.text.strip().lstrip("<-")
    lines: list[str] = []
    while match := scanner.read(_LINE):
        if match[0].strip() == marker:
            indent = match[0].partition(marker)[0]
            if opener.text.startswith("<<-") and all(line.startswith(indent) for line in lines):
                return "".join(line.removeprefix(indent) for line in lines)
            return "".join(lines)
        lines.append(match[0])
    cause = f"this heredoc is never closed by a line that holds only {quoted(marker)}"
    raise HclError(opener.span, cause)
