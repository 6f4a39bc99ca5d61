"""The memory and CPU time of everything on an agent's machine but its tasks."""

import contextlib
import os
import time
from pathlib import Path

from benchmarks.versus_nomad.lab import PAYLOAD


def processes(agent):
    """Return the PIDs of (everything but the tasks, the tasks) on an agent's machine."""
    pids, pending = set(agent.machine.pids()), [agent.pid]
    while pending:
        pids.add(pid := pending.pop())
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                pending += map(int, children.read_text().split())
    overhead, tasks = set(), set()
    for pid in pids:
        with contextlib.suppress(OSError):
            argv = tuple(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1])
            (tasks if argv == PAYLOAD else overhead).add(pid)
    return overhead, tasks


def memory_mb(agent):
    """Proportional set size of everything on the machine but the tasks."""
    kilobytes = 0
    for pid in processes(agent)[0]:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
            kilobytes += int(fields[fields.index("Pss:") + 1]) if fields else 0
    return kilobytes / 1024


def cpu_ms(agent):
    """CPU time used so far by everything on the machine but the tasks, ended children included."""
    seconds = 0
    for pid in processes(agent)[0]:
        with contextlib.suppress(OSError):
            seconds += time.clock_gettime(~pid << 3 | 2)  # the ID of that process's CPU clock
            stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            seconds += (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK")
    return seconds * 1000


class Timer:
    """Wall time and an agent's CPU time over a `with` block, in milliseconds."""

    def __init__(self, agent):
        self._agent = agent

    def __enter__(self):
        self._cpu, self._wall = cpu_ms(self._agent), time.perf_counter()
        return self

    def __exit__(self, *_):
        self.wall = (time.perf_counter() - self._wall) * 1000
        self.cpu = cpu_ms(self._agent) - self._cpu

    def per_second(self, count):
        return count / self.wall * 1000
