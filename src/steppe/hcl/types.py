"""HCL's types: converting a value to a type, and finding the common type of several values."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import TypeAlias

from msgspec import Struct

from steppe.hcl.errors import BadValue, HclError, quoted
from steppe.hcl.source import Span
from steppe.hcl.values import (
    Fields,
    Items,
    List,
    Map,
    Set,
    Value,
    as_bool,
    as_number,
    as_string,
    make_set,
    mismatch,
)


class Primitive(Enum):
    STRING = "string"
    NUMBER = "number"
    BOOL = "bool"
    ANY = "any"


STRING, NUMBER, BOOL, ANY = Primitive.STRING, Primitive.NUMBER, Primitive.BOOL, Primitive.ANY


class ListType(Struct, frozen=True):
    element: "Type"


class SetType(Struct, frozen=True):
    element: "Type"


class MapType(Struct, frozen=True):
    element: "Type"


class TupleType(Struct, frozen=True):
    elements: "tuple[Type, ...]"


class ObjectType(Struct, frozen=True):
    attributes: "dict[str, Type]"


Type: TypeAlias = Primitive | ListType | SetType | MapType | TupleType | ObjectType

_PRIMITIVES = {STRING: as_string, NUMBER: as_number, BOOL: as_bool}


def convert(value: Value, to: Type, span: Span) -> Value:
    try:
        return cast_to(value, to)
    except BadValue as error:
        raise HclError(span, str(error), error.invalid_kind) from None


def cast_to(value: Value, to: Type) -> Value:
    if value is None or to is ANY:
        return value
    if isinstance(to, Primitive):
        return _PRIMITIVES[to](value)
    if isinstance(to, MapType | ObjectType):
        if not isinstance(value, dict):
            raise mismatch("a map" if isinstance(to, MapType) else "an object", value)
        return _cast_fields(value, to)
    if not isinstance(value, tuple):
        raise mismatch("a set" if isinstance(to, SetType) else "a list", value)
    return _cast_items(value, to)


def _cast_part(key: int | str, value: Value, to: Type) -> Value:
    try:
        return cast_to(value, to)
    except BadValue as error:
        raise BadValue(
            f"element {quoted(key) if isinstance(key, str) else key}: {error}", error.invalid_kind
        ) from None


def _cast_items(items: Items, to: ListType | SetType | TupleType) -> Value:
    if isinstance(to, TupleType):
        if len(items) != len(to.elements):
            raise BadValue(f"a tuple of {len(to.elements)} elements is required")
        return tuple([_cast_part(i, item, to.elements[i]) for i, item in enumerate(items)])
    parts = _unified([_cast_part(i, item, to.element) for i, item in enumerate(items)], to)
    return make_set(parts) if isinstance(to, SetType) else List(parts)


def _cast_fields(fields: Fields, to: MapType | ObjectType) -> Value:
    if isinstance(to, MapType):
        parts = [_cast_part(key, item, to.element) for key, item in fields.items()]
        return Map(zip(fields, _unified(parts, to), strict=True))
    for name in to.attributes:
        if name not in fields:
            raise BadValue(f"attribute {quoted(name)} is required")
    return {name: _cast_part(name, fields[name], part) for name, part in to.attributes.items()}


def _unified(parts: list[Value], collection: ListType | SetType | MapType) -> list[Value]:
    return parts if collection.element in (STRING, NUMBER, BOOL) else unify(parts)


def unify(values: Sequence[Value]) -> list[Value]:
    """The values, converted to the one type that all of them can have."""
    common = common_type(values)
    return [_conform(value, common) for value in values]


def _conform(value: Value, to: Type) -> Value:
    """`cast_to` for a type from `common_type`, which needs neither checks nor further unifying."""
    match to, value:
        case ListType(element), tuple():
            return List([_conform(item, element) for item in value])
        case SetType(element), tuple():
            return make_set([_conform(item, element) for item in value])
        case TupleType(elements), tuple():
            return tuple(map(_conform, value, elements))
        case MapType(element), dict():
            return Map({key: _conform(item, element) for key, item in value.items()})
        case ObjectType(attributes), dict():
            return {key: _conform(item, attributes[key]) for key, item in value.items()}
    return as_string(value) if to is STRING and value is not None else value


def common_type(values: Iterable[Value]) -> Type:
    present = [value for value in values if value is not None]
    if not present:
        return ANY
    sequences = [value for value in present if isinstance(value, tuple)]
    mappings = [value for value in present if isinstance(value, dict)]
    if len(sequences) == len(present):
        return _common_sequence(sequences)
    if len(mappings) == len(present):
        return _common_mapping(mappings)
    kinds = set(map(type, present))
    if not sequences and not mappings:
        if str in kinds:
            return STRING
        if kinds == {bool}:
            return BOOL
        if bool not in kinds:
            return NUMBER
    raise BadValue("the values have types that cannot be converted to one another")


def _common_sequence(sequences: list[Items]) -> Type:
    kinds = set(map(type, sequences))
    if kinds == {tuple} and len(set(map(len, sequences))) == 1:
        return TupleType(tuple(map(common_type, zip(*sequences, strict=True))))
    element = common_type([item for items in sequences for item in items])
    return SetType(element) if Set in kinds and List not in kinds else ListType(element)


def _common_mapping(mappings: list[Fields]) -> Type:
    names = mappings[0].keys()
    if all(type(fields) is dict and fields.keys() == names for fields in mappings):
        return ObjectType({name: common_type([f[name] for f in mappings]) for name in names})
    return MapType(common_type([item for fields in mappings for item in fields.values()]))
