"""Functions on strings."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from steppe.hcl.errors import BadValue
from steppe.hcl.functions.encoding import from_utf8
from steppe.hcl.functions.function import Function, strings
from steppe.hcl.limits import CALL_COST, MAX_REGEX_MEMORY
from steppe.hcl.scope import Scope, WorkBudget
from steppe.hcl.values import List, as_integer, as_string

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_WORD_START = re.compile(r"(?<![0-9A-Za-z_])(?<![^\x00-\x7f\s])\w")
_GROUP_REFERENCE = re.compile(r"\$(\$|\w+|\{\w+\})")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,7}")
_SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def characters(text: str, budget: WorkBudget) -> Sequence[str]:
    """Split text into grapheme clusters: a letter with its accents is one, and so is a flag."""
    if text.isascii() and "\r\n" not in text:
        return text
    import regex

    budget.spend(len(text))
    # To find where a flag ends, the library looks back over all the flags before it.
    budget.spend(sum(len(run) ** 2 for run in _NOT_ASCII.findall(text)) // 256)
    return regex.findall(r"\X", text)


def _letter_by_letter(change: Callable[[str], str]) -> Callable[[Scope, str], str]:
    """Wrap a change of case so that one letter never becomes two: the upper case of ß is ß."""

    def body(scope: Scope, text: str) -> str:
        if text.isascii():
            return change(text)
        scope.budget.spend(len(text))
        return "".join([new if len(new := change(old)) == 1 else old for old in text])

    return body


_capital = _letter_by_letter(str.title)


def _lower(text: str) -> str:
    return text.replace("İ", "i").lower()


def _title(scope: Scope, text: str) -> str:
    scope.budget.spend(len(text))
    return _WORD_START.sub(lambda letter: _capital(scope, letter[0]), text)


def _indent(scope: Scope, width: int, text: str) -> str:
    if width < 0:
        raise BadValue("the number of spaces must not be negative")
    scope.budget.spend_on_text(width)
    return _replace(scope, text, "\n", "\n" + " " * width)


def _join(scope: Scope, separator: str, *lists: list[str]) -> str:
    texts = [text for part in lists for text in part]
    scope.budget.spend_on_text(len(separator) * len(texts))
    return separator.join(texts)


def _replace(scope: Scope, text: str, old: str, new: str) -> str:
    scope.budget.spend_on_text(text.count(old) * len(new))
    return text.replace(old, new)


def _split(scope: Scope, separator: str, text: str) -> List:
    scope.budget.spend(2 * text.count(separator))
    return List(text.split(separator) if separator else text)


def _substr(scope: Scope, text: str, offset: int, length: int) -> str:
    rest = characters(text, scope.budget)[offset:]
    to_the_end = length < 0 or (length == 0 and offset < 0)  # the second is a Nomad quirk
    return "".join(rest if to_the_end else rest[:length])


def _trim(scope: Scope, text: str, unwanted: str) -> str:
    scope.budget.spend(len(text) * len(unwanted) // 256)
    return text.strip(unwanted)


def _compile(pattern: str, budget: WorkBudget) -> Any:
    from steppe.model.patterns import BadPattern, compile_pattern

    budget.spend(len(pattern) * CALL_COST)
    try:
        return compile_pattern(pattern, MAX_REGEX_MEMORY)
    except BadPattern as error:
        budget.spend(MAX_REGEX_MEMORY // 64)  # RE2 may have used that much before failing
        raise BadValue(f"the regular expression is not valid: {error}") from None


def _group(match: Any, reference: str) -> bytes:
    """`$1`, `${1}` or `$name`. A group that does not exist is empty."""
    if reference == "$":
        return b"$"
    name = reference.strip("{}")
    try:
        return match[int(name) if _GROUP_NUMBER.fullmatch(name) else name] or b""
    except IndexError:
        return b""


def _is_inside_character(data: bytes, position: int) -> bool:
    return position < len(data) and data[position] & 0xC0 == 0x80


def _regex_replace(scope: Scope, text: str, pattern: str, replacement: str) -> str:
    budget = scope.budget
    compiled = _compile(pattern, budget)
    # At worst each character visits the whole program, and each visit copies every group.
    budget.spend(compiled.programsize * (1 + len(text) // 32) * (1 + compiled.groups // 16))
    template = _GROUP_REFERENCE.split(replacement)  # text, reference, text...
    data = text.encode()  # the library's offsets in a str go wrong if it matches inside a character
    parts: list[bytes] = []
    done = 0
    for match in compiled.finditer(data):
        # Any one search may read to the end of the text.
        budget.spend(CALL_COST + compiled.groups + 2 * len(template) + len(text) // 256)
        if parts and match.end() == done:  # an empty match straight after another does not count
            continue
        if _is_inside_character(data, match.start()):
            continue
        parts.append(data[done : match.start()])
        for position, piece in enumerate(template):
            parts.append(_group(match, piece) if position % 2 else piece.encode())
            budget.spend_on_text(len(parts[-1]))
        done = match.end()
    return from_utf8(b"".join(parts) + data[done:])


FUNCTIONS = {
    "chomp": Function(lambda text: text.rstrip("\r\n"), as_string),
    "indent": Function(_indent, as_integer, as_string, scoped=True),
    "join": Function(_join, as_string, strings, rest=strings, scoped=True),
    "lower": Function(_letter_by_letter(_lower), as_string, scoped=True),
    "regex_replace": Function(_regex_replace, as_string, as_string, as_string, scoped=True),
    "replace": Function(_replace, as_string, as_string, as_string, scoped=True),
    "split": Function(_split, as_string, as_string, scoped=True),
    "strlen": Function(
        lambda scope, text: len(characters(text, scope.budget)), as_string, scoped=True
    ),
    "strrev": Function(
        lambda scope, text: "".join(characters(text, scope.budget)[::-1]), as_string, scoped=True
    ),
    "substr": Function(_substr, as_string, as_integer, as_integer, scoped=True),
    "title": Function(_title, as_string, scoped=True),
    "trim": Function(_trim, as_string, as_string, scoped=True),
    "trimprefix": Function(str.removeprefix, as_string, as_string),
    "trimspace": Function(lambda text: text.strip(_SPACES), as_string),
    "trimsuffix": Function(str.removesuffix, as_string, as_string),
    "upper": Function(_letter_by_letter(str.upper), as_string, scoped=True),
}
