"""The goals, and the figures as a table."""

import os

SIZE = 100_000  # allocations, at which the goals for speed and memory are set
_PER_SECOND, _BYTES, _READ_SECONDS = 5000, 10**9, 0.1
_GROWTH = 1.5  # of time and memory per allocation, at any larger size

_ROWS = {
    "Allocations": "{allocations:,}",
    "Nodes": "{nodes:,}",
    "Jobs": "{jobs:,}",
    "All nodes joined": "{join_seconds:.1f} s",
    "Placed and durable": "{place_seconds:.1f} s",
    "  a second": "{placed_per_second:,.0f}",
    "All running": "{run_seconds:.1f} s",
    "  single-job read meanwhile, p99": "{read_ms:.0f} ms",
    "  sessions dropped so far": "{sessions_dropped}",
    "Restart after SIGKILL, to first answer": "{first_answer_seconds:.1f} s",
    "  until every node is back": "{rejoin_seconds:.1f} s",
    "Nodes cut off at once": "{nodes_cut_off:,}",
    "  allocations on them": "{stranded:,}",
    "  all replaced and running": "{replace_seconds:.1f} s",
    "  of which, until all are declared lost": "{notice_seconds:.1f} s",
    "  of which, the heartbeat deadline": "{deadline_seconds:.1f} s",
    "  settled after their return": "{settle_seconds:.1f} s",
    "Healthy nodes declared lost": "{wrongly_lost}",
    "Server's peak memory": "{peak_mb:,.0f} MB",
}


def missed(runs, *, on_etcd):
    """A run that is small, or on etcd, has only to be right."""
    misses, base = [], next((run for run in runs if run["allocations"] == SIZE), None)
    for run in runs:
        goals = {"no healthy node is declared lost": not run["wrongly_lost"]}
        if run["allocations"] >= SIZE and not on_etcd:
            goals |= _goals(run, base)
        misses += [f"at {run['allocations']:,}: {goal}" for goal, met in goals.items() if not met]
    return misses


def _goals(run, base):
    """A larger run is held to what was measured at `SIZE`, or without that to its goals."""
    scale = run["allocations"] / SIZE
    seconds, peak = SIZE / _PER_SECOND, _BYTES
    if scale > 1:
        seconds, peak = (base["place_seconds"], base["peak_bytes"]) if base else (seconds, peak)
        seconds, peak = seconds * scale * _GROWTH, peak * scale * _GROWTH
    return {
        f"placed within {seconds:.1f} s": run["place_seconds"] <= seconds,
        f"under {peak / 1e6:,.0f} MB": run["peak_bytes"] < peak,
        f"reads under {_READ_SECONDS * 1000:.0f} ms": run["run_read_p99_seconds"] < _READ_SECONDS,
    }


def print_table(runs, misses):
    shown = [
        run | {"read_ms": run["run_read_p99_seconds"] * 1000, "peak_mb": run["peak_bytes"] / 1e6}
        for run in runs
    ]
    for label, form in _ROWS.items():
        try:
            print(f"{label:<42}" + "".join(f"{form.format_map(run):>12}" for run in shown))
        except KeyError:
            continue  # no node was cut off
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print("\n".join(f"MISSED {each}" for each in misses) or "Passed")
