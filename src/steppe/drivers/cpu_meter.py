"""How busy a task keeps the CPU, from counters that only say how much it has used so far."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from steppe.model.stats import CpuStats

_SHORTEST_SECONDS = 0.25
_USUAL_SECONDS = 10  # a task that works in bursts would otherwise seem idle, and then flat out
_LONGEST_SECONDS = 90


class CpuSeconds(NamedTuple):
    user: float
    system: float


class _Reading(NamedTuple):
    at: float
    used: CpuSeconds


class CpuMeter:
    """Compares with earlier readings, so that no time between two questions goes unseen."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._readings: dict[str, list[_Reading]] = {}  # by launch, oldest first

    async def measure(self, launch_id: str, read: Callable[[], CpuSeconds]) -> CpuStats:
        """100% is one core. `read` runs in a thread."""
        last = await self._take(read)
        first = self._note(launch_id, last)
        if (missing := _SHORTEST_SECONDS - (last.at - first.at)) > 0:
            await asyncio.sleep(missing)
            last = await self._take(read)
        to_percent = 100 / (last.at - first.at)
        user = max(last.used.user - first.used.user, 0) * to_percent
        system = max(last.used.system - first.used.system, 0) * to_percent
        return CpuStats(
            percent=user + system,
            user_mode=user,
            system_mode=system,
            measured=("System Mode", "User Mode", "Percent"),
        )

    def forget(self, launch_id: str) -> None:
        self._readings.pop(launch_id, None)

    async def _take(self, read: Callable[[], CpuSeconds]) -> _Reading:
        used = await asyncio.to_thread(read)
        return _Reading(self._clock(), used)

    def _note(self, launch_id: str, new: _Reading) -> _Reading:
        """Returns the reading to compare it with."""
        kept = [r for r in self._readings.get(launch_id, []) if new.at - r.at <= _LONGEST_SECONDS]
        if not kept or new.at - kept[-1].at >= _SHORTEST_SECONDS:
            kept.append(new)
        while len(kept) > 1 and new.at - kept[1].at >= _USUAL_SECONDS:
            del kept[0]
        self._readings[launch_id] = kept
        return kept[0]
