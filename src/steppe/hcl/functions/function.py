"""A function's signature, and the kinds of argument that several functions share."""

from collections.abc import Callable
from typing import Any

from steppe.hcl.errors import BadValue
from steppe.hcl.scope import Scope
from steppe.hcl.types import unify
from steppe.hcl.values import (
    Fields,
    Items,
    List,
    Set,
    Value,
    as_string,
    mismatch,
    normalized,
)

Parameter = Callable[[Value], Any]

_ARGUMENT_WEIGHT = 3  # functions go over their arguments more than once


class Function:
    """An HCL function: converts the arguments, calls `body`, and charges the work budget.

    A body whose work or result can far exceed its arguments is `scoped`: it is given the scope
    first, and charges for that before it starts.
    """

    def __init__(
        self,
        body: Callable[..., Value],
        *parameters: Parameter,
        rest: Parameter | None = None,
        scoped: bool = False,
    ) -> None:
        self._body = body
        self._parameters = parameters
        self._rest = rest
        self._scoped = scoped

    def call(self, arguments: Items, scope: Scope) -> Value:
        wanted, given = len(self._parameters), len(arguments)
        if given < wanted or (given > wanted and not self._rest):
            count = f"{'at least ' if self._rest else ''}{wanted} argument{'s' * (wanted != 1)}"
            raise BadValue(f"it takes {count}, not {given}")
        scope.budget.spend_on(arguments, times=_ARGUMENT_WEIGHT)
        converted = [self._convert(position, value) for position, value in enumerate(arguments)]
        result = self._body(scope, *converted) if self._scoped else self._body(*converted)
        scope.budget.spend_on(result)
        return normalized(result) if isinstance(result, str) else result

    def _convert(self, position: int, value: Value) -> Any:
        fixed = position < len(self._parameters)
        parameter = self._parameters[position] if fixed else self._rest or anything
        try:
            return parameter(value)
        except BadValue as error:
            raise BadValue(f"argument {position + 1}: {error}", error.invalid_kind) from None


def anything(value: Value) -> Value:
    return value


def not_null(value: Value) -> Value:
    if value is None:
        raise BadValue("it must not be null")
    return value


def sequence(value: Value) -> Items:
    """A tuple, a list or a set."""
    if not isinstance(value, tuple):
        raise mismatch("a list", value)
    return value


def ordered(value: Value) -> Items:
    if isinstance(value, Set):
        raise mismatch("a list", value)
    return sequence(value)


def as_list(value: Value) -> List:
    return List(unify(sequence(value)))


def strings(value: Value) -> list[str]:
    return [as_string(item) for item in sequence(value)]


def mapping(value: Value) -> Fields:
    if not isinstance(value, dict):
        raise mismatch("a map", value)
    return value
