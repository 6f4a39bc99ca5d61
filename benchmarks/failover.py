"""How long writes pause when the leader of three servers is killed, or stopped in order."""

import argparse
import contextlib
import io
import os
import shutil
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import sandbox
from tests.acceptance.harness import Lab, wait_for
from tests.acceptance.server_group import Servers, put_variable

LIMITS = {signal.SIGKILL: 5, signal.SIGTERM: 1}  # seconds

_ROW = "{:<10}{:>8}{:>8}{:>8}{:>8}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="of each signal")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    if not shutil.which("etcd"):
        parser.error("it needs `etcd` on PATH: Debian's package is etcd-server")
    sandbox.enter()
    return 0 if report(measure(runs)) else 1


def measure(runs):
    lab, pauses = Lab(), None
    try:
        servers = Servers(lab, lab.etcd(count=3))
        pauses = {sig: [pause_after(servers, sig) for _ in range(runs)] for sig in LIMITS}
    finally:
        with contextlib.redirect_stdout(io.StringIO() if pauses else sys.stderr):
            lab.close()  # which prints the agents' logs
    return pauses


def pause_after(servers, sig):
    """From the signal to the first write that is acknowledged under another leader."""
    old = servers.leader()
    asked = servers.besides(old)[0]

    def writes_again():
        is_replaced = asked.api.get("/v1/status/leader?stale") not in ("", old.rpc_address)
        return is_replaced and put_variable(asked, "benchmark", time.time_ns())[0] == 200

    with ThreadPoolExecutor() as pool:
        began, stopped = time.monotonic(), pool.submit(old.stop, sig)
        wait_for(writes_again, "write under another leader", 60, every=0.01)
        seconds = time.monotonic() - began
    stopped.result()
    old.start()
    return seconds


def report(pauses):
    print(_ROW.format("Signal", "Least", "Median", "Most", "Limit"))
    for sig, seconds in pauses.items():
        figures = min(seconds), statistics.median(seconds), max(seconds), LIMITS[sig]
        print(_ROW.format(sig.name, *(f"{each:.2f} s" for each in figures)))
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    passed = all(max(seconds) < LIMITS[sig] for sig, seconds in pauses.items())
    print("Passed" if passed else "FAILED")
    return passed


if __name__ == "__main__":
    sys.exit(main())
