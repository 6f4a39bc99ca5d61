import subprocess
import sys
from pathlib import Path


def test_a_tiny_fleet_goes_through_every_operation():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.operations", "--nodes", "20"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 8
