"""Counts and durations of what happens in this process, for `/v1/metrics`.

Like logging, it is there for every layer and decides nothing. Call it from the event loop's
thread. A series lasts as long as the process, so no name or label may come from a user.
"""

import math
import time
from collections import deque
from typing import TypeAlias

INTERVAL_SECONDS = 10

_RECENT_VALUES = 512
_RECENT_SECONDS = 60

Key: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]  # a name and its labels


class Interval:
    """The values that fell in one stretch of `INTERVAL_SECONDS`."""

    __slots__ = ("count", "greatest", "least", "number", "squares", "sum")

    def __init__(self, number: int) -> None:
        self.number, self.count = number, 0
        self.sum = self.squares = 0.0
        self.least, self.greatest = math.inf, -math.inf

    def add(self, value: float) -> None:
        self.count += 1
        self.sum += value
        self.squares += value * value
        if value < self.least:
            self.least = value
        if value > self.greatest:
            self.greatest = value

    @property
    def deviation(self) -> float:
        spread = self.squares - self.sum * self.sum / self.count
        return math.sqrt(max(spread, 0) / max(self.count - 1, 1))


class Meter:
    def __init__(self) -> None:
        self.count, self.sum = 0, 0.0
        self._earlier = self._latest = Interval(-1)
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_VALUES)

    def add(self, value: float, now: float) -> None:
        if (number := int(now // INTERVAL_SECONDS)) != self._latest.number:
            self._earlier, self._latest = self._latest, Interval(number)
        self._latest.add(value)
        self._recent.append((now, value))
        self.count += 1
        self.sum += value

    def interval(self, now: float) -> Interval | None:
        """The last one that is over or, if nothing fell in that, the one under way."""
        wanted = int(now // INTERVAL_SECONDS) - 1
        return next((each for each in (self._earlier, self._latest) if each.number >= wanted), None)

    def recent(self, now: float) -> list[float]:
        return sorted(value for when, value in self._recent if now - when < _RECENT_SECONDS)


counters: dict[Key, Meter] = {}
samples: dict[Key, Meter] = {}


def count(name: str, amount: int = 1, /, **labels: str) -> None:
    _meter(counters, (name, tuple(labels.items()))).add(amount, time.monotonic())


def sample(name: str, value: float) -> None:
    _meter(samples, (name, ())).add(value, time.monotonic())


class timed:
    """Samples how many milliseconds the `with` block took."""

    __slots__ = ("_began", "_name")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        sample(self._name, (time.perf_counter() - self._began) * 1000)


def _meter(meters: dict[Key, Meter], key: Key) -> Meter:
    return meters.get(key) or meters.setdefault(key, Meter())
