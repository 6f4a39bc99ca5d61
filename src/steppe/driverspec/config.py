"""Checks a task's `config` block against its driver's record, when a job is registered.

Values may still hold `${...}`, so this checks only names and rough types. The node converts the
block to the record after interpolation, which applies the record's full rules.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec.structs import fields

from steppe.hcl.errors import quoted


class ValueRule(NamedTuple):
    """What a setting accepts at registration. In a field's `Annotated`, it replaces the default."""

    description: str  # completes "SETTING must be ..."
    accepts: Callable[[Any], bool]


def is_text(value: object) -> bool:
    """HCL lets a number or a boolean stand for a string."""
    return "\0" not in value if isinstance(value, str) else isinstance(value, int | float)


_TEXT = ValueRule("a string with no null character", is_text)
_LIST = ValueRule("a list of strings", lambda it: type(it) is list and all(map(is_text, it)))
_MAP = ValueRule("a map", lambda value: isinstance(value, dict | list))
_RULES: dict[Any, ValueRule] = {str: _TEXT, Literal: _TEXT, tuple: _LIST, dict: _MAP}
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number"}


def check_against_record(
    driver: str, record: type[msgspec.Struct], config: Mapping[str, Any]
) -> Iterator[str]:
    rules, required = _rules_of(record)
    for name in required:
        if config.get(name) in (None, ""):
            yield f"{name} is required"
    for name, value in config.items():
        if name not in rules:
            yield f"{driver} has no setting {quoted(name)}, only {', '.join(rules)}"
        elif value is not None and not rules[name].accepts(value):
            yield f"{name} must be {rules[name].description}"


@functools.cache
def _rules_of(record: type[msgspec.Struct]) -> tuple[dict[str, ValueRule], list[str]]:
    """The rule for each field, and the names of the required fields."""
    declared = fields(record)
    rules = {field.encode_name: _rule_for(field.type) for field in declared}
    return rules, [field.encode_name for field in declared if field.required]


def _rule_for(kind: Any) -> ValueRule:
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
        for note in notes:
            if isinstance(note, ValueRule):
                return note
    if rule := _RULES.get(get_origin(kind) or kind):
        return rule
    return ValueRule(_SCALARS.get(kind, f"of type {kind}"), functools.partial(_converts, kind))


def _converts(kind: Any, value: object) -> bool:
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return isinstance(value, str) and "${" in value
    return True
