"""Fill a fleet of simulated nodes from one real server, then kill the server and lose nodes."""

import argparse
import contextlib
import gc
import json
import resource
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import sandbox
from benchmarks.fleet import report, trial
from benchmarks.fleet.checks import Failed
from benchmarks.fleet.server import Server
from steppe.model.time import SECOND
from steppe.server.config import ServerConfig

_SPARE_DESCRIPTORS = 1.25  # a node that returns has two connections for a moment
_MOST_NODES = 60_000


def main():
    options = _options()
    if options.etcd:
        sandbox.enter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
    gc.set_threshold(100_000)  # the nodes must not stall, and they make few cycles
    try:
        runs = [_measure(size, options) for size in options.allocations]
    except Failed as failure:
        sys.exit(f"FAILED: {failure}")
    misses = report.missed(runs, on_etcd=options.etcd)
    if options.json:
        print(json.dumps({"runs": runs, "missed": misses}, indent=2))
    else:
        report.print_table(runs, misses)
    return 1 if misses else 0


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks.fleet", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, default=10_000, metavar="N", help="default: 10000")
    add("--allocations", type=int, nargs="+", default=[report.SIZE], metavar="N",
        help=f"a run for each number (default: {report.SIZE})")  # fmt: skip
    add("--job-size", type=int, default=1000, metavar="N", help="allocations (default: 1000)")
    add("--lose", type=int, metavar="N", help="nodes to cut off at once (default: a tenth)")
    add("--disconnect", action="store_true",
        help="give the jobs a `lost_after`: replacements then wait 30 s more")  # fmt: skip
    add("--deadline", type=int, metavar="SECONDS", help="for heartbeats, in place of the default")
    add("--etcd", action="store_true", help="keep the state in one etcd member, not in SQLite")
    add("--restore", action="store_true", help="at the end, restore a snapshot on a new server")
    add("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    if options.lose is None:
        options.lose = options.nodes // 10
    numbers = options.nodes, options.job_size, options.deadline, *options.allocations
    if any(each is not None and each < 1 for each in numbers):
        parser.error("--nodes, --allocations, --job-size and --deadline must be at least 1")
    if options.nodes > _MOST_NODES or not 0 <= options.lose < options.nodes:
        parser.error(f"--nodes must be at most {_MOST_NODES}, and --lose from 0 to one fewer")
    if options.etcd and options.restore:
        parser.error("--restore is for a server that keeps its own state")
    if options.etcd and not shutil.which("etcd"):
        parser.error("it needs `etcd` on PATH: Debian's package is etcd-server")
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < (needed := int(options.nodes * _SPARE_DESCRIPTORS) + 100):
        parser.error(f"it needs {needed} open files, and `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return options


def _measure(allocations, options):
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet")))
        settings, defaults = [], ServerConfig()
        deadline = (defaults.min_heartbeat_ttl + defaults.heartbeat_grace) / SECOND
        if options.deadline:
            deadline, half = options.deadline, f'"{options.deadline / 2}s"'
            settings += [f"min_heartbeat_ttl = {half}", f"heartbeat_grace = {half}"]
        if options.etcd:
            from tests.acceptance.etcd_members import running_etcd

            settings.append(stack.enter_context(running_etcd(directory)).block())
        server = Server(directory, "\n".join(settings))
        server.start()
        stack.callback(server.kill)
        try:
            figures = uvloop.run(trial.run(server, allocations, options))
        except Exception:
            print(server.log.read_text(errors="replace")[-3000:], file=sys.stderr)
            raise
    return figures | ({"deadline_seconds": deadline} if options.lose else {})


if __name__ == "__main__":
    sys.exit(main())
