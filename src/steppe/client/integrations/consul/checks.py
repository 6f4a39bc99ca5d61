"""Following the checks that Consul runs, and reporting trouble with it as task events."""

import asyncio
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook
from steppe.client.integrations.consul.access import consul_of
from steppe.client.integrations.consul.alloc_services import AllocServices
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.services.checks import CheckWatcher
from steppe.client.integrations.services.results import CheckResults, active_check
from steppe.client.policy import checks, events
from steppe.client.policy.resolved_services import ResolvedService
from steppe.consul.check_status import CheckStatusFilter
from steppe.discovery.probes import ProbeResult
from steppe.model.time import SECOND

_RECOVERED = "Consul has the task's services again"
_FINDINGS: dict[str, checks.Finding] = {
    "passing": "success",
    "warning": "warning",
    "pending": "pending",
}


class ConsulChecks(CheckWatcher):
    """Takes in a changed status at once, and an unchanged one at each interval, as if probed."""

    def covers(self, resolved: ResolvedService) -> bool:
        return resolved.catalog is not None

    async def watch(self, alloc: AllocContext, key: str) -> None:
        if not (active := active_check(alloc, key)):
            return
        consul, results = consul_of(alloc.node), alloc.attachment(CheckResults)
        check, service_id, view = active.check, active.resolved.id, CheckStatusFilter(active.check)

        def latest() -> tuple[checks.Finding, str]:
            listed = None if consul.outage else consul.sync.checks.get(key)
            output = listed.output if listed else consul.problem_with(service_id)
            return _FINDINGS.get(view.status(listed, consul.sync.listed_at), "failure"), output

        await consul.next_pass()
        while True:
            found, output = latest()
            active = active_check(alloc, key) or active  # an update may change its `check_restart`
            results.add(key, active, ProbeResult(checks.status_of(check, found), output), found)
            await first(
                consul.changes.until(lambda: latest()[0] != found),  # noqa: B023
                asyncio.sleep(check.interval / SECOND),
            )


class ConsulEvents(GroupHook):
    """Gives a task one event when its services cannot be registered, and one when that ends."""

    async def run(self, alloc: AllocContext) -> NoReturn:
        consul, services = consul_of(alloc.node), alloc.attachment(AllocServices)
        await alloc.until(lambda: services.entries)
        shown = {  # before a restart of the agent
            name: problem
            for name, record in alloc.state.tasks.items()
            if (problem := events.open_problem(record.state, "Consul")) not in ("", _RECOVERED)
        }
        while True:
            await consul.changes.until(lambda: _problems(alloc, consul) != shown)  # noqa: B023
            problems = _problems(alloc, consul)
            for name in problems | shown:
                if problems.get(name) != shown.get(name) and not alloc.state.ending:
                    message = problems.get(name, _RECOVERED)
                    alloc.record_event(name, events.with_message("Consul", message, alloc.now()))
            shown = problems


def _problems(alloc: AllocContext, consul: ConsulConnection) -> dict[str, str]:
    """By the name of the task that is to get the event."""
    found: dict[str, dict[str, None]] = {}
    entries = alloc.attachment(AllocServices).entries
    for resolved in alloc.resolved_services:
        if resolved.id in entries and (cause := consul.problem_with(resolved.id)):
            refused = f'Cannot register service "{resolved.service.name}": {cause}'
            for name in checks.serving_tasks(alloc.desired, resolved) or alloc.state.tasks:
                found.setdefault(name, {})[consul.outage or refused] = None
    return {name: "; ".join(messages) for name, messages in found.items()}
