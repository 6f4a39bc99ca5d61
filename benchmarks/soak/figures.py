"""What an agent and its machine hold at one moment."""

import contextlib
import os
from collections import Counter
from pathlib import Path

_MIB = 2**20

# By how much each may rise. One lost in each round would pass the allowance of any count.
ALLOWANCES = {
    "agent memory, MiB": 1.5,  # Python takes its memory 1 MiB at a time
    "other memory, MiB": 1.5,
    "coroutines": 4,
    "descriptors": 3,
    "threads": 3,
    "processes": 1,
    "mounts": 1,
    "records": 4,
    "files": 4,
    "files, MiB": 1.5,  # a log of 1 MiB fills and rotates
    "database, MiB": 0.25,
    "WAL, MiB": 4,  # SQLite starts it over at that size
}


def sample(agent):
    """Descriptors, threads and processes are those of the whole machine, tasks included."""
    return _of_processes(agent) | _of_files(agent.data_dir) | _as_reported(agent)


def _of_processes(agent):
    figures = Counter(mounts=len(Path(f"/proc/{agent.pid}/mountinfo").read_text().splitlines()))
    for pid in agent.machine.pids():
        process = Path(f"/proc/{pid}")
        with contextlib.suppress(OSError):  # it has ended meanwhile
            figures["processes"] += 1
            figures["threads"] += len(list((process / "task").iterdir()))
            figures["descriptors"] += len(list((process / "fd").iterdir()))
            owner = "agent" if pid == agent.pid else "other"
            figures[f"{owner} memory, MiB"] += _own_kib(process) / 1024
    return dict(figures)


def _own_kib(process):
    """Pages of files are left out: the share of those depends on what else the host runs."""
    rows = (line.split() for line in (process / "smaps_rollup").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0] in ("Pss_Anon:", "SwapPss:"))


def _of_files(root):
    figures = Counter({"database, MiB": 0, "WAL, MiB": 0})
    for directory, directories, files in os.walk(root):
        for name in directories + files:
            path = Path(directory, name)
            kind = {".db": "database", ".db-wal": "WAL"}.get(path.suffix, "files")
            with contextlib.suppress(FileNotFoundError):
                figures[f"{kind}, MiB"] += path.lstat().st_size / _MIB
                figures["files"] += 1
    return dict(figures)


def _as_reported(agent):
    names = {"steppe.process.coroutines": "coroutines", "steppe.state.records": "records"}
    figures = Counter()
    for gauge in agent.api.get("/v1/metrics")["Gauges"]:
        if name := names.get(gauge["Name"]):
            figures[name] += gauge["Value"]
    return dict(figures)
