"""Selectors, such as `Meta.team`: the path from a record to one of its values.

They are checked against the record's type, so a mistake is reported even on an empty list.
"""

import difflib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

from msgspec import inspect

from steppe.api.filter.syntax import Selector
from steppe.model.errors import Invalid

Step: TypeAlias = Callable[[Any], Any]  # returns None for a missing value

SEQUENCES = (inspect.VarTupleType, inspect.ListType)

shape_of: Callable[[type], inspect.Type] = cache(inspect.type_info)


def follow(shape: inspect.Type, parts: Selector, name: str) -> tuple[list[Step], inspect.Type]:
    """The getters that lead from a value of this type to the selected one, and that one's type."""
    steps = []
    for part in parts:
        step, shape = _step(present(shape), part, name)
        steps.append(step)
    return steps, shape


def present(shape: inspect.Type) -> inspect.Type:
    """The type without its `| None`."""
    if isinstance(shape, inspect.UnionType):
        return next(each for each in shape.types if not isinstance(each, inspect.NoneType))
    return shape


def _step(shape: inspect.Type, part: str, name: str) -> tuple[Step, inspect.Type]:
    if isinstance(shape, inspect.StructType):
        field = _field(shape, part, name)
        return lambda record: getattr(record, field.name), field.type
    if isinstance(shape, inspect.DictType):
        return lambda value: _member(value, part), shape.value_type
    if isinstance(shape, inspect.AnyType):
        return lambda value: _member(value, part), shape
    if not isinstance(shape, SEQUENCES):
        raise Invalid(f'invalid filter: {name}: a plain value has no "{part}"')
    if not part.isdecimal():
        raise Invalid(f'invalid filter: {name}: a list has no "{part}": use a number, any or all')
    return lambda value: _member(value, part), shape.item_type


def _field(shape: inspect.StructType, part: str, name: str) -> inspect.Field:
    fields = {field.encode_name: field for field in shape.fields}
    if part in fields:
        return fields[part]
    by_lower = {known.lower(): known for known in fields}
    close = difflib.get_close_matches(part.lower(), by_lower, n=1)
    hint = f'. Did you mean "{by_lower[close[0]]}"?' if close else ""
    raise Invalid(f'invalid filter: {name}: there is no field "{part}"{hint}')


def _member(value: object, part: str) -> object:
    if isinstance(value, Mapping):
        return value.get(part)
    if isinstance(value, list | tuple) and part.isdecimal() and len(part) < 10:
        return value[int(part)] if int(part) < len(value) else None
    return None
