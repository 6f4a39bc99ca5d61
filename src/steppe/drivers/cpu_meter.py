"""Turns a task's cumulative CPU time into a percentage over a recent window."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from steppe.model.stats import CpuStats

_SHORTEST_SECONDS = 0.25
_WINDOW_SECONDS = 10  # a shorter window would show a bursty task as idle, then flat out
_LONGEST_SECONDS = 90


class CpuSeconds(NamedTuple):
    user: float
    system: float


class _CpuSample(NamedTuple):
    at: float
    used: CpuSeconds


class CpuMeter:
    """Keeps each launch's recent samples, so that the time between two calls is counted too."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._samples: dict[str, list[_CpuSample]] = {}  # by launch, oldest first

    async def measure(self, launch_id: str, read: Callable[[], CpuSeconds]) -> CpuStats:
        """100% is one core. `read` runs in a thread."""
        last = await self._sample(read)
        first = self._store(launch_id, last)
        if (missing := _SHORTEST_SECONDS - (last.at - first.at)) > 0:
            await asyncio.sleep(missing)
            last = await self._sample(read)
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
        self._samples.pop(launch_id, None)

    async def _sample(self, read: Callable[[], CpuSeconds]) -> _CpuSample:
        used = await asyncio.to_thread(read)
        return _CpuSample(self._clock(), used)

    def _store(self, launch_id: str, new: _CpuSample) -> _CpuSample:
        """Stores a sample, and returns the earlier one to compare it with."""
        kept = [r for r in self._samples.get(launch_id, []) if new.at - r.at <= _LONGEST_SECONDS]
        if not kept or new.at - kept[-1].at >= _SHORTEST_SECONDS:
            kept.append(new)
        while len(kept) > 1 and new.at - kept[1].at >= _WINDOW_SECONDS:
            del kept[0]
        self._samples[launch_id] = kept
        return kept[0]
