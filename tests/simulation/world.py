"""One history: a cluster, a run of requests and faults drawn from a seed, and then calm."""

import asyncio
import logging
import traceback
from collections import Counter
from functools import partial
from random import Random

from steppe.model.ids import short
from steppe.server.scheduling import evaluations
from tests.simulation.checks import Checks
from tests.simulation.convergence import shortfalls
from tests.simulation.faults import Faults
from tests.simulation.hosts import NodeHost, ServerHost
from tests.simulation.people import Operator
from tests.simulation.virtual_time import VirtualLoop, seconds

STEPS = 16
_LONGEST_CALM = 1200  # seconds


class World(logging.Handler):
    """It handles Steppe's log, since an exception that is only logged is a failure too."""

    def __init__(self, seed):
        super().__init__(logging.ERROR)
        self.seed, self.rng = seed, Random(seed)
        self.history, self.happenings, self.outcomes = [], Counter(), Counter()
        self.broken_rule = self.server_state = None
        self._mending = {}

    def play(self, script=None):
        """With a script, `await script(world)` takes the place of what the seed would draw."""
        logger = logging.getLogger("steppe")
        logger.addHandler(self)
        logger.setLevel(logging.ERROR)
        try:
            with asyncio.Runner(loop_factory=VirtualLoop) as runner:
                runner.run(self._live(script or World._storm_and_calm))
        except Exception:
            self.broken_rule = self.broken_rule or "nothing raises an exception"
            self.history.append(traceback.format_exc())
        finally:
            logger.removeHandler(self)
            logger.setLevel(logging.NOTSET)
        return self

    def report(self):
        return "\n".join([*self.history, f"Seed {self.seed} broke the rule: {self.broken_rule}."])

    def tell(self, line):
        if not self.broken_rule:
            self.history.append(f"{seconds():8.3f}  {line}")

    def require(self, condition, rule, detail):
        """Noted and not raised, so that no handler inside Steppe can swallow it."""
        if not condition and not self.broken_rule:
            self.tell(f"BROKEN: {rule}: {detail}")
            self.broken_rule = rule

    def emit(self, record):
        self.require(not record.exc_info, "no exception is logged", self.format(record))

    def count(self, happening):
        self.happenings[happening] += 1

    def later(self, delay, mend):
        if earlier := self._mending.get(mend):
            earlier.cancel()
        self._mending[mend] = asyncio.get_running_loop().call_later(delay, mend)

    def narrate(self, state, commit):
        for old, new in commit.of(state.nodes):
            if new and (not old or old.status != new.status):
                self.tell(f"  {new.name} is {new.status}")
        for old, new in commit.of(state.deployments):
            if new and (not old or old.status != new.status):
                self.tell(f"  deployment of {new.job_id} v{new.job_version} is {new.status}")
        for old, new in commit.of(state.allocations):
            if new and (not old or _standing(old) != _standing(new)):
                fresh = [d.reason for d in new.decisions if not old or d not in old.decisions]
                name = f"{short(new.id)} {new.name} on {new.node_name}"
                self.tell(f"  {name}: {_standing(new)}. {' '.join(fresh)}")

    async def _live(self, script):
        async with asyncio.TaskGroup() as self.tasks:
            self.checks, self.server = Checks(self), ServerHost(self, "server")
            self.nodes = [NodeHost(self, f"n{n}", 2000) for n in range(self.rng.randint(2, 4))]
            for host in (self.server, *self.nodes):
                host.start()
            await asyncio.sleep(1)
            await script(self)
            for timer in self._mending.values():
                timer.cancel()
            for host in (self.server, *self.nodes):
                host.crash()

    async def _storm_and_calm(self):
        operator = Operator(self)
        await self._storm(operator, Faults(self))
        if not self.broken_rule:
            await self._calm(operator)

    async def _storm(self, operator, faults):
        self.count(await operator.change_job("job0"))
        await asyncio.sleep(10)
        actions = operator.actions | faults.actions
        for action in self.rng.choices(list(actions), list(actions.values()), k=STEPS):
            if self.broken_rule:
                return
            if happening := await action():
                self.count(happening)
            if self.rng.random() < 0.4 and (happening := await operator.promote()):
                self.count(happening)
            if action in operator.actions and self.rng.random() < 0.1:
                self.count(await faults.crash_server())  # hard on the heels of a reply
            await asyncio.sleep(self.rng.choice([0.01, 1, 8, 25]) * self.rng.uniform(0.5, 1.5))

    async def _calm(self, operator):
        self.tell("the faults stop, and a large node joins")
        self.nodes.append(NodeHost(self, "large", 20000))
        self.nodes[-1].start()
        for mend, timer in self._mending.items():
            timer.cancel()
            self.later(self.rng.uniform(0, 5), mend)
        deadline = seconds() + _LONGEST_CALM
        await asyncio.sleep(6)
        while not self.broken_rule:
            await operator.tidy()
            await asyncio.sleep(5)
            if not (missing := list(shortfalls(self))):
                await self._evaluate_once_more()
                return
            self.require(seconds() < deadline, "each job converges to its count", missing)

    async def _evaluate_once_more(self):
        state = self.server.state
        tables = state.allocations, state.deployments
        before = [{each.id: _decided(each) for each in table} for table in tables]
        for job in list(state.jobs):
            work = partial(evaluations.request, key=job.key, triggered_by="job-register")
            await self.server.transact(work)
        await asyncio.sleep(1)
        after = [{each.id: _decided(each) for each in table} for table in tables]
        self.require(before == after, "one more evaluation changes nothing", "see above")


def _standing(allocation):
    marks = [
        f"v{allocation.job_version}",
        allocation.desired_status,
        allocation.client_status,
        *["canary"] * allocation.is_canary,
        *["returning"] * allocation.returning,
        *["to migrate"] * allocation.desired_transition.migrate,
        *{True: ["healthy"], False: ["unhealthy"], None: []}[allocation.healthy],
    ]
    return ", ".join(marks)


def _decided(record):
    """The fields that the scheduler writes. A node may still be reporting on the others."""
    fields = "status", "desired_status", "job_modify_index", "deployment_id", "decisions"
    return [getattr(record, name, None) for name in fields]
