"""The memory and CPU that a set of processes use."""

import contextlib
from collections.abc import Iterable

import psutil

from steppe.drivers.cpu_meter import CpuSeconds
from steppe.model.stats import MemoryStats


def cpu_seconds_of(pids: Iterable[int]) -> CpuSeconds:
    """The CPU time of the processes, including that of the children that they have reaped."""
    user = system = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error):  # it has ended meanwhile
            times = psutil.Process(pid).cpu_times()
            user += times.user + times.children_user
            system += times.system + times.children_system
    return CpuSeconds(user, system)


def memory_of(pids: Iterable[int]) -> MemoryStats:
    rss = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            rss += psutil.Process(pid).memory_info().rss
    return MemoryStats(rss=rss, usage=rss, measured=("RSS", "Usage"))
