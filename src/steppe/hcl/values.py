"""HCL values, held as Python's own. Lists, sets and maps are subclasses of tuple and dict."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any, TypeAlias

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.numbers import Number, format_number, parse_number

Value: TypeAlias = bool | int | Fraction | str | tuple["Value", ...] | dict[str, "Value"] | None
Items: TypeAlias = tuple[Value, ...]
Fields: TypeAlias = dict[str, Value]


class List(tuple[Value, ...]):
    __slots__ = ()


class Set(tuple[Value, ...]):
    """Sorted and free of repeats: make one with `make_set`."""

    __slots__ = ()


class Map(dict[str, Value]):
    __slots__ = ()


_DESCRIPTIONS: dict[type, str] = {
    type(None): "null",
    bool: "a bool",
    int: "a number",
    Fraction: "a number",
    str: "a string",
    tuple: "a tuple",
    List: "a list",
    Set: "a set",
    dict: "an object",
    Map: "a map",
}


# Normalising takes quadratic time on a long run of accents, so it is done piece by piece.
_PIECE = re.compile(r".{1,128}(?![^\x00-\x7f])|.{1,128}", re.DOTALL)


def normalized(text: str) -> str:
    """HCL keeps strings in Unicode's composed form."""
    if text.isascii():
        return text
    return _PIECE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)


def describe(value: Value) -> str:
    return _DESCRIPTIONS[type(value)]


def mismatch(wanted: str, value: Value) -> BadValue:
    found = quoted(value) if isinstance(value, str) else describe(value)
    return BadValue(f"{wanted} is required, but this is {found}")


def as_string(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Fraction):
        return format_number(value)
    raise mismatch("a string", value)


def as_number(value: Value) -> Number:
    if isinstance(value, int | Fraction) and not isinstance(value, bool):
        return value
    if isinstance(value, str):
        return parse_number(value)
    raise mismatch("a number", value)


def as_integer(value: Value) -> int:
    number = as_number(value)
    if not isinstance(number, int):
        raise BadValue("a whole number is required")
    if number.bit_length() > 63:
        raise BadValue("a whole number that fits in 64 bits is required")
    return number


def as_bool(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if value in ("true", "1", "false", "0"):
        return value in ("true", "1")
    raise mismatch("a bool (true or false)", value)


def identity(value: Value) -> Hashable:
    """A key that is equal exactly when HCL's `==` holds: 1 is not true, nor a list a tuple."""
    if isinstance(value, tuple):
        return type(value), tuple(map(identity, value))
    if isinstance(value, dict):
        return type(value), frozenset(zip(value, map(identity, value.values()), strict=True))
    if isinstance(value, int | Fraction):  # as text, since numbers' hashes are easy to collide
        return "number", str(value)
    return value


def make_set(items: Iterable[Value]) -> Set:
    return Set(sorted({identity(item): item for item in items}.values(), key=_set_order))


def _set_order(value: Value) -> tuple[int, Any]:
    if isinstance(value, int | Fraction):
        return 0, value
    if isinstance(value, str):
        return 1, value
    return (3, "") if value is None else (2, _sort_text(value))


def _sort_text(value: Value) -> str:
    """Collections in a set are ordered as text, as in Nomad: [10] comes before [2]."""
    if isinstance(value, tuple | dict):
        keyed = isinstance(value, Map)
        brackets = "{}" if keyed else "[]" if isinstance(value, List | Set) else "<>"
        parts = [
            f'"{key}":{_sort_text(v)};' if keyed else f"{_sort_text(v)};"
            for key, v in entries(value)
        ]
        return "".join([brackets[0], *parts, brackets[1]])
    if isinstance(value, str):
        return f'"{value}"'
    return "NULL" if value is None else as_string(value)


def entries(collection: Value) -> Iterator[tuple[Value, Value]]:
    """Keys and values in the order that loops visit them."""
    if isinstance(collection, Set):
        return zip(collection, collection, strict=True)
    if isinstance(collection, tuple):
        return enumerate(collection)
    if isinstance(collection, dict):
        return ((key, collection[key]) for key in sorted(collection))
    raise mismatch("a collection", collection)


def to_plain(value: Value) -> Any:
    """Convert to JSON's types. A fraction is below 2 ** 512, so it always fits in a float."""
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(value[key]) for key in sorted(value)}
    return float(value) if isinstance(value, Fraction) else value
