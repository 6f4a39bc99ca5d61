"""The memory and CPU that a set of processes use."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from steppe.model.stats import CpuStats, MemoryStats, ResourceUsage

_WINDOW_SECONDS = 0.25


class _Sample(NamedTuple):
    user: float
    system: float
    rss: int


async def measure_processes(pids: Iterable[int]) -> ResourceUsage:
    """100% is one core. No thread waits meanwhile, so many can be watched at once."""
    before, began = await asyncio.to_thread(_sample, pids)
    await asyncio.sleep(_WINDOW_SECONDS)
    after, ended = await asyncio.to_thread(_sample, before)
    to_percent = 100 / (ended - began)
    user = sum(now.user - before[pid].user for pid, now in after.items()) * to_percent
    system = sum(now.system - before[pid].system for pid, now in after.items()) * to_percent
    rss = sum(now.rss for now in after.values())
    return ResourceUsage(
        memory_stats=MemoryStats(rss=rss, usage=rss, measured=("RSS", "Usage")),
        cpu_stats=CpuStats(
            percent=user + system,
            user_mode=user,
            system_mode=system,
            measured=("System Mode", "User Mode", "Percent"),
        ),
    )


def _sample(pids: Iterable[int]) -> tuple[dict[int, _Sample], float]:
    samples = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):  # it has ended meanwhile
            process = psutil.Process(pid)
            times = process.cpu_times()
            samples[pid] = _Sample(times.user, times.system, process.memory_info().rss)
    return samples, time.monotonic()
