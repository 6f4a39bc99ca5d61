import json
import subprocess
import sys
from pathlib import Path

from benchmarks.watchers.__main__ import missed


def test_goals():
    few = {"watchers": 1000, "change_cpu_us_each": 100, "unrelated_cpu_us": 500}
    many = few | {"watchers": 10_000, "change_cpu_us_each": 150}
    slow = many | {"change_cpu_us_each": 151, "unrelated_cpu_us": 1001}
    runs = [run | {"way": "http"} for run in (few, many)]
    runs += [run | {"way": "nodes"} for run in (few, slow)]
    assert missed(runs) == [
        "nodes: time for each watcher within 1.5 times",
        "nodes: an unrelated write within 2 times",
    ]


def test_a_few_watchers_are_each_told_once():
    options = "--watchers=5", "--changes=1", "--writes=3"
    command = sys.executable, "-m", "benchmarks.watchers", *options
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [run["way"] for run in json.loads(done.stdout)["runs"]] == ["http", "nodes"]
