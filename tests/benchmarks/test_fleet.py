import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fleet import report

MET = {
    "allocations": 100_000,
    "place_seconds": 10,
    "peak_bytes": 500e6,
    "run_read_p99_seconds": 0.05,
    "wrongly_lost": 0,
}
MILLION = MET | {"allocations": 1_000_000, "place_seconds": 150, "peak_bytes": 7000e6}
GOALS = {  # runs, what is missed
    "all met": ([MET, MILLION], []),
    "slow": ([MET | {"place_seconds": 21}], ["at 100,000: placed within 20.0 s"]),
    "heavy": ([MET | {"peak_bytes": 1e9}], ["at 100,000: under 1,000 MB"]),
    "stalled": ([MET | {"run_read_p99_seconds": 0.1}], ["at 100,000: reads under 100 ms"]),
    "a million is held to what was measured": (
        [MET, MILLION | {"place_seconds": 151}],
        ["at 1,000,000: placed within 150.0 s"],
    ),
    "a small run has only to lose no node": (
        [MET | {"allocations": 10, "place_seconds": 99, "wrongly_lost": 1}],
        ["at 10: no healthy node is declared lost"],
    ),
}


@pytest.mark.parametrize("case", GOALS)
def test_goals(case):
    runs, expected = GOALS[case]
    assert report.missed(runs, on_etcd=False) == expected


def test_a_tiny_fleet_goes_through_every_phase():
    options = ["--nodes=10", "--allocations=45", "--job-size=20", "--deadline=6", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.fleet", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["jobs"], run["nodes_cut_off"], run["wrongly_lost"]) == (3, 1, 0)
    assert "settle_seconds" in run
