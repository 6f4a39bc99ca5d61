import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fleet import report

MET = {
    "allocations": 1_000_000,
    "placed_per_second": 12_000,
    "peak_bytes": 5900e6,
    "join_read_p99_seconds": 0.05,
    "run_read_p99_seconds": 0.05,
    "first_answer_seconds": 12,
    "rejoin_seconds": 30,
    "wrongly_lost": 0,
}
GOALS = {  # how a run differs, and what it misses
    "all met": ({}, []),
    "slow": ({"placed_per_second": 11_999}, ["at 1,000,000: 12,000 placed a second"]),
    "heavy": ({"peak_bytes": 6e9}, ["at 1,000,000: under 6,000 MB"]),
    "stalled": ({"join_read_p99_seconds": 0.1}, ["at 1,000,000: reads under 100 ms"]),
    "slow to return": ({"rejoin_seconds": 31}, ["at 1,000,000: all nodes back within 30 s"]),
    "a larger run may restart more slowly": ({"allocations": 2_000_000, "rejoin_seconds": 50}, []),
    "a small run has only to lose no node": (
        {"allocations": 10, "placed_per_second": 1, "wrongly_lost": 1},
        ["at 10: no healthy node is declared lost"],
    ),
}


@pytest.mark.parametrize("case", GOALS)
def test_goals(case):
    changes, expected = GOALS[case]
    assert report.missed([MET | changes], on_etcd=False) == expected


def test_a_tiny_fleet_goes_through_every_phase():
    options = ["--nodes=10", "--allocations=45", "--job-size=20", "--deadline=6"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.fleet", *options, "--restore", "--json"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["jobs"], run["nodes_cut_off"], run["wrongly_lost"]) == (3, 1, 0)
    assert {"settle_seconds", "restored_seconds"} <= run.keys()
