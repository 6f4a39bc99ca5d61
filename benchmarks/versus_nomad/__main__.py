"""Steppe and Nomad side by side, from outside, with durable storage on both.

A ratio above 1 means that Steppe is better. Measures ending in _cpu count the CPU time of the
agent and its subprocesses, so they hold up on a busy machine; the rest need a quiet one.
Memory is PSS, so other processes running the same program lower it.
"""

import argparse
import collections
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import sandbox
from benchmarks.versus_nomad.chart import draw
from benchmarks.versus_nomad.lab import Lab
from benchmarks.versus_nomad.scenarios import MEASURES
from tests.acceptance.harness import AGENT

GOALS = {
    "start_latency": 20,
    "report_latency": 35,
    "burst": 30,
    "task_memory": 62,
    "idle_cpu": 100,
    "idle_memory": 1.5,
    "recovery": 4,
    "register": 2.2,
    "read": 1.3,
    "list_jobs": 6,
    "list_allocs": 8,
    "place": 70,
    "place_spread": 70,
    "place_small": 16,
    "cli": 1.3,
    "dispatch": 20,
}


def main():
    options = parse_arguments()
    sandbox.enter()
    results = compare(options.measures, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.chart:
        options.chart.write_text(draw({name: each["ratio"] for name, each in results.items()}))
    return 0 if report(results) else 1


def parse_arguments():
    listing = "\n".join(
        f"  {name:17}{m.scenario.__name__:17}{m.meaning} ({m.unit})" for name, m in MEASURES.items()
    )
    parser = argparse.ArgumentParser(
        "python -m benchmarks.versus_nomad",
        description=__doc__,
        epilog=f"measures and their scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", help="or scenarios; default: those with a goal")
    parser.add_argument("--rounds", type=int, default=1, help="report medians of this many runs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios as SVG")
    options = parser.parse_args()
    asked = set(options.measures or GOALS)
    if unknown := asked - set(MEASURES) - {m.scenario.__name__ for m in MEASURES.values()}:
        parser.error(f"unknown measures: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which("nomad"):
        parser.error("it needs `nomad` on PATH")
    stat = ["stat", "--file-system", "--format=%T", tempfile.gettempdir()]
    if subprocess.check_output(stat, text=True).strip() == "tmpfs":
        parser.error("set TMPDIR to a directory on a disk: commits to tmpfs cost nothing")
    options.measures = [n for n, m in MEASURES.items() if asked & {n, m.scenario.__name__}]
    return options


def take(function, side, program):
    """Run one scenario on one side. A failed check is reported and yields no figures."""
    began = time.monotonic()
    with contextlib.closing(Lab(program)) as lab:
        try:
            figures = function(lab)
        except (AssertionError, OSError, LookupError, ValueError, subprocess.SubprocessError):
            traceback.print_exc()
            figures = {}
    outcome = f"{time.monotonic() - began:.0f}s" if figures else "FAILED"
    print(f"{function.__name__} on {side}: {outcome}", file=sys.stderr)
    return figures


def compare(names, rounds):
    """Return {measure: result}. A side that failed in any round has no figure and ratio 0."""
    sides = [("nomad", ["nomad"]), ("agent", AGENT)]
    runs = collections.defaultdict(list)
    for function in dict.fromkeys(MEASURES[name].scenario for name in names):
        for _ in range(rounds):
            for side, program in sides:
                for name, figure in take(function, side, program).items():
                    runs[name, side].append(figure)
            sides.reverse()
    results = {}
    for name in names:
        samples = {side: runs[name, side] for side in ("nomad", "agent")}
        medians = (statistics.median(s) if len(s) == rounds else None for s in samples.values())
        nomad, agent = medians
        unit, ratio = MEASURES[name].unit, 0
        if nomad is not None and agent is not None:
            ratio = agent / nomad if unit.endswith("/s") else nomad / max(agent, 1e-3)
        results[name] = {"unit": unit, "nomad": nomad, "agent": agent, "ratio": ratio}
        results[name]["samples"] = samples
    return results


def show(figure):
    return "failed" if figure is None else f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


def report(results):
    """Print the figures, and say whether every scenario ran and every goal was reached."""
    print(f"{'measure':18}{'unit':10}{'Nomad':>10}{'Steppe':>10}{'ratio':>8}{'goal':>8}")
    missed = []
    for name, r in results.items():
        figures = f"{show(r['nomad']):>10}{show(r['agent']):>10}"
        print(f"{name:18}{r['unit']:10}{figures}{r['ratio']:8.2f}{GOALS.get(name, ''):>8}")
        if not r["ratio"] or r["ratio"] < GOALS.get(name, 0):
            missed.append(name)
    print(f"FAIL: {', '.join(missed)}" if missed else "PASS")
    return not missed


if __name__ == "__main__":
    sys.exit(main())
