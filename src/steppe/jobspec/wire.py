"""JSON data to records, with the leniency that Nomad's callers rely on.

Go writes `null` for an empty list and reads keys in any letter case. msgspec does neither.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import inspect

from steppe.jobspec.limits import MAX_DEPTH, MAX_VALUES, VALUES_PER_OBJECT
from steppe.model.errors import Fault, Invalid
from steppe.model.record import Record

R = TypeVar("R", bound=Record)
Document: TypeAlias = dict[str, Any]
# For a record, another whose fields are read as well.
Extras: TypeAlias = Mapping[type, type[Record]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_MET: dict[type, inspect.Type] = {}  # records within others: inspecting one anew is slow
_LONGEST_STEP = 60
_LEAST, _MOST = -(2**63), 2**63 - 1
_SCALARS: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.IntType: int,
    inspect.BoolType: bool,
}
_NOUNS = {
    type(None): "null",
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def decode(document: object, kind: type[R]) -> R:
    """Raises Invalid, naming the field. Keys that `kind` does not have are dropped."""
    return build(Cleaner().clean(document, kind), kind)


def build(cleaned: Document, kind: type[R]) -> R:
    try:
        return msgspec.convert(cleaned, kind)
    except msgspec.ValidationError as error:
        raise Invalid(str(error).replace("`$.", "`")) from None


class Cleaner:
    """Copies a document with its keys spelt as the records spell them, and without nulls."""

    def __init__(self, extras: Extras | None = None, *, unset: str | None = None) -> None:
        """A record's field that holds `unset` is left out too."""
        self.unknown: list[str] = []  # the paths of keys that held something and were dropped
        self._extras, self._unset = extras or {}, unset
        self._path: list[str | int] = []
        self._values = 0

    def clean(self, document: object, kind: type[Record]) -> Document:
        return self._record(document, kind)

    def _child(self, step: str | int, value: Any, shape: "_Shape") -> object:
        kind = type(value)
        self._values += VALUES_PER_OBJECT if kind is dict else 1
        fits = kind in shape.scalars and self._values <= MAX_VALUES
        if fits and (value.isascii() if kind is str else _LEAST <= value <= _MOST):
            return value  # as most are: it needs no path, since nothing can be wrong with it
        self._path.append(step)
        if self._values > MAX_VALUES:
            raise self._refusal(
                f"passes the limit of {MAX_VALUES:,} values in one document", Fault.STRICTER
            )
        if len(self._path) > MAX_DEPTH:
            del self._path[10:]
            raise self._refusal(
                f"passes the limit of {MAX_DEPTH} levels of nesting", Fault.STRICTER
            )
        is_absent = value is None and shape.takes_null
        cleaned = None if is_absent else shape.read(self, value, shape.of)
        self._path.pop()
        return cleaned

    def _record(self, value: object, kind: type) -> Document:
        if not isinstance(value, dict):
            raise self._mismatch(dict, value)
        fields, cleaned = _fields(kind, self._extras.get(kind)), {}
        for key, item in value.items():
            if item is None:
                continue
            if field := fields.get(key) or fields.get(key.lower()):
                name, shape = field
                if (copy := self._child(name, item, shape)) != self._unset:
                    cleaned[name] = copy
            elif item:
                self._values += VALUES_PER_OBJECT
                if self._values <= MAX_VALUES:
                    self.unknown.append(_spell([*self._path, key]))
        return cleaned

    def _list(self, value: object, item: "_Shape") -> list[object]:
        if not isinstance(value, (list, tuple)):
            raise self._mismatch(list, value)
        return [self._child(index, each, item) for index, each in enumerate(value)]

    def _map(self, value: object, item: "_Shape") -> dict[object, object]:
        if not isinstance(value, dict):
            raise self._mismatch(dict, value)
        return {
            self._storable(key): self._child(key, each, item)
            for key, each in value.items()
            if item.takes_null or each is not None
        }

    def _scalar(self, value: object, wanted: type) -> object:
        if wanted is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not wanted:
            raise self._mismatch(wanted, value)
        return self._storable(value)

    def _anything(self, value: object, _: None) -> object:
        if isinstance(value, (list, tuple)):
            return self._list(value, _ANY)
        return self._map(value, _ANY) if isinstance(value, dict) else self._storable(value)

    def _storable(self, value: object) -> object:
        if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
            raise self._refusal("holds half of a surrogate pair, which is not Unicode text")
        if isinstance(value, int) and not _LEAST <= value <= _MOST:
            raise self._refusal("must fit in 64 bits")
        if isinstance(value, float) and not math.isfinite(value):
            raise self._refusal("must be a finite number")
        return value

    def _mismatch(self, wanted: type, value: object) -> Invalid:
        return self._refusal(f"must be {_NOUNS[wanted]}, not {_NOUNS.get(type(value), 'a list')}")

    def _refusal(self, cause: str, fault: Fault = Fault.MISTAKE) -> Invalid:
        return Invalid(f"{_spell(self._path) or 'the document'} {cause}", fault)


@dataclass(frozen=True, slots=True)
class _Shape:
    """How values of one type are cleaned, worked out once."""

    read: Callable[[Cleaner, object, Any], object]
    of: object  # the record's class, the items' shape or the scalar's type
    scalars: tuple[type, ...] = ()  # those that it takes as they are
    takes_null: bool = False


_ANY = _Shape(Cleaner._anything, None, scalars=(str, int, bool), takes_null=True)


def _shape(kind: inspect.Type) -> _Shape:
    match kind:
        case inspect.UnionType(types=options):
            rest = [each for each in options if not isinstance(each, inspect.NoneType)]
            return replace(_shape(rest[0]), takes_null=True) if len(rest) == 1 else _ANY
        case inspect.StructType(cls=record):
            _MET[record] = kind
            return _Shape(Cleaner._record, record)
        case inspect.CollectionType(item_type=item):
            return _Shape(Cleaner._list, _shape(item))
        case inspect.DictType(value_type=item):
            return _Shape(Cleaner._map, _shape(item))
    if wanted := _SCALARS.get(type(kind)):
        return _Shape(Cleaner._scalar, wanted, scalars=(wanted,))
    return replace(_ANY, takes_null=isinstance(kind, inspect.AnyType))


@cache
def _fields(kind: type, extra: type | None) -> dict[str, tuple[str, _Shape]]:
    """Each under its name, and under that in lower case."""
    record = _MET.get(kind) or inspect.type_info(kind)
    assert isinstance(record, inspect.StructType)
    own = {each.encode_name: (each.encode_name, _shape(each.type)) for each in record.fields}
    own |= {name.lower(): field for name, field in own.items()}
    return own | _fields(extra, None) if extra else own


def _spell(path: list[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_LONGEST_STEP]}" for step in path)
    return _SURROGATE.sub("\ufffd", "".join(steps).removeprefix("."))
