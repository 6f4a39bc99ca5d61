"""All of a node's allocations, and what concerns more than one of them."""

import asyncio
import logging
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Literal, NoReturn

from msgspec.structs import replace

from steppe.client.decisions import lifecycle, status
from steppe.client.decisions.records import Orders, Progress
from steppe.client.node import Node
from steppe.client.runners.alloc_runner import AllocRunner
from steppe.client.runners.ledger import Ledger
from steppe.client.runners.strays import kill_strays
from steppe.client.steps.step import Steps
from steppe.client.waiting import Changes
from steppe.model.allocation import ENDED
from steppe.model.ids import short
from steppe.model.job import Job
from steppe.model.time import Duration
from steppe.protocol.session import AllocationHeader, AllocReport, Assignment, Assignments

log = logging.getLogger(__name__)


class Allocations:
    def __init__(self, node: Node, steps: Steps, stored: Iterable[tuple[Orders, Progress]]) -> None:
        self._node, self._steps = node, steps
        self._runners: dict[str, AllocRunner] = {}
        self._unstarted: list[AllocRunner] = []
        self._servers: Literal["untried", "unreachable", "heard"] = "untried"
        self._contact = Changes()
        self._arrivals = Changes()
        for orders, progress in stored:
            self._add(orders, progress)

    def __iter__(self) -> Iterator[AllocRunner]:
        return iter(self._runners.values())

    @property
    def ids(self) -> Collection[str]:
        """A live view."""
        return self._runners.keys()

    def get(self, alloc_id: str) -> AllocRunner | None:
        return self._runners.get(alloc_id)

    async def restore(self) -> None:
        for runner in self:
            try:
                await runner.check()
            except Exception:
                log.exception("cannot check allocation %s", runner.ledger.id)
        known = [runner.ledger.progress for runner in self]
        await kill_strays(self._node.machine.drivers.values(), known)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._arrivals.until(lambda: self._unstarted)
                unstarted, self._unstarted = self._unstarted, []
                for runner in unstarted:
                    tasks.create_task(self._run(runner))

    def obey(self, message: Assignments, spoiled: Collection[str] = ()) -> None:
        """`spoiled` names allocations that are assigned too, but could not be read."""
        jobs = {(job.key, job.job_modify_index): job for job in message.jobs}
        for assignment in message.assigned:
            allocation = assignment.allocation
            try:
                self._take(assignment, jobs[allocation.job_key, allocation.job_modify_index])
            except Exception:
                log.exception("cannot take the assignment of allocation %s", allocation.id)
        removed = list(message.removed)
        if message.complete:
            assigned = {each.allocation.id for each in message.assigned}.union(spoiled)
            removed += [alloc_id for alloc_id in self._runners if alloc_id not in assigned]
        for runner in filter(None, map(self.get, removed)):
            runner.ledger.obey(replace(runner.ledger.orders, removed=True))
        self._servers = "heard"
        self._contact.announce()
        self._arrivals.announce()

    def take_unreadable(self, header: AllocationHeader, cause: str) -> AllocReport | None:
        """A known allocation runs on unchanged, unless it is to stop. A new one fails."""
        problem = f"The node cannot read its assignment: {cause}"
        is_live = header.desired_status == "run" and header.client_status not in ENDED
        if not (runner := self.get(header.id)):
            return status.unstarted(header, problem if is_live else "")
        if is_live:
            for site in runner.sites.values():
                site.tell("Update Failed", problem)
        else:
            orders = runner.ledger.orders
            stopped = replace(orders.allocation, desired_status="stop")
            runner.ledger.obey(replace(orders, allocation=stopped))
        return None

    def do_without_servers(self) -> None:
        if self._servers == "untried":
            self._servers = "unreachable"
            self._contact.announce()

    def shortest_fence(self) -> Duration | None:
        return min((limit for _, limit in self._unfenced()), default=None)

    def fence(self, silence: Duration) -> None:
        """Stop those that may not run on when no server has been heard for this long."""
        for ledger, limit in self._unfenced():
            if limit <= silence:
                log.warning("stopping allocation %s: stop_on_client_after has passed", ledger.id)
                ledger.record(replace(ledger.progress, fenced=True))

    def _unfenced(self) -> Iterator[tuple[Ledger, Duration]]:
        for runner in self:
            ledger, limit = runner.ledger, lifecycle.fence_after(runner.ledger.orders)
            if limit and not (ledger.progress.fenced or ledger.progress.has_ended):
                yield ledger, limit

    def _take(self, assignment: Assignment, job: Job) -> None:
        orders, store = Orders.of(assignment, job), self._node.store
        if runner := self.get(orders.allocation.id):
            runner.ledger.obey(orders)
        elif not orders.allocation.has_ended:
            ledger = self._add(orders, lifecycle.received(orders, self._node.machine.clock()))
            store.save_orders(orders)
            store.save_progress(ledger.id, ledger.progress)
            ledger.record(ledger.progress)

    def _add(self, orders: Orders, progress: Progress) -> Ledger:
        ledger = Ledger(self._node, orders, progress)
        runner = self._runners[ledger.id] = AllocRunner(ledger, self._steps)
        self._unstarted.append(runner)
        return ledger

    async def _run(self, runner: AllocRunner) -> None:
        await runner.run(partial(self._clearance, runner))
        del self._runners[runner.ledger.id]
        self._node.store.delete(runner.ledger.id)

    async def _clearance(self, runner: AllocRunner) -> None:
        ledger = runner.ledger
        if any(record.stage == "running" for record in ledger.progress.tasks.values()):
            return  # it carries on as if the agent had never been away
        await self._contact.until(lambda: self._may_resume(ledger.orders))
        while stopping := self._in_the_way(ledger):
            for site in runner.sites.values():
                site.tell("Waiting", f"Waiting for allocation {short(stopping.id)} to stop")
            await stopping.until_ended()

    def _may_resume(self, orders: Orders) -> bool:
        """What stopped with the machine may have been replaced since, so the servers are asked."""
        if self._servers == "unreachable":
            return lifecycle.resumes_without_servers(orders)
        return self._servers == "heard"

    def _in_the_way(self, ledger: Ledger) -> Ledger | None:
        own = ledger.orders.allocation
        for other in [runner.ledger for runner in self if runner.ledger.progress.ending]:
            is_stopping = other is not ledger and not other.progress.has_ended
            if is_stopping and lifecycle.must_follow(own, other.orders.allocation):
                return other
        return None
