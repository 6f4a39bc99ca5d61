"""Probing the checks of an allocation's services, or following them in Consul."""

import asyncio
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Scope, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.consul.registrations import is_script
from steppe.client.policy import checks, endpoints
from steppe.client.policy.resolved_services import ResolvedService
from steppe.consul.check_view import CheckView
from steppe.discovery.probes import Outcome, probe
from steppe.drivers.driver import LaunchSpec
from steppe.model.discovery import CheckResult
from steppe.model.errors import Invalid
from steppe.model.service import ServiceCheck
from steppe.model.time import SECOND

_FIRST_PROBE_SECONDS = 0.5, 1.0  # time for a task to listen; spreads the probes of many, too
_FINDINGS: dict[str, checks.Finding] = {
    "passing": "success",
    "warning": "warning",
    "pending": "pending",
}


class Checks(GroupHook):
    """Each check is probed for as long as something runs that could answer it."""

    scope = Scope.BOOT

    async def run(self, alloc: AllocContext) -> NoReturn:
        probing: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await alloc.until(lambda: set(_due(alloc)) != probing.keys())
                due = dict.fromkeys(_due(alloc))
                for key in [key for key in probing if key not in due]:
                    probing.pop(key).cancel()
                    alloc.probes.pop(key, None)
                for key in (key for key in due if key not in probing):
                    probing[key] = tasks.create_task(_attend_check(alloc, key))


class ServiceVariables(TaskHook):
    """After the steps that add to the environment."""

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if ctx.task.services:
            ctx.alloc.record_environment(ctx.name, spec.env)

    async def run(self, ctx: TaskContext) -> NoReturn:
        """An update may refer to more of them. Those in use keep the values of the launch."""
        assert ctx.describe  # `run` is given it
        while True:
            if services := ctx.task.services:
                env = ctx.describe(self).env | ctx.record.service_env
                ctx.alloc.record_environment(ctx.name, env)
            await ctx.alloc.until(lambda: ctx.task.services != services)


def check_results(alloc: AllocContext) -> tuple[CheckResult, ...]:
    """Until a restarted agent has probed again, it tells the status that it had stored."""
    return tuple(
        alloc.probes.get(key) or _stored_result(alloc, key, _Subject(resolved, check))
        for resolved in alloc.resolved_services
        for key, check in resolved.checks.items()
        if key in alloc.state.checks
    )


class _Subject(NamedTuple):
    resolved: ResolvedService
    check: ServiceCheck


def _due(alloc: AllocContext) -> list[str]:
    return [
        key
        for resolved in alloc.resolved_services
        for key in resolved.checks
        if _is_due(alloc, resolved, key)
    ]


def _is_due(alloc: AllocContext, resolved: ResolvedService, key: str) -> bool:
    return key in alloc.state.checks and checks.is_served(alloc.desired, alloc.state, resolved)


def _subject(alloc: AllocContext, key: str) -> _Subject | None:
    """As it stands now, if it is still to be probed."""
    resolved = next((each for each in alloc.resolved_services if key in each.checks), None)
    return (
        _Subject(resolved, resolved.checks[key])
        if resolved and _is_due(alloc, resolved, key)
        else None
    )


async def _attend_check(alloc: AllocContext, key: str) -> NoReturn:
    subject, consul = _subject(alloc, key), alloc.node.consul
    if consul and subject and subject.resolved.in_consul:
        await _keep_following(alloc, consul, key, subject)
    await _keep_probing(alloc, key)


async def _keep_following(
    alloc: AllocContext, consul: ConsulConnection, key: str, subject: _Subject
) -> NoReturn:
    """A change is taken in at once, and a standing result once an interval, as if probed."""
    check, view = subject.check, CheckView(subject.check)

    def latest() -> tuple[checks.Finding, str]:
        listed = None if consul.outage else consul.sync.checks.get(key)
        output = listed.output if listed else consul.trouble(subject.resolved.id)
        return _FINDINGS.get(view.status(listed, consul.sync.listed_at), "failure"), output

    await consul.next_pass()
    while True:
        found, output = latest()
        subject = _subject(alloc, key) or subject  # an update may have changed its `check_restart`
        _take(alloc, key, subject, Outcome(checks.status_of(check, found), output), found)
        await first(
            consul.changes.until(lambda: latest()[0] != found),  # noqa: B023
            asyncio.sleep(check.interval / SECOND),
        )


async def _keep_probing(alloc: AllocContext, key: str) -> NoReturn:
    loop = asyncio.get_running_loop()
    pause = alloc.node.host.rng.uniform(*_FIRST_PROBE_SECONDS)
    while True:
        await asyncio.sleep(pause)
        began = loop.time()
        if subject := _subject(alloc, key):
            if not is_script(subject.check):
                outcome = await _probe(alloc, subject)
                _take(alloc, key, subject, outcome, outcome.status)
            elif report := alloc.reports.get(key):  # `ScriptChecks` runs it
                found = _FINDINGS.get(report.status, "failure")
                outcome = Outcome(checks.status_of(subject.check, found), report.output)
                _take(alloc, key, subject, outcome, found)
            pause = max(0, began + subject.check.interval / SECOND - loop.time())


async def _probe(alloc: AllocContext, subject: _Subject) -> Outcome:
    try:
        endpoint = endpoints.of_check(alloc.desired, alloc.state, *subject, alloc.node_address)
    except Invalid as problem:
        return Outcome("failure", str(problem))
    return await probe(subject.check, *endpoint)


def _take(
    alloc: AllocContext, key: str, subject: _Subject, outcome: Outcome, found: checks.Finding
) -> None:
    if not _subject(alloc, key):
        return
    now = alloc.now()
    result = _stored_result(alloc, key, subject)
    alloc.probes[key] = replace(result, timestamp=now // SECOND, **outcome._asdict())
    state = checks.observe(alloc.state, key, subject.check, found, now)
    if state is not alloc.state:
        alloc.record(state)


def _stored_result(alloc: AllocContext, key: str, subject: _Subject) -> CheckResult:
    check_state, resolved = alloc.state.checks[key], subject.resolved
    return CheckResult(
        id=key,
        check=check_state.name,
        group=alloc.desired.allocation.name,
        task=resolved.task.name if resolved.task else "",
        service=resolved.service.name,
        mode="healthiness" if check_state.is_required else "readiness",
        status=check_state.status,
        output="nomad: waiting to run" if check_state.status == "pending" else "",
        timestamp=(check_state.since or alloc.now()) // SECOND,
    )
