"""Many watch one service on one real server, over HTTP and as nodes, while it and others change."""

import argparse
import gc
import json
import resource
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.fleet.checks import Failed
from benchmarks.fleet.server import Server
from benchmarks.watchers import trial

_WAYS = "http", "nodes"
_GROWTH = 1.5  # of the CPU time for each watcher, from the fewest watchers to the most
_UNRELATED_GROWTH = 2  # of the CPU time for a write that none of them watches


def main():
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
    gc.set_threshold(100_000)  # the watchers must not stall, and they make few cycles
    try:
        runs = [_measure(way, size, options) for way in _WAYS for size in options.watchers]
    except Failed as failure:
        sys.exit(f"FAILED: {failure}")
    print(json.dumps({"runs": runs, "missed": (misses := missed(runs))}, indent=2))
    return 1 if misses else 0


def missed(runs):
    misses = []
    for way in _WAYS:
        own = sorted((run for run in runs if run["way"] == way), key=lambda run: run["watchers"])
        few, many = own[0], own[-1]
        if many["change_cpu_us_each"] > _GROWTH * few["change_cpu_us_each"]:
            misses.append(f"{way}: time for each watcher within {_GROWTH} times")
        if many["unrelated_cpu_us"] > _UNRELATED_GROWTH * few["unrelated_cpu_us"]:
            misses.append(f"{way}: an unrelated write within {_UNRELATED_GROWTH} times")
    return misses


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks.watchers", description=__doc__)
    add = parser.add_argument
    add("--watchers", type=int, nargs="+", default=[1000, 10_000], metavar="N",
        help="a run for each number (default: 1000 10000)")  # fmt: skip
    add("--instances", type=int, default=20, metavar="N", help="of the service (default: 20)")
    add("--changes", type=int, default=5, metavar="N", help="to time (default: 5)")
    add("--writes", type=int, default=500, metavar="N", help="unrelated ones (default: 500)")
    options = parser.parse_args()
    if min(*options.watchers, options.instances, options.changes, options.writes) < 1:
        parser.error("every number must be at least 1")
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < (needed := 2 * max(options.watchers)):  # an agent gives HTTP half of them
        parser.error(f"it needs {needed} open files, and `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return options


def _measure(way, size, options):
    with tempfile.TemporaryDirectory(prefix="watchers") as directory:
        server = Server(Path(directory), 'min_heartbeat_ttl = "1h"')  # beats would blur the figures
        server.start()
        try:
            return {"way": way, "watchers": size} | uvloop.run(
                trial.run(server, way, size, options)
            )
        except Exception:
            print(server.log.read_text(errors="replace")[-3000:], file=sys.stderr)
            raise
        finally:
            server.kill()


if __name__ == "__main__":
    sys.exit(main())
