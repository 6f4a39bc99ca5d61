"""Numbers as HCL has them: binary floating point with 512 bits, held as exact fractions."""

import re
from decimal import Context, Decimal
from fractions import Fraction

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.limits import MAX_NUMBER_BITS, MAX_NUMBER_LENGTH
from steppe.model.errors import InvalidKind

Number = int | Fraction

_PRECISION = 512
_DIGITS = 156  # always enough to tell two such numbers apart
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_OUT_OF_RANGE = f"the number is beyond the limit of 2 to the power of ±{MAX_NUMBER_BITS}"


def rounded(exact: Number) -> Number:
    """The nearest number that HCL can hold; an int if it is whole."""
    if isinstance(exact, int) and exact.bit_length() <= _PRECISION:
        return exact
    if abs(exact.numerator.bit_length() - exact.denominator.bit_length()) > MAX_NUMBER_BITS:
        raise BadValue(_OUT_OF_RANGE, InvalidKind.STRICTER)
    return _nearest(exact.numerator, exact.denominator)


def _nearest(numerator: int, denominator: int) -> Number:
    shift = _PRECISION - numerator.bit_length() + denominator.bit_length()
    top, bottom = abs(numerator) << max(shift, 0), denominator << max(-shift, 0)
    if top >= bottom << _PRECISION:
        shift, bottom = shift - 1, bottom << 1
    mantissa, remainder = divmod(top, bottom)
    if 2 * remainder + mantissa % 2 > bottom:  # a tie goes to the even neighbour
        mantissa += 1
    if numerator < 0:
        mantissa = -mantissa
    if shift <= 0:
        return mantissa << -shift
    return Fraction(mantissa, 1 << shift) if mantissa % (1 << shift) else mantissa >> shift


def parse_number(text: str) -> Number:
    if len(text) > MAX_NUMBER_LENGTH:
        raise BadValue(
            f"a number is required, within the limit of {MAX_NUMBER_LENGTH} digits",
            InvalidKind.STRICTER,
        )
    if text.isascii() and text.isdigit():
        return rounded(int(text))
    if not (match := _DECIMAL.fullmatch(text)):
        raise BadValue(f"a number is required, but {quoted(text)} is not one")
    if abs(int(match[1] or 0)) > MAX_NUMBER_BITS:
        raise BadValue(_OUT_OF_RANGE, InvalidKind.STRICTER)
    return rounded(Fraction(text))


def to_decimal(number: Number) -> Decimal:
    """The shortest decimal that reads back as the same number."""
    if isinstance(number, int) and number.bit_length() <= _PRECISION:
        return Decimal(number)
    numerator, denominator = Decimal(number.numerator), Decimal(number.denominator)
    # Normalising drops trailing zeros, so a short decimal is found at the first attempt.
    for digits in range(_DIGITS - 4, _DIGITS + 1):
        context = Context(prec=digits)
        candidate = context.divide(numerator, denominator).normalize(context)
        if _nearest(*candidate.as_integer_ratio()) == number:
            break
    return candidate


def format_number(number: Number) -> str:
    return f"{to_decimal(number):f}"


def to_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        raise BadValue("the number is too large for a 64-bit float") from None
