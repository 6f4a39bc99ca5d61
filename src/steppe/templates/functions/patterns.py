"""Regular expressions, on RE2 as in Go."""

import re
from itertools import islice
from typing import Any

from steppe.model.patterns import BadPattern, compile_pattern
from steppe.templates.values import FunctionError, Functions, to_bytes, to_text

_REFERENCE = re.compile(rb"\$(?:\$|(\w+)|\{(\w+)\})")


def _matches(pattern: str, data: bytes, count: int = -1) -> list[Any]:
    try:
        compiled = compile_pattern(to_bytes(pattern))
    except BadPattern as error:
        cause = str(error).partition(":")[0]  # the rest quotes the pattern
        raise FunctionError(f"the regular expression is not valid: {cause}") from None
    found: list[Any] = []
    for match in compiled.finditer(data):
        start, end = match.span()
        is_inside_character = start < len(data) and data[start] & 0xC0 == 0x80
        if not is_inside_character and not (found and end == found[-1].end()):
            found.append(match)
    return list(islice(found, None if count < 0 else count))


def _expanded(template: bytes, match: Any) -> bytes:
    """Replace `$1`, `${1}` and `$name` by the match's groups. An unknown group is empty."""

    def group(reference: re.Match[bytes]) -> bytes:
        if not (name := reference[1] or reference[2]):
            return b"$"
        try:
            return match[int(name) if name.isdigit() else name] or b""
        except IndexError:
            return b""

    return _REFERENCE.sub(group, template)


def _replace(pattern: str, text: str, replacement: str) -> str:
    data, pieces, done = to_bytes(text), [], 0
    for match in _matches(pattern, data):
        pieces += [data[done : match.start()], _expanded(to_bytes(replacement), match)]
        done = match.end()
    return to_text(b"".join([*pieces, data[done:]]))


def _replace_literally(pattern: str, text: str, replacement: str) -> str:
    return _replace(pattern, text, replacement.replace("$", "$$"))


def _replace_piped(pattern: str, replacement: str, text: str) -> str:
    return _replace(pattern, text, replacement)


def _is_match(pattern: str, text: str) -> bool:
    return bool(_matches(pattern, to_bytes(text)))


def _find_all(pattern: str, text: str, count: int) -> list[str]:
    return [to_text(match[0]) for match in _matches(pattern, to_bytes(text), count)]


def _find(pattern: str, text: str) -> str:
    return "".join(_find_all(pattern, text, 1))


def _split(pattern: str, text: str, count: int) -> list[str]:
    data, pieces, done = to_bytes(text), [], 0
    cuts = (m for m in _matches(pattern, data) if m.end() > 0 and m.start() < len(data))
    for match in islice(cuts, count - 1 if count > 0 else None):
        pieces.append(data[done : match.start()])
        done = match.end()
    return [to_text(each) for each in (*pieces, data[done:])] if count else []


FUNCTIONS: Functions = {"regexMatch": _is_match, "regexReplaceAll": _replace_piped}

_SPRIG: Functions = {
    "Find": _find,
    "FindAll": _find_all,
    "Match": _is_match,
    "ReplaceAll": _replace,
    "ReplaceAllLiteral": _replace_literally,
    "Split": _split,
}
SPRIG = {prefix + name: each for prefix in ("regex", "mustRegex") for name, each in _SPRIG.items()}
