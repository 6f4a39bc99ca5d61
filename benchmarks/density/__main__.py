"""Run many real tasks on one node, kill the agent under them, and stop them.

Memory (PSS), CPU time and descriptors are those of all of Steppe's processes, without the tasks.
"""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.density.agent import Agent
from benchmarks.density.trial import Failed, Trial


def main():
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still clears up
    figures = {"tasks": options.tasks}
    with tempfile.TemporaryDirectory(prefix="density") as name:
        (markers := Path(name, "markers")).mkdir()
        agent = Agent(Path(name))
        try:
            for figure, value, unit in Trial(agent, markers, options.tasks).run(options.idle):
                figures[figure] = value
                if not options.json:
                    print(f"{figure:24}{round(value, 2):>10} {unit}", flush=True)
        except Failed as failure:
            sys.exit(f"FAILED: {failure}\n{agent.log.read_text()[-2000:]}")
        finally:
            agent.clear_away()
    if options.json:
        print(json.dumps(figures, indent=2))


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.density", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--idle", type=float, default=10, help="seconds to watch them idle")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    if options.tasks < 1 or options.idle <= 0:
        parser.error("--tasks and --idle must be above zero")
    return options


main()
