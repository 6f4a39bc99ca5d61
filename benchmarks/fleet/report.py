"""The goals, and the figures as a table."""

import os

SIZE = 100_000  # allocations, from which a run is held to the goals
_PER_SECOND, _READ_SECONDS = 12_000, 0.1
_LARGEST, _BYTES = 2_000_000, 6 * 10**9
_RESTARTED, _ANSWER_SECONDS, _BACK_SECONDS = 1_000_000, 12, 30

_ROWS = {
    "Allocations": "{allocations:,}",
    "Nodes": "{nodes:,}",
    "Jobs": "{jobs:,}",
    "All nodes joined": "{join_seconds:.1f} s",
    "  single-job read while they join, p99": "{join_ms:.0f} ms",
    "Placed and durable": "{place_seconds:.1f} s",
    "  a second": "{placed_per_second:,.0f}",
    "All running": "{run_seconds:.1f} s",
    "  single-job read meanwhile, p99": "{run_ms:.0f} ms",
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
    "Saving a snapshot": "{save_seconds:.1f} s",
    "  its size": "{snapshot_mb:,.0f} MB",
    "Restoring it on a new server": "{restore_seconds:.1f} s",
    "  until the fleet has settled": "{restored_seconds:.1f} s",
    "  the peak memory of either server": "{restore_peak_mb:,.0f} MB",
}


def missed(runs, *, on_etcd):
    """A run that is small, or on etcd, has only to be right."""
    misses = []
    for run in runs:
        goals = {"no healthy node is declared lost": not run["wrongly_lost"]}
        if run["allocations"] >= SIZE and not on_etcd:
            goals |= _goals(run)
        misses += [f"at {run['allocations']:,}: {goal}" for goal, met in goals.items() if not met]
    return misses


def _goals(run):
    slowest_read = max(run["join_read_p99_seconds"], run["run_read_p99_seconds"])
    goals = {
        f"{_PER_SECOND:,} placed a second": run["placed_per_second"] >= _PER_SECOND,
        f"reads under {_READ_SECONDS * 1000:.0f} ms": slowest_read < _READ_SECONDS,
    }
    if run["allocations"] <= _LARGEST:
        goals[f"under {_BYTES / 1e6:,.0f} MB"] = run["peak_bytes"] < _BYTES
    if run["allocations"] <= _RESTARTED:
        goals[f"an answer within {_ANSWER_SECONDS} s"] = (
            run["first_answer_seconds"] <= _ANSWER_SECONDS
        )
        goals[f"all nodes back within {_BACK_SECONDS} s"] = run["rejoin_seconds"] <= _BACK_SECONDS
    return goals


def print_table(runs, misses):
    shown = [
        run
        | {f"{each}_ms": run[f"{each}_read_p99_seconds"] * 1000 for each in ("join", "run")}
        | {key.replace("_bytes", "_mb"): run[key] / 1e6 for key in run if key.endswith("_bytes")}
        for run in runs
    ]
    for label, form in _ROWS.items():
        try:
            print(f"{label:<42}" + "".join(f"{form.format_map(run):>12}" for run in shown))
        except KeyError:
            continue  # the run left that part out
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print("\n".join(f"MISSED {each}" for each in misses) or "Passed")
