"""`format` and `formatlist`, whose verbs are those of Go's printf."""

import re
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.encoding import to_json
from steppe.hcl.functions.function import Function, anything
from steppe.hcl.functions.text import characters
from steppe.hcl.limits import CALL_COST, LONG_NUMBER_COST, MAX_NUMBER_BITS
from steppe.hcl.numbers import Number, to_decimal
from steppe.hcl.scope import Scope, WorkBudget
from steppe.hcl.values import List, Value, as_bool, as_number, as_string

_VERB = re.compile(r"%([-+# 0]*+)([0-9]{0,18})(?:\.([0-9]{0,18}))?(?:\[([1-9][0-9]{0,8})\])?(.?)")
_PREFIXES = {"b": "0b", "o": "0", "x": "0x", "X": "0X", "d": ""}
_EXACT = Context(prec=2 * MAX_NUMBER_BITS)  # holds every digit of any number


class _Verb(NamedTuple):
    flags: str
    width: int
    precision: int | None
    letter: str


def _format(scope: Scope, template: str, *arguments: Value) -> str:
    position = used = 0

    def substitute(match: re.Match[str]) -> str:
        nonlocal position, used
        scope.budget.spend(CALL_COST)
        if match[0] == "%%":
            return "%"
        flags, width, precision, chosen, letter = match.groups()
        position = int(chosen) if chosen else position + 1
        used = max(used, position)
        if position > len(arguments):
            raise BadValue(f"there is no argument left for {quoted(match[0])}")
        verb = _Verb(
            flags, int(width or 0), None if precision is None else int(precision or 0), letter
        )
        scope.budget.spend_on_text(verb.width + (verb.precision or 0))
        return _render(verb, scope.budget.spend_on(arguments[position - 1], times=3), scope.budget)

    scope.budget.spend_on_text(len(template))
    text = _VERB.sub(substitute, template)
    if used < len(arguments):
        raise BadValue(f"the format uses only {used} of the {len(arguments)} values")
    return text


def _render(verb: _Verb, value: Value, budget: WorkBudget) -> str:
    match verb.letter:
        case "v":
            return _padded(verb, _natural(value, as_json="#" in verb.flags), budget)
        case "t":
            return as_string(as_bool(value))
        case "s" | "q":
            text = as_string(value)
            if verb.precision:
                text = "".join(characters(text, budget)[: verb.precision])
            return _padded(verb, to_json(text) if verb.letter == "q" else text, budget)
        case "d" | "b" | "o" | "x" | "X":
            return _integer(verb, as_number(value))
        case "e" | "E" | "f" | "g" | "G":
            budget.spend(LONG_NUMBER_COST)
            number = as_number(value)
            return _signed(verb, number, "", _real(verb, max(number, -number)))
    raise BadValue(f"%{verb.letter} is not a formatting verb; write %% for a percent sign")


def _natural(value: Value, *, as_json: bool) -> str:
    if as_json or isinstance(value, bool) or not isinstance(value, str | int | Fraction):
        return to_json(value)
    return value if isinstance(value, str) else _general(to_decimal(value), 6)


def _padded(verb: _Verb, text: str, budget: WorkBudget) -> str:
    if not verb.width:
        return text
    padding = ("0" if "0" in verb.flags else " ") * (verb.width - len(characters(text, budget)))
    return text + padding if "-" in verb.flags else padding + text


def _signed(verb: _Verb, number: Number, prefix: str, digits: str) -> str:
    sign = "-" if number < 0 else "+" if "+" in verb.flags else " " if " " in verb.flags else ""
    head = sign + prefix
    if "-" in verb.flags:
        return (head + digits).ljust(verb.width)
    if "0" in verb.flags:
        return head + digits.rjust(verb.width - len(head), "0")
    return (head + digits).rjust(verb.width)


def _integer(verb: _Verb, number: Number) -> str:
    if not isinstance(number, int):
        raise BadValue(f"%{verb.letter} needs a whole number")
    digits = format(abs(number), verb.letter)
    if verb.precision is not None:
        digits = digits.zfill(verb.precision)
        verb = verb._replace(flags=verb.flags.replace("0", ""))
    return _signed(verb, number, _PREFIXES[verb.letter] if "#" in verb.flags else "", digits)


def _real(verb: _Verb, number: Number) -> str:
    exact = _EXACT.divide(number.numerator, number.denominator)
    precision = 6 if verb.precision is None else verb.precision
    if verb.letter == "f":
        return f"{exact:.{precision}f}"
    if verb.letter in "eE":
        text = _scientific(exact, precision)
    elif verb.precision is None:
        text = _general(to_decimal(number), 6)
    else:
        text = _general(Context(prec=precision or 1).plus(exact), precision or 1)
    return text.upper() if verb.letter.isupper() else text


def _scientific(number: Decimal, precision: int) -> str:
    mantissa, _, exponent = f"{number:.{precision}e}".partition("e")
    return f"{mantissa}e{int(exponent) if number else 0:+03}"


def _general(number: Decimal, most_places: int) -> str:
    number = number.normalize(_EXACT)
    if -4 <= number.adjusted() < most_places:
        return f"{number:f}"
    return _scientific(number, len(number.as_tuple().digits) - 1)


def _formatlist(scope: Scope, template: str, *arguments: Value) -> List:
    lengths = {len(argument) for argument in arguments if isinstance(argument, tuple)}
    if len(lengths) > 1:
        raise BadValue("the lists have different lengths")
    rows = lengths.pop() if lengths else 1
    scope.budget.spend(rows * (CALL_COST + len(arguments)))
    return List(
        _format(scope, template, *[a[row] if isinstance(a, tuple) else a for a in arguments])
        for row in range(rows)
    )


FUNCTIONS = {
    "format": Function(_format, as_string, rest=anything, scoped=True),
    "formatlist": Function(_formatlist, as_string, rest=anything, scoped=True),
}
