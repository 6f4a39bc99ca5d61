"""Functions on numbers and booleans. The operand that is piped in comes last."""

import math
import operator
import re
from collections.abc import Callable

from gotpl import GoSeq

from steppe.templates.values import FunctionError, Functions, unwrapped

_WHOLE = re.compile(r"[-+]?0*[0-9]{1,20}")
_TRUTHS = {
    word: truth
    for truth, words in ((True, "1 t T true True TRUE"), (False, "0 f F false False FALSE"))
    for word in words.split()
}


def _arithmetic(operation: Callable[[float, float], float]) -> Callable[..., object]:
    def apply(second: int | float, first: int | float) -> float:
        result = operation(first, second)
        if isinstance(first, float) or isinstance(second, float):
            return float(result)
        return (result + 2**63) % 2**64 - 2**63

    return apply


def _quotient(first: float, second: float) -> float:
    if isinstance(first, float) or isinstance(second, float):
        return first / second if second else first * math.copysign(math.inf, second)
    if not second:
        raise FunctionError("division by zero")
    return abs(first) // abs(second) * (1 if (first < 0) == (second < 0) else -1)


def _remainder(first: float, second: float) -> float:
    if isinstance(first, float) or isinstance(second, float):
        raise FunctionError("it takes whole numbers")
    return first - second * _quotient(first, second)


def _whole(text: str, allowed: range) -> int:
    if text and not (_WHOLE.fullmatch(text) and int(text) in allowed):
        raise FunctionError("the text is not a whole number that fits in 64 bits")
    return int(text or 0)


def _parse_int(text: str) -> int:
    return _whole(text, range(-(2**63), 2**63))


def _parse_uint(text: str) -> int:
    return _whole(text, range(2**64))


def _parse_float(text: str) -> float:
    try:
        return float(text or 0)
    except ValueError:
        raise FunctionError("the text is not a number") from None


def _parse_bool(text: str) -> bool:
    if text and text not in _TRUTHS:
        raise FunctionError('the text is neither "true" nor "false"')
    return _TRUTHS.get(text, False)


def _loop(*bounds: object) -> GoSeq[int]:
    match [_parse_int(each) if isinstance(each, str) else each for each in map(unwrapped, bounds)]:
        case [int(stop)]:
            return GoSeq(range(stop))
        case [int(start), int(stop)]:
            return GoSeq(range(start, stop))
    raise FunctionError("it takes one or two whole numbers")


FUNCTIONS: Functions = {
    "add": _arithmetic(operator.add),
    "divide": _arithmetic(_quotient),
    "loop": _loop,
    "maximum": _arithmetic(max),
    "minimum": _arithmetic(min),
    "modulo": _arithmetic(_remainder),
    "multiply": _arithmetic(operator.mul),
    "parseBool": _parse_bool,
    "parseFloat": _parse_float,
    "parseInt": _parse_int,
    "parseUint": _parse_uint,
    "subtract": _arithmetic(operator.sub),
}
