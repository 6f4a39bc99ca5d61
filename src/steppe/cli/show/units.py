"""Formats times, durations and sizes for people."""

import time
from datetime import datetime

SECOND = 10**9
MEBIBYTE = 2**20

_SPANS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_SIZES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def timestamp(moment: int | str | None) -> str:
    """Local time, from nanoseconds or RFC 3339. Empty for a time that is not set."""
    if not moment or str(moment).startswith("0001-"):
        return ""
    if isinstance(moment, str):
        parsed = datetime.fromisoformat(moment)
    else:
        parsed = datetime.fromtimestamp(moment // SECOND)
    return parsed.astimezone().isoformat(timespec="seconds").replace("+00:00", "Z")


def duration(seconds: float) -> str:
    """The two largest units: `3d4h`, `2m10s`, `0s`."""
    parts: list[str] = []
    rest = max(0, round(seconds))
    for unit, length in _SPANS:
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


def age(instant: int, verbose: bool = False) -> str:
    return timestamp(instant) if verbose else f"{duration(time.time() - instant / SECOND)} ago"


def size(count: float) -> str:
    """A number of bytes: `512 B`, `1.5 KiB`, `300 MiB`."""
    power = min(max(0, int(count).bit_length() - 1) // 10, len(_SIZES) - 1)
    scaled = count / 1024**power
    return f"{scaled:.{1 if power and scaled < 10 else 0}f} {_SIZES[power]}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
