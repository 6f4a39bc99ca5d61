"""Three stretches of churn on one server and one node, and the verdict on each figure."""

import contextlib
import itertools
import signal
import sys
import time
from functools import partial

from benchmarks.soak.churn import COLLECTION, Churn
from benchmarks.soak.figures import ALLOWANCES, sample
from benchmarks.soak.levelling import FEWEST_SAMPLES, RULE, judge
from tests.acceptance.harness import Lab

_ACL = "acl { enabled = true }"
_FILLING_ROUNDS = 55  # by then the server's buffer of events is full


def soak(rounds):
    """A restart hides a leak in memory, so the long stretch has none.

    In this order, the agent that is not restarted in a stretch has long since warmed up.
    """
    lab = Lab()
    try:
        server = lab.agent("server", client=False, server_config=COLLECTION, config=_ACL)
        node = lab.agent("node", server=False, join=server, config=_ACL)
        server.use_token(secret := server.api.put("/v1/acl/bootstrap")["SecretID"])
        node.use_token(secret)
        (markers := lab.root / "markers").mkdir()
        churn, agents = Churn(server, node, markers), {"server": server, "node": node}
        print(f"warming up: {_FILLING_ROUNDS} rounds", file=sys.stderr)
        for _ in range(_FILLING_ROUNDS):
            churn.round()
        restarts = max(rounds // 8, FEWEST_SAMPLES)
        stretches = [
            _stretch("node restarts", restarts, churn, agents, restarted=node),
            _stretch("no restarts", rounds, churn, agents),
            _stretch("server restarts", restarts, churn, agents, restarted=server),
        ]
        errors = [
            line for a in agents.values() for line in a.log().splitlines() if " ERROR " in line
        ]
    except BaseException:
        with contextlib.redirect_stdout(sys.stderr):  # it prints the end of each agent's log
            lab.close()
        raise
    with contextlib.redirect_stdout(None):
        lab.close()
    is_level = all(figure["level"] for each in stretches for figure in each["figures"])
    return {
        "passed": is_level and not errors,
        "rule": RULE,
        "task_starts": churn.task_starts,
        "followers": churn.followers.visitors,
        "stalled_followers": churn.followers.stalled,
        "logged_errors": errors,
        "stretches": stretches,
    }


def _stretch(title, rounds, churn, agents, restarted=None):
    print(f"{title}: {rounds} rounds", file=sys.stderr)
    signals = itertools.cycle([signal.SIGTERM, signal.SIGKILL])
    samples, began = [], time.monotonic()
    for _ in range(rounds):
        churn.round(restarted and partial(restarted.restart, next(signals)))
        samples.append({name: sample(agent) for name, agent in agents.items()})
    figures = [
        _figure(agent, name, [round(each[agent][name], 2) for each in samples])
        for agent in agents
        for name in ALLOWANCES
        if name in samples[0][agent]
    ]
    seconds = round(time.monotonic() - began)
    return {"name": title, "seconds": seconds, "rounds": rounds, "figures": figures}


def _figure(agent, name, samples):
    verdict = judge(samples, ALLOWANCES[name])
    outcome = verdict._asdict() | {"level": verdict.is_level, "samples": samples}
    return {"agent": agent, "name": name} | outcome
