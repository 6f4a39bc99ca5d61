"""One allocation's orders and progress. Every change to them passes through here."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from msgspec import to_builtins
from msgspec.structs import replace

from steppe.base.waiting import Changes
from steppe.client.integrations.consul import registrations
from steppe.client.node.node import LocalNode
from steppe.client.policy import environment, health, lifecycle, services, status
from steppe.client.policy.records import AllocState, DesiredAlloc, TaskRecord
from steppe.client.policy.resolved_services import ResolvedService, registry_of, resolved_services
from steppe.consul.entries import Entry, Report
from steppe.model.discovery import CheckResult
from steppe.model.identity import CONSUL_SERVICE_IDENTITY
from steppe.model.task import Task
from steppe.model.task_state import TaskEvent
from steppe.model.time import Duration, Instant


class AllocContext:
    def __init__(self, node: LocalNode, desired: DesiredAlloc, state: AllocState) -> None:
        self.id = desired.allocation.id
        self.node, self.desired, self.state = node, desired, state
        self.is_cleared = False  # to start tasks: nothing outside the allocation holds it back
        self.reports: dict[str, Report] = {}  # each script check's latest
        self.probes: dict[str, CheckResult] = {}  # each check's latest; only changes are stored
        self._changes = Changes()

    @cached_property
    def resolved_services(self) -> tuple[ResolvedService, ...]:
        """Not before they are needed: by then the node has all the attributes that they may use."""
        return self._resolve(self.state)

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        """What Consul is to have. It follows from stored records alone, so no restore delays it."""
        return self._entries()

    @property
    def is_live(self) -> bool:
        return not self.state.has_ended

    @property
    def follows_checks(self) -> bool:
        """Whether a verdict on its health, or a restart, hangs on a check in Consul."""
        checks = [
            each
            for resolved in self.resolved_services
            if resolved.in_consul
            for each in resolved.checks.values()
        ]
        is_undecided = self.state.health and not self.state.health.verdict
        return bool(self.entries) and any(is_undecided or each.check_restart for each in checks)

    @property
    def node_address(self) -> str:
        return self.node.fingerprint.attributes.get("unique.network.ip-address", "")

    def now(self) -> Instant:
        return self.node.host.clock()

    def obey(self, desired: DesiredAlloc) -> None:
        if desired != self.desired:
            self.desired = desired
            self.resolved_services = self._resolve(self.state)
            self.node.store.save_desired(desired)
            self.record(self.state)

    def record(self, state: AllocState) -> None:
        """Draws the consequences too, so that they are stored and reported with their cause."""
        now, longest_kill = self.now(), self.node.config.max_kill_timeout
        state = lifecycle.advance(self.desired, state, longest_kill, now)
        state = services.derive(self.desired, state, self.resolved_services, self.node_address, now)
        state = health.judge(self.desired, state, now)
        before = self.entries
        if state != self.state:
            if status.report(self.id, state) != status.report(self.id, self.state):
                state = replace(state, sequence=state.sequence + 1)
            self.state = state
            self.node.store.save_state(self.id, state)
        self.entries = self._entries()
        if self.node.consul and self.entries != before:
            self.node.consul.wake()
        self._changes.announce()

    def record_task(self, name: str, record: TaskRecord) -> None:
        self.record(self.state.with_task(name, record))

    def record_environment(self, name: str, env: dict[str, str]) -> None:
        """A task's services may refer to what only its launch knows, as from a template."""
        task, record = self.desired.task(name), self.state.tasks[name]
        known = self._foreseen_variables(task)
        used = environment.referred_to(to_builtins(task.services), env).items()
        own = {key: value for key, value in used if value != known.get(key)}
        if own != record.service_env:
            state = self.state.with_task(name, replace(record, service_env=own))
            self.resolved_services = self._resolve(state)
            self.record(state)

    def note(self, name: str, event: TaskEvent) -> None:
        self.record_task(name, self.state.tasks[name].noting(event))

    def report(self, check_id: str, report: Report) -> None:
        """A result that is no news can wait for the next pass of the sync."""
        before, self.reports[check_id] = self.reports.get(check_id), report
        self.entries = self._entries()
        if self.node.consul and not (before and before.status == report.status):
            self.node.consul.wake()

    async def await_withdrawal(self) -> Duration:
        """Wait, briefly, until Consul has let go of what is no longer offered. Gives how long."""
        consul, began = self.node.consul, self.now()
        if (
            not consul
            or self.state.fenced
            or not any(each.in_consul for each in self.resolved_services)
        ):
            return 0
        await consul.until_withdrawn(self)
        return max(0, self.now() - began)

    def clear(self) -> None:
        self.is_cleared = True
        self._changes.announce()

    async def until(self, condition: Callable[[], object]) -> None:
        await self._changes.until(condition)

    async def until_due(self, due: Callable[[], Instant | None]) -> None:
        await self._changes.until_due(due, self.node.host.clock)

    async def until_ended(self) -> None:
        await self.until(lambda: self.state.has_ended)

    def _resolve(self, state: AllocState) -> tuple[ResolvedService, ...]:
        def variables(task: Task | None) -> dict[str, str]:
            own = state.tasks[task.name].service_env if task else {}
            return self._foreseen_variables(task) | own

        attributes, consul = self.node.fingerprint.attributes, self.node.consul
        registry = partial(registry_of, attributes=attributes, may_use_consul=consul is not None)
        return resolved_services(self.desired, variables, registry)

    def _entries(self) -> Mapping[str, Entry]:
        if not (consul := self.node.consul):
            return {}
        by_servers = CONSUL_SERVICE_IDENTITY in self.node.default_identities
        for_all = by_servers or bool(consul.settings.service_identity.aud)
        return registrations.entries(
            self.desired,
            self.state,
            self.resolved_services,
            self.reports,
            all_have_identity=for_all,
        )

    def _foreseen_variables(self, task: Task | None) -> dict[str, str]:
        outer = self.node.host_env | self.node.variables()
        if not task:
            return outer | environment.group_environment(self.desired, outer)
        directories = self.node.host.directories.of_task(self.id, task.name)
        return outer | environment.task_environment(self.desired, task, directories, outer)
