"""Functions on numbers."""

import math
import string
from collections.abc import Callable

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.function import Function, not_null
from steppe.hcl.limits import CALL_COST, MAX_NUMBER_LENGTH, MAX_RANGE_LENGTH
from steppe.hcl.numbers import Number, parse_number, rounded, to_float
from steppe.hcl.scope import Scope
from steppe.hcl.values import List, Value, as_integer, as_number, mismatch
from steppe.model.errors import InvalidKind

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


def _in_floats(compute: Callable[[float, float], float]) -> Function:
    """Nomad computes these in 64 bits, and prints no more digits than those hold."""

    def body(left: Number, right: Number) -> Number:
        try:
            return parse_number(repr(compute(to_float(left), to_float(right))))
        except (ArithmeticError, ValueError):
            raise BadValue("the result is not a finite number") from None

    return Function(body, as_number, as_number)


def _extreme(choose: Callable[[list[Number]], Number]) -> Function:
    def body(scope: Scope, *values: Value) -> Value:
        scope.budget.spend(CALL_COST * sum(isinstance(value, str) for value in values))
        return choose([as_number(value) for value in values])

    return Function(body, not_null, rest=not_null, scoped=True)


def _parseint(scope: Scope, text: Value, base: int) -> Number:
    if not isinstance(text, str):
        raise mismatch("a string", text)
    if not 2 <= base <= len(_DIGITS):
        raise BadValue(f"the base must be between 2 and {len(_DIGITS)}")
    scope.budget.spend(len(text))
    digits = text[1:] if text.startswith(("+", "-")) else text
    if base <= 36 and digits.isascii():
        digits = digits.lower()
    if not 0 < len(digits) <= MAX_NUMBER_LENGTH or digits.strip(_DIGITS[:base]):
        raise BadValue(f"{quoted(text)} is not a whole number in base {base}")
    total = 0
    for digit in digits:
        total = total * base + _DIGITS.index(digit)
    return rounded(-total if text.startswith("-") else total)


def _range(*bounds: Value) -> List:
    if len(bounds) > 3:
        raise BadValue("it takes one, two or three arguments")
    numbers = [as_number(bound) for bound in bounds]
    start, end = numbers[:2] if len(numbers) > 1 else (0, numbers[0])
    step = numbers[2] if len(numbers) == 3 else 1 if start <= end else -1
    if step == 0 or (end - start) * step < 0:
        raise BadValue("the step does not lead from the start to the end")
    items: list[Value] = []
    while start < end if step > 0 else start > end:
        if len(items) == MAX_RANGE_LENGTH:
            raise BadValue(
                f"the result passes the limit of {MAX_RANGE_LENGTH} numbers", InvalidKind.STRICTER
            )
        items.append(start)
        start = rounded(start + step)
    return List(items)


FUNCTIONS = {
    "abs": Function(abs, as_number),
    "ceil": Function(math.ceil, as_number),
    "floor": Function(math.floor, as_number),
    "log": _in_floats(math.log),
    "max": _extreme(max),
    "min": _extreme(min),
    "parseint": Function(_parseint, not_null, as_integer, scoped=True),
    "pow": _in_floats(math.pow),
    "range": Function(_range, not_null, rest=not_null),
    "signum": Function(lambda number: (number > 0) - (number < 0), as_integer),
}
