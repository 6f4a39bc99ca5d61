"""One allocation on this node, as runners and hooks see it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import to_builtins
from msgspec.structs import replace

from steppe.base.waiting import Changes
from steppe.client.context.outputs import with_outputs
from steppe.client.node.node import LocalNode
from steppe.client.policy import (
    environment,
    health,
    lifecycle,
    restarts,
    services,
    status,
    time_limit,
)
from steppe.client.policy.records import AllocState, DesiredAlloc, TaskRecord
from steppe.client.policy.resolved_services import ResolvedService, resolve_services
from steppe.model.errors import NotFound
from steppe.model.task import Task
from steppe.model.task_state import TaskEvent
from steppe.model.time import Instant
from steppe.protocol.session import AllocReport

if TYPE_CHECKING:
    from steppe.client.context.integration import Integration

T = TypeVar("T")


class AllocContext:
    """Holds what the servers want of an allocation (`desired`) and how far it has got (`state`).

    Every change to either passes through here, which stores it and wakes whoever waits for it.
    """

    def __init__(
        self,
        node: LocalNode,
        integrations: Sequence["Integration"],
        desired: DesiredAlloc,
        state: AllocState,
    ) -> None:
        self.id = desired.allocation.id
        self.node, self.integrations, self.desired, self.state = node, integrations, desired, state
        self.may_start_tasks = False  # nothing outside the allocation holds it back any more
        self._is_waiting = False
        self._attachments: dict[object, Any] = {}
        self._changes = Changes()

    @cached_property
    def resolved_services(self) -> tuple[ResolvedService, ...]:
        """Computed on first use, when the node has all the attributes that they may refer to."""
        return self._resolve(self.state)

    @cached_property
    def _report(self) -> AllocReport:
        """Of the present state."""
        return status.report(self.id, self.state)

    @property
    def is_live(self) -> bool:
        return not self.state.has_ended

    @property
    def job_family(self) -> tuple[str, str]:
        """Who takes turns with others at what the node shares: a job with all of its children."""
        job = self.desired.job
        return job.namespace, job.parent_id or job.id

    @property
    def node_address(self) -> str:
        return self.node.fingerprint.attributes.get("unique.network.ip-address", "")

    def now(self) -> Instant:
        return self.node.host.clock()

    def attachment(self, kind: Callable[["AllocContext"], T]) -> T:
        """An integration's own in-memory object for this allocation, made on first use."""
        if kind not in self._attachments:
            self._attachments[kind] = kind(self)
        found: T = self._attachments[kind]
        return found

    def driver_for(self, task: Task) -> str:
        """The driver of the task's present launch, or else of its next."""
        record = self.state.tasks[task.name]
        if record.launch_id and record.driver:
            return record.driver
        choices = (each.choose_driver(self, task) for each in self.integrations)
        return next(filter(None, choices), task.driver)

    def set_desired(self, desired: DesiredAlloc) -> None:
        if desired != self.desired:
            self.desired = desired
            self.resolved_services = self._resolve(self.state)
            self.node.store.save_desired(desired)
            self.record(self.state)

    def record(self, state: AllocState) -> None:
        """Store a new state with all that follows from it, so that they are reported together."""
        now, longest_kill = self.now(), self.node.config.max_kill_timeout
        state = with_outputs(self.node, self.desired, state)  # bad ones fail their task
        state = time_limit.note_start(self.desired, state, now)
        state = lifecycle.advance(self.desired, state, longest_kill, now)
        state = with_outputs(self.node, self.desired, state)  # of tasks that will now never start
        state = restarts.take_granted_turn(self.desired, state, now)
        state = services.derive(self.desired, state, self.resolved_services, self.node_address, now)
        state = health.judge(self.desired, state, now, is_waiting=self._is_waiting)
        state = health.assess(self.desired, state, now)
        if state != self.state:
            if (report := status.report(self.id, state)) != self._report:
                state = replace(state, sequence=state.sequence + 1)
                self._report = replace(report, sequence=state.sequence)
            self.state = state
            self.node.store.save_state(self.id, state)
        self.notify()

    def record_task(self, name: str, record: TaskRecord) -> None:
        self.record(self.state.with_task(name, record))

    def record_event(self, name: str, event: TaskEvent) -> None:
        self.record_task(name, self.state.tasks[name].with_events(event))

    def record_environment(self, name: str, env: dict[str, str]) -> None:
        """Keep the variables that a task's services use and only its launch knows."""
        task, record = self.desired.task(name), self.state.tasks[name]
        known = self._variables_before_launch(task)
        used = environment.referred_to(to_builtins(task.services), env).items()
        own = {key: value for key, value in used if value != known.get(key)}
        if own != record.service_env:
            state = self.state.with_task(name, replace(record, service_env=own))
            self.resolved_services = self._resolve(state)
            self.record(state)

    @contextmanager
    def waiting_for_another(self) -> Iterator[None]:
        """Time spent waiting for another allocation does not count against `healthy_deadline`."""
        self._is_waiting = True
        self.record(self.state)
        try:
            yield
        finally:
            self._is_waiting = False
        self.record(self.state)

    def allow_start(self) -> None:
        self.may_start_tasks = True
        self._changes.announce()

    def notify(self) -> None:
        """Tell the integrations and all waiters that something has changed."""
        for integration in self.integrations:
            integration.alloc_changed(self)
        self._changes.announce()

    def close(self) -> None:
        """Drop the attachments. They refer back to this object, which would keep it in memory."""
        self._attachments.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        await self._changes.until(condition)

    async def until_due(self, due: Callable[[], Instant | None]) -> None:
        await self._changes.until_due(due, self.node.host.clock)

    async def until_ended(self) -> None:
        await self.until(lambda: self.state.has_ended)

    def _resolve(self, state: AllocState) -> tuple[ResolvedService, ...]:
        def variables(task: Task | None) -> dict[str, str]:
            own = state.tasks[task.name].service_env if task else {}
            return self._variables_before_launch(task) | own

        catalog = next((each.catalog for each in self.integrations if each.catalog), None)
        return resolve_services(self.desired, variables, self.node.fingerprint.attributes, catalog)

    def _variables_before_launch(self, task: Task | None) -> dict[str, str]:
        outer = self.node.host_env(task) | self.node.variables()
        if not task:
            return outer | environment.group_environment(self.desired, outer)
        directories = self.node.host.directories.of_task(self.id, task.name)
        return outer | environment.task_environment(self.desired, task, directories, outer)


class Allocs:
    """Every allocation of which the node has a record. Only the runner adds and removes them."""

    def __init__(self, node: LocalNode) -> None:
        self._node = node
        self.by_id: dict[str, AllocContext] = {}

    def __iter__(self) -> Iterator[AllocContext]:
        return iter(self.by_id.values())

    def find(self, alloc_id: str) -> AllocContext:
        if alloc := self.by_id.get(alloc_id):
            return alloc
        raise NotFound(
            f'Unknown allocation "{alloc_id}" on node {self._node.config.name}: '
            "it has not arrived yet, or has been garbage collected"
        )
