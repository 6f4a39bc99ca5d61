"""One allocation's orders and progress. Every change to them passes through here."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from msgspec import to_builtins
from msgspec.structs import replace

from steppe.client.decisions import environment, health, lifecycle, registrations, services, status
from steppe.client.decisions.offers import Offer, offers, registry_of
from steppe.client.decisions.records import Orders, Progress, TaskRecord
from steppe.client.node import Node
from steppe.client.waiting import Changes
from steppe.consul.entries import Entry, Report
from steppe.model.discovery import CheckResult
from steppe.model.identity import CONSUL_SERVICE_IDENTITY
from steppe.model.task import Task
from steppe.model.task_state import TaskEvent
from steppe.model.time import Duration, Instant


class Ledger:
    def __init__(self, node: Node, orders: Orders, progress: Progress) -> None:
        self.id = orders.allocation.id
        self.node, self.orders, self.progress = node, orders, progress
        self.is_cleared = False  # to start tasks: nothing outside the allocation holds it back
        self.reports: dict[str, Report] = {}  # each script check's latest
        self.probes: dict[str, CheckResult] = {}  # each check's latest; only changes are stored
        self._changes = Changes()

    @cached_property
    def offers(self) -> tuple[Offer, ...]:
        """Not before they are needed: by then the node has all the attributes that they may use."""
        return self._offers(self.progress)

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        """What Consul is to have. It follows from stored records alone, so no restore delays it."""
        return self._entries()

    @property
    def is_live(self) -> bool:
        return not self.progress.has_ended

    @property
    def follows_checks(self) -> bool:
        """Whether a verdict on its health, or a restart, hangs on a check in Consul."""
        checks = [
            each for offer in self.offers if offer.in_consul for each in offer.checks.values()
        ]
        is_undecided = self.progress.health and not self.progress.health.verdict
        return bool(self.entries) and any(is_undecided or each.check_restart for each in checks)

    @property
    def node_address(self) -> str:
        return self.node.fingerprint.attributes.get("unique.network.ip-address", "")

    def now(self) -> Instant:
        return self.node.machine.clock()

    def obey(self, orders: Orders) -> None:
        if orders != self.orders:
            self.orders = orders
            self.offers = self._offers(self.progress)
            self.node.store.save_orders(orders)
            self.record(self.progress)

    def record(self, progress: Progress) -> None:
        """Draws the consequences too, so that they are stored and reported with their cause."""
        now, longest_kill = self.now(), self.node.config.max_kill_timeout
        progress = lifecycle.advance(self.orders, progress, longest_kill, now)
        progress = services.derive(self.orders, progress, self.offers, self.node_address, now)
        progress = health.judge(self.orders, progress, now)
        before = self.entries
        if progress != self.progress:
            if status.report(self.id, progress) != status.report(self.id, self.progress):
                progress = replace(progress, sequence=progress.sequence + 1)
            self.progress = progress
            self.node.store.save_progress(self.id, progress)
        self.entries = self._entries()
        if self.node.consul and self.entries != before:
            self.node.consul.wake()
        self._changes.announce()

    def record_task(self, name: str, record: TaskRecord) -> None:
        self.record(self.progress.with_task(name, record))

    def record_environment(self, name: str, env: dict[str, str]) -> None:
        """A task's services may refer to what only its launch knows, as from a template."""
        task, record = self.orders.task(name), self.progress.tasks[name]
        known = self._foreseen_variables(task)
        used = environment.referred_to(to_builtins(task.services), env).items()
        own = {key: value for key, value in used if value != known.get(key)}
        if own != record.service_env:
            progress = self.progress.with_task(name, replace(record, service_env=own))
            self.offers = self._offers(progress)
            self.record(progress)

    def note(self, name: str, event: TaskEvent) -> None:
        self.record_task(name, self.progress.tasks[name].noting(event))

    def report(self, check_id: str, report: Report) -> None:
        """A result that is no news can wait for the next pass of the sync."""
        before, self.reports[check_id] = self.reports.get(check_id), report
        self.entries = self._entries()
        if self.node.consul and not (before and before.status == report.status):
            self.node.consul.wake()

    async def await_withdrawal(self) -> Duration:
        """Wait, briefly, until Consul has let go of what is no longer offered. Gives how long."""
        consul, began = self.node.consul, self.now()
        if not consul or self.progress.fenced or not any(each.in_consul for each in self.offers):
            return 0
        await consul.until_withdrawn(self)
        return max(0, self.now() - began)

    def clear(self) -> None:
        self.is_cleared = True
        self._changes.announce()

    async def until(self, condition: Callable[[], object]) -> None:
        await self._changes.until(condition)

    async def until_due(self, due: Callable[[], Instant | None]) -> None:
        await self._changes.until_due(due, self.node.machine.clock)

    async def until_ended(self) -> None:
        await self.until(lambda: self.progress.has_ended)

    def _offers(self, progress: Progress) -> tuple[Offer, ...]:
        def variables(task: Task | None) -> dict[str, str]:
            own = progress.tasks[task.name].service_env if task else {}
            return self._foreseen_variables(task) | own

        attributes, consul = self.node.fingerprint.attributes, self.node.consul
        registry = partial(registry_of, attributes=attributes, may_use_consul=consul is not None)
        return offers(self.orders, variables, registry)

    def _entries(self) -> Mapping[str, Entry]:
        if not (consul := self.node.consul):
            return {}
        by_servers = CONSUL_SERVICE_IDENTITY in self.node.default_identities
        for_all = by_servers or bool(consul.settings.service_identity.aud)
        return registrations.entries(
            self.orders, self.progress, self.offers, self.reports, all_have_identity=for_all
        )

    def _foreseen_variables(self, task: Task | None) -> dict[str, str]:
        outer = self.node.host_env | self.node.variables()
        if not task:
            return outer | environment.group_environment(self.orders, outer)
        directories = self.node.machine.directories.of_task(self.id, task.name)
        return outer | environment.task_environment(self.orders, task, directories, outer)
