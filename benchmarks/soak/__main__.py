"""See whether a server and a node level off under job churn, restarts and followers.

Garbage is collected after 300 ms and not after hours, so that minutes show a steady state.
The default takes about five minutes.
"""

import argparse
import json
import sys

from benchmarks import sandbox
from benchmarks.soak.levelling import FEWEST_SAMPLES


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=120, metavar="N", help="with no restart (default: 120)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    options = parser.parse_args()
    if options.rounds < FEWEST_SAMPLES:
        parser.error(f"--rounds must be at least {FEWEST_SAMPLES}")
    sandbox.enter()

    from benchmarks.soak.run import soak

    outcome = soak(options.rounds)
    print(json.dumps(outcome) if options.json else _report(outcome))
    return 0 if outcome["passed"] else 1


def _report(outcome):
    lines = [outcome["rule"]]
    for stretch in outcome["stretches"]:
        title = "{name}: {rounds} rounds in {seconds} s".format(**stretch)
        lines += ["", f"{title:40}{'second':>10}{'last':>10}{'allowance':>11}"]
        for figure in stretch["figures"]:
            row = "  {agent:8}{name:30}{earlier:10g}{later:10g}{allowance:11g}".format(**figure)
            lines.append(f"{row}  {'level' if figure['level'] else 'GROWS'}")
    work = "{task_starts} task starts, {followers} followers, {stalled_followers} that never read"
    lines += ["", *outcome["logged_errors"], work.format(**outcome)]
    return "\n".join([*lines, "Passed" if outcome["passed"] else "FAILED"])


if __name__ == "__main__":
    sys.exit(main())
