"""The filter's operators. A missing value counts as empty, and matches nothing."""

from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeAlias

from msgspec import inspect

from steppe.api.filter.budget import FilterBudget
from steppe.api.filter.selectors import SEQUENCES, present
from steppe.model.errors import Invalid
from steppe.model.patterns import BadPattern, compile_pattern

Test: TypeAlias = Callable[[Any], bool]

_TEXTS = (inspect.StrType, inspect.LiteralType, inspect.AnyType)
_COLLECTIONS = (*SEQUENCES, inspect.DictType, inspect.BytesType)
_SCALARS: dict[type, tuple[type, str]] = {
    inspect.IntType: (int, "a whole number"),
    inspect.FloatType: (float, "a number"),
    inspect.BoolType: (bool, "true or false"),
}
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}

_PATTERN_MEMORY = 256 * 2**10
# What a regular expression costs: to read, to compile, and to run once.
_STEPS_PER_CHARACTER = 40
_STEPS_PER_INSTRUCTION = 4
_STEPS_PER_SEARCH = 5


def build_test(
    operator: str, literal: str, shape: inspect.Type, name: str, budget: FilterBudget
) -> Test:
    optional, shape = isinstance(shape, inspect.UnionType), present(shape)
    if operator == "==":
        return _equals(literal, shape, name)
    if operator == "matches" and isinstance(shape, _TEXTS):
        return _matches(literal, budget)
    if operator == "contains" and isinstance(shape, (*_TEXTS, *SEQUENCES, inspect.DictType)):
        item = shape.item_type if isinstance(shape, SEQUENCES) else inspect.AnyType()
        return _contains(literal, _equals(literal, present(item), name))
    if operator == "empty" and (optional or isinstance(shape, _TEXTS + _COLLECTIONS)):
        return lambda value: value is None or (isinstance(value, Sized) and not value)
    if operator == "nil" and (optional or isinstance(shape, (*_COLLECTIONS, inspect.AnyType))):
        return lambda value: value in (None, (), {})  # an empty collection is nil in Nomad
    raise Invalid(f'invalid filter: {name}: "{operator}" does not apply to this field')


def _equals(literal: str, shape: inspect.Type, name: str) -> Test:
    readings = _readings(literal)
    if not isinstance(shape, _TEXTS):
        if type(shape) not in _SCALARS:
            raise Invalid(f"invalid filter: {name}: only text, numbers and booleans are compared")
        kind, description = _SCALARS[type(shape)]
        if kind not in readings:
            raise Invalid(f'invalid filter: {name} is {description}, and "{literal}" is not')
    return lambda value: type(value) in readings and readings[type(value)] == value


def _readings(literal: str) -> dict[type, object]:
    """The literal, converted to each type that it can be read as."""
    readings: dict[type, object] = {str: literal}
    if literal.lower() in _BOOLEANS:
        readings[bool] = _BOOLEANS[literal.lower()]
    for number in (int, float):
        try:
            readings[number] = number(literal)
        except ValueError:
            continue
    return readings


def _contains(literal: str, is_item: Test) -> Test:
    def test(value: object) -> bool:
        if isinstance(value, str | Mapping):
            return literal in value
        return isinstance(value, list | tuple) and any(map(is_item, value))

    return test


def _matches(pattern: str, budget: FilterBudget) -> Test:
    budget.spend(len(pattern) * _STEPS_PER_CHARACTER)
    try:
        compiled = compile_pattern(pattern, _PATTERN_MEMORY)
    except BadPattern as error:
        raise Invalid(f"invalid filter: bad regular expression: {error}") from error
    size = compiled.programsize
    budget.spend(size * _STEPS_PER_INSTRUCTION)

    def test(value: object) -> bool:
        if not isinstance(value, str):
            return False
        # At worst every instruction looks at every character.
        budget.spend(_STEPS_PER_SEARCH + len(value) * size // 256)
        return compiled.search(value) is not None

    return test
