"""All of a node's allocations, and what concerns more than one of them."""

import asyncio
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NoReturn

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.base.loops import report_fault
from steppe.base.waiting import Changes
from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.integration import Integration
from steppe.client.node.node import LocalNode
from steppe.client.policy import lifecycle, recovery, status
from steppe.client.policy.records import AllocState, DesiredAlloc
from steppe.client.policy.recovery import StrayLaunch
from steppe.client.runner.alloc_runner import AllocRunner
from steppe.client.runner.strays import find_strays, kill_strays
from steppe.drivers.process_driver import ProcessDriver
from steppe.model.allocation import ENDED, Allocation
from steppe.model.ids import short
from steppe.model.job import Job
from steppe.model.time import Duration
from steppe.protocol.session import AllocationHeader, AllocReport, Assignment, Assignments

log = logging.getLogger(__name__)


class AllocManager:
    """Has a runner for each allocation, and applies the servers' assignments to them."""

    def __init__(
        self,
        node: LocalNode,
        allocs: Allocs,
        integrations: Sequence[Integration],
        stored: Iterable[tuple[DesiredAlloc, AllocState]],
    ) -> None:
        self._node, self._allocs, self._integrations = node, allocs, integrations
        self._runners: dict[str, AllocRunner] = {}
        self._unended: dict[str, AllocContext] = {}  # and those that have only just ended
        self._unstarted: list[AllocRunner] = []
        self._servers: Literal["untried", "unreachable", "heard"] = "untried"
        self._strays: list[StrayLaunch] = []
        self._contact = Changes()
        self._arrivals = Changes()
        for desired, state in stored:
            self._add(desired, state)

    def __iter__(self) -> Iterator[AllocRunner]:
        return iter(self._runners.values())

    def get(self, alloc_id: str) -> AllocRunner | None:
        return self._runners.get(alloc_id)

    def find(self, alloc_id: str) -> AllocRunner:
        return self._runners[self._allocs.find(alloc_id).id]

    @property
    def has_strays(self) -> bool:
        return bool(self._strays)

    async def restore(self) -> None:
        for runner in self:
            try:
                await runner.check()
            except Exception as error:
                report_fault("restoring allocations", error, runner.alloc.id)
        drivers = self._node.host.drivers
        strays = await find_strays(drivers, [runner.alloc.state for runner in self])
        await kill_strays(drivers, [each for each in strays if self.get(each.name.alloc_id)])
        self._strays = [each for each in strays if not self.get(each.name.alloc_id)]
        if self._strays:
            log.warning("the store has no record of some tasks: the servers will say what they are")

    async def settle_strays(self) -> None:
        """Wait until the servers have named the allocations of any strays, and kill the rest."""
        if self._strays:
            await self._contact.until(lambda: self._servers == "heard")
            strays, self._strays = self._strays, []
            await kill_strays(self._node.host.drivers, strays)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._arrivals.until(lambda: self._unstarted)
                unstarted, self._unstarted = self._unstarted, []
                for runner in unstarted:
                    tasks.create_task(self._run(runner))

    def apply(self, message: Assignments, spoiled: Collection[str] = ()) -> None:
        """`spoiled` names allocations that are assigned too, but could not be read."""
        jobs = {(job.key, job.job_modify_index): job for job in message.jobs}
        for assignment in message.assigned:
            allocation = assignment.allocation
            try:
                self._take(assignment, jobs[allocation.job_key, allocation.job_modify_index])
            except Exception as error:
                report_fault("applying assignments", error, allocation.id)
        removed = list(message.removed)
        if message.complete:
            assigned = {each.allocation.id for each in message.assigned}.union(spoiled)
            removed += [alloc_id for alloc_id in self._runners if alloc_id not in assigned]
        for runner in filter(None, map(self.get, removed)):
            runner.alloc.set_desired(replace(runner.alloc.desired, removed=True))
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
            for ctx in runner.task_contexts.values():
                ctx.emit("Update Failed", problem)
        else:
            desired = runner.alloc.desired
            stopped = replace(desired.allocation, desired_status="stop")
            runner.alloc.set_desired(replace(desired, allocation=stopped))
        return None

    def note_servers_unreachable(self) -> None:
        if self._servers == "untried":
            self._servers = "unreachable"
            self._contact.announce()

    def shortest_fence(self) -> Duration | None:
        return min((limit for _, limit in self._unfenced()), default=None)

    def fence(self, silence: Duration) -> None:
        """Stop the allocations whose `stop_on_client_after` is no longer than this silence."""
        for alloc, limit in self._unfenced():
            if limit <= silence:
                log.warning("stopping allocation %s: stop_on_client_after has passed", alloc.id)
                alloc.record(replace(alloc.state, fenced=True))

    def _unfenced(self) -> Iterator[tuple[AllocContext, Duration]]:
        for alloc in self._unended.values():
            limit = lifecycle.fence_after(alloc.desired)
            if limit and not (alloc.state.fenced or alloc.state.has_ended):
                yield alloc, limit

    def _take(self, assignment: Assignment, job: Job) -> None:
        desired, store = DesiredAlloc.of(assignment, job), self._node.store
        if runner := self.get(desired.allocation.id):
            alloc, reported = runner.alloc, desired.allocation.report_sequence
            if reported > alloc.state.sequence:  # reports went out that a full disk never stored
                alloc.record(replace(alloc.state, sequence=reported + 1))
            alloc.set_desired(desired)
        elif not assignment.allocation.is_over:
            alloc = self._add(desired, self._first_state(desired, assignment.allocation))
            store.expect_more()  # its first launch, so that one write and one report have both
            store.save_desired(desired)
            store.save_state(alloc.id, alloc.state)
            alloc.record(alloc.state)
            for task in desired.group.tasks:
                if isinstance(driver := self._node.host.drivers.get(task.driver), ProcessDriver):
                    driver.supervisor.warm_up()

    def _first_state(self, desired: DesiredAlloc, assigned: Allocation) -> AllocState:
        host = self._node.host
        strays = [each for each in self._strays if each.name.alloc_id == assigned.id]
        has_directory = host.directories.exists(assigned.id)
        if not (strays or assigned.task_states or has_directory):
            return lifecycle.received(desired, host.clock())
        names = (each.name for each in desired.group.tasks)
        launched = [name for name in names if host.directories.has_logs(assigned.id, name)]
        traces = recovery.Traces(assigned.task_states, strays, launched, has_directory)
        state = recovery.recovered(desired, traces, host.clock(), host.rng)
        claimed = {record.launch_id for record in state.tasks.values()}
        self._strays = [each for each in self._strays if each.id not in claimed]
        return state

    def _add(self, desired: DesiredAlloc, state: AllocState) -> AllocContext:
        alloc = AllocContext(self._node, self._integrations, desired, state)
        self._allocs.by_id[alloc.id] = self._unended[alloc.id] = alloc
        runner = self._runners[alloc.id] = AllocRunner(alloc)
        self._unstarted.append(runner)
        return alloc

    async def _run(self, runner: AllocRunner) -> None:
        await runner.run(partial(self._start_gate, runner))
        del self._runners[runner.alloc.id], self._allocs.by_id[runner.alloc.id]
        self._unended.pop(runner.alloc.id, None)
        runner.alloc.close()
        self._node.store.delete(runner.alloc.id)

    async def _start_gate(self, runner: AllocRunner) -> None:
        alloc = runner.alloc
        if any(record.stage == "running" for record in alloc.state.tasks.values()):
            return  # a restored allocation that is running needs no permission
        await self._contact.until(lambda: self._may_resume(alloc.desired))
        while blocking := self._blocking_allocs(alloc):
            with alloc.waiting_for_another():
                for ctx in runner.task_contexts.values():
                    ctx.emit("Waiting", f"Waiting for allocation {short(blocking[0].id)} to stop")
                await first(*(each.until_ended() for each in blocking))

    def _may_resume(self, desired: DesiredAlloc) -> bool:
        """An allocation that a reboot stopped may have been replaced, so ask the servers first."""
        if self._servers == "unreachable":
            return lifecycle.resumes_without_servers(desired)
        return self._servers == "heard"

    def _blocking_allocs(self, alloc: AllocContext) -> list[AllocContext]:
        """The servers give an allocation's resources away before its last task has ended."""
        if not (stopping := [each for each in self._stopping() if each is not alloc]):
            return []
        own = alloc.desired.allocation
        for other in stopping:
            if lifecycle.must_follow(own, other.desired.allocation):
                return [other]
        return [] if self._has_room_for(alloc) else stopping

    def _stopping(self) -> list[AllocContext]:
        """It forgets those that have ended, of which a node may keep thousands."""
        stopping = []
        for alloc in [each for each in self._unended.values() if each.state.ending]:
            if alloc.is_live:
                stopping.append(alloc)
            else:
                del self._unended[alloc.id]
        return stopping

    def _has_room_for(self, alloc: AllocContext) -> bool:
        held = [
            each.desired.allocation.allocated_resources
            for each in self._unended.values()
            if each is alloc or ((each.may_start_tasks or each.state.launches) and each.is_live)
        ]
        node = self._node.fingerprint
        return (
            sum(each.peak_cpu for each in held) <= node.usable_cpu
            and sum(each.peak_memory_mb for each in held) <= node.usable_memory_mb
        )
