"""Lists of ports or cores as people write them: `22,80,8000-8100`."""

from functools import lru_cache

_HIGHEST = 65535


@lru_cache(maxsize=64)
def parse_ranges(text: str) -> frozenset[int]:
    """The numbers in the list. Raises ValueError."""
    numbers: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        first, dash, last = (piece.strip() for piece in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) <= _HIGHEST):
            raise ValueError(f'"{part}" is not a number or a rising range within 0-{_HIGHEST}')
        numbers.update(range(int(first), int(last) + 1))
    return frozenset(numbers)
