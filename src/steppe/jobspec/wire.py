"""Decodes JSON data into records, with the leniency that Nomad's callers rely on.

Go writes `null` for an empty list and reads keys in any letter case. msgspec does neither.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from operator import not_
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

import msgspec

from steppe.jobspec.limits import MAX_DEPTH, MAX_VALUES, VALUES_PER_OBJECT
from steppe.model.errors import Invalid, InvalidKind
from steppe.model.record import Record, field_types

R = TypeVar("R", bound=Record)
Document: TypeAlias = dict[str, Any]
# Maps a record to a second one, whose fields are accepted in its place as well.
Extras: TypeAlias = Mapping[type, type[Record]]
_Path: TypeAlias = tuple[str | int, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_STEP = 60
_STORABLE = range(-(2**63), 2**63)
_NOUNS = {
    NoneType: "null",
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def decode(document: object, kind: type[R]) -> R:
    """Raises Invalid, naming the field. Keys that `kind` does not have are dropped."""
    return build(JsonCleaner().clean(document, kind), kind)


def build(cleaned: Document, kind: type[R]) -> R:
    try:
        return msgspec.convert(cleaned, kind)
    except msgspec.ValidationError as error:
        raise Invalid(str(error).replace("`$.", "`")) from None


class JsonCleaner:
    """Copies a document with its keys spelt as the records spell them, and without nulls.

    Most values are `plain`: nothing can be wrong with them, so they are taken with no further call.
    """

    def __init__(self, extras: Extras | None = None, *, unset: str | None = None) -> None:
        """`unset` is a value that counts as absent, like null, in a record's field."""
        self.unknown: list[str] = []  # the paths of keys that held something and were dropped
        self._extras, self._unset = extras or {}, unset
        self._values = 0

    def clean(self, document: object, kind: type[Record]) -> Document:
        return self._record(document, kind, ())

    def _record(self, value: object, kind: type[Record], path: _Path) -> Document:
        if not isinstance(value, dict):
            raise _mismatch(dict, value, path)
        fields, cleaned = _fields(kind, self._extras.get(kind)), {}
        for key, item in value.items():
            if item is None:
                continue
            if not (field := fields.get(key) or fields.get(key.lower())):
                self._drop(item, (*path, key))
                continue
            name, reader = field
            if not ((is_plain := reader.plain.get(type(item))) and is_plain(item)):
                item = reader.read(self, item, reader.of, (*path, name))
            if item != self._unset:
                cleaned[name] = item
        self._count(VALUES_PER_OBJECT + len(cleaned), path)
        return cleaned

    def _drop(self, item: object, path: _Path) -> None:
        if item:
            self._values += VALUES_PER_OBJECT
            if self._values <= MAX_VALUES:
                self.unknown.append(_format_path(path))

    def _list(self, value: object, reader: "_TypeReader", path: _Path) -> list[object]:
        if not isinstance(value, (list, tuple)):
            raise _mismatch(list, value, path)
        self._count(len(value), path)
        cleaned = list(value)
        for index, item in enumerate(value):
            if not ((is_plain := reader.plain.get(type(item))) and is_plain(item)):
                cleaned[index] = reader.read(self, item, reader.of, (*path, index))
        return cleaned

    def _map(self, value: object, reader: "_TypeReader", path: _Path) -> Document:
        if not isinstance(value, dict):
            raise _mismatch(dict, value, path)
        self._count(VALUES_PER_OBJECT + len(value), path)
        cleaned = dict(value)
        for key, item in value.items():
            if not key.isascii():
                _storable(key, path)
            if (is_plain := reader.plain.get(type(item))) and is_plain(item):
                continue
            if item is None:
                del cleaned[key]
            else:
                cleaned[key] = reader.read(self, item, reader.of, (*path, key))
        return cleaned

    def _scalar(self, value: object, wanted: type, path: _Path) -> object:
        if wanted is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not wanted:
            raise _mismatch(wanted, value, path)
        return _storable(value, path)

    def _anything(self, value: object, _: None, path: _Path) -> object:
        if isinstance(value, (list, tuple)):
            return self._list(value, _ANY, path)
        return self._map(value, _ANY, path) if isinstance(value, dict) else _storable(value, path)

    def _count(self, values: int, path: _Path) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            cause = f"passes the limit of {MAX_VALUES:,} values in one document"
            raise _invalid(cause, path, InvalidKind.STRICTER)
        if len(path) > MAX_DEPTH:
            cause = f"passes the limit of {MAX_DEPTH} levels of nesting"
            raise _invalid(cause, path[:10], InvalidKind.STRICTER)


def _storable(value: object, path: _Path) -> object:
    if isinstance(value, str) and _SURROGATE.search(value):
        raise _invalid("holds half of a surrogate pair, which is not Unicode text", path)
    if isinstance(value, int) and value not in _STORABLE:
        raise _invalid("must fit in 64 bits", path)
    if isinstance(value, float) and not math.isfinite(value):
        raise _invalid("must be a finite number", path)
    return value


def _mismatch(wanted: type, value: object, path: _Path) -> Invalid:
    return _invalid(f"must be {_NOUNS[wanted]}, not {_NOUNS.get(type(value), 'a list')}", path)


def _invalid(cause: str, path: _Path, invalid_kind: InvalidKind = InvalidKind.MISTAKE) -> Invalid:
    return Invalid(f"{_format_path(path) or 'the document'} {cause}", invalid_kind)


@dataclass(frozen=True, slots=True)
class _TypeReader:
    """How to clean the values of one type. Computed once for each field."""

    read: Callable[[JsonCleaner, object, Any, _Path], object]
    of: object  # the record's class, the items' reader or the scalar's type
    # by type, a test for a value that needs no cleaning
    plain: Mapping[type, Callable[[Any], bool]]

    def or_null(self) -> "_TypeReader":
        return replace(self, plain={**self.plain, NoneType: not_})


_PLAIN: dict[type, Callable[[Any], bool]] = {
    str: str.isascii,
    int: _STORABLE.__contains__,
    bool: _STORABLE.__contains__,
}
_ANY = _TypeReader(JsonCleaner._anything, None, _PLAIN).or_null()


def _reader_for(annotation: Any) -> _TypeReader:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        rest = [each for each in arguments if each not in (NoneType, msgspec.UnsetType)]
        return _reader_for(rest[0]).or_null() if len(rest) == 1 else _ANY
    if origin in (list, frozenset) or (origin is tuple and arguments[-1] is ...):
        return _TypeReader(JsonCleaner._list, _reader_for(arguments[0]), {})
    if origin in (dict, Mapping):
        return _TypeReader(JsonCleaner._map, _reader_for(arguments[1]), {})
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return _TypeReader(JsonCleaner._record, annotation, {})
    if annotation in _PLAIN:
        return _TypeReader(JsonCleaner._scalar, annotation, {annotation: _PLAIN[annotation]})
    return _ANY if annotation is Any else replace(_ANY, plain=_PLAIN)


@cache
def _fields(kind: type[Record], extra: type[Record] | None) -> dict[str, tuple[str, _TypeReader]]:
    """A record's fields, each under its wire name and under that name in lower case."""
    named = zip(kind.__struct_encode_fields__, field_types(kind).values(), strict=True)
    own = {name: (name, _reader_for(annotation)) for name, annotation in named}
    own |= {name.lower(): field for name, field in own.items()}
    return own | _fields(extra, None) if extra else own


def _format_path(path: _Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_LONGEST_STEP]}" for step in path)
    return _SURROGATE.sub("\ufffd", "".join(steps).removeprefix("."))
