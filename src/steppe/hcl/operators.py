"""Arithmetic, comparison, logic and indexing, on values."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.numbers import Number, rounded
from steppe.hcl.values import (
    Set,
    Value,
    as_bool,
    as_integer,
    as_number,
    as_string,
    describe,
    identity,
)


def _divide(left: Number, right: Number) -> Number:
    if right == 0:
        raise BadValue("division by zero")
    return rounded(Fraction(left, right))


def _remainder(left: Number, right: Number) -> Number:
    """Has the sign of the left operand, and is that operand when the right one is zero."""
    if right == 0:
        return left
    return rounded(left - rounded(right * int(_divide(left, right))))


# For each operator: how its operands are converted, and the operation on them.
BINARY: dict[str, tuple[Callable[[Value], Any], Callable[[Any, Any], Value]]] = {
    "||": (as_bool, operator.or_),
    "&&": (as_bool, operator.and_),
    "==": (identity, operator.eq),
    "!=": (identity, operator.ne),
    "<": (as_number, operator.lt),
    "<=": (as_number, operator.le),
    ">": (as_number, operator.gt),
    ">=": (as_number, operator.ge),
    "+": (as_number, lambda left, right: rounded(left + right)),
    "-": (as_number, lambda left, right: rounded(left - right)),
    "*": (as_number, lambda left, right: rounded(left * right)),
    "/": (as_number, _divide),
    "%": (as_number, _remainder),
}


def index(collection: Value, key: Value) -> Value:
    if isinstance(collection, dict):
        name = as_string(key)
        if name not in collection:
            raise BadValue(f"there is no element named {quoted(name)}")
        return collection[name]
    if isinstance(collection, Set) or not isinstance(collection, tuple):
        raise BadValue(f"{describe(collection)} cannot be indexed")
    position = as_integer(key)
    if not 0 <= position < len(collection):
        raise BadValue(f"index {position} is out of range: the length is {len(collection)}")
    return collection[position]
