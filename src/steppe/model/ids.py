"""Identifiers in UUID format. The random source is an argument, so that simulations repeat."""

from random import Random


def new_id(rng: Random) -> str:
    digits = f"{rng.getrandbits(128):032x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def short(identifier: str) -> str:
    """The prefix that tables and messages show."""
    return identifier[:8]
