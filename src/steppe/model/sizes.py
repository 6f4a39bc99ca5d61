"""Parses sizes such as `500MB` and `2GiB`."""

import re

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:([kmgtp])(i?))?b?", re.IGNORECASE)


def byte_count(text: str) -> int:
    if not (size := _SIZE.fullmatch(text.strip())):
        raise ValueError(f'"{text}" is not a size such as "500MB" or "2GiB"')
    number, prefix, binary = size.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
