"""Probing the checks of an allocation's services, or following them in Consul."""

import asyncio
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from steppe.client.consul.link import ConsulLink
from steppe.client.decisions import checks, endpoints
from steppe.client.decisions.offers import Offer
from steppe.client.decisions.registrations import is_script
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope, TaskStep
from steppe.consul.check_view import CheckView
from steppe.discovery.probes import Outcome, probe
from steppe.drivers.concurrency import first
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


class Checks(GroupStep):
    """Each check is probed for as long as something runs that could answer it."""

    scope = Scope.BOOT

    async def attend(self, ledger: Ledger) -> NoReturn:
        probing: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await ledger.until(lambda: set(_due(ledger)) != probing.keys())
                due = dict.fromkeys(_due(ledger))
                for key in [key for key in probing if key not in due]:
                    probing.pop(key).cancel()
                    ledger.probes.pop(key, None)
                for key in (key for key in due if key not in probing):
                    probing[key] = tasks.create_task(_attend_check(ledger, key))


class ServiceVariables(TaskStep):
    """After the steps that add to the environment."""

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if site.task.services:
            site.ledger.record_environment(site.name, spec.env)

    async def attend(self, site: Site) -> NoReturn:
        """An update may refer to more of them. Those in use keep the values of the launch."""
        assert site.describe  # `attend` is given it
        while True:
            if services := site.task.services:
                env = site.describe(self).env | site.record.service_env
                site.ledger.record_environment(site.name, env)
            await site.ledger.until(lambda: site.task.services != services)


def check_results(ledger: Ledger) -> tuple[CheckResult, ...]:
    """Until a restarted agent has probed again, it tells the status that it had stored."""
    return tuple(
        ledger.probes.get(key) or _stored_result(ledger, key, _Subject(offer, check))
        for offer in ledger.offers
        for key, check in offer.checks.items()
        if key in ledger.progress.checks
    )


class _Subject(NamedTuple):
    offer: Offer
    check: ServiceCheck


def _due(ledger: Ledger) -> list[str]:
    return [key for offer in ledger.offers for key in offer.checks if _is_due(ledger, offer, key)]


def _is_due(ledger: Ledger, offer: Offer, key: str) -> bool:
    return key in ledger.progress.checks and checks.is_served(ledger.orders, ledger.progress, offer)


def _subject(ledger: Ledger, key: str) -> _Subject | None:
    """As it stands now, if it is still to be probed."""
    offer = next((each for each in ledger.offers if key in each.checks), None)
    return _Subject(offer, offer.checks[key]) if offer and _is_due(ledger, offer, key) else None


async def _attend_check(ledger: Ledger, key: str) -> NoReturn:
    subject, consul = _subject(ledger, key), ledger.node.consul
    if consul and subject and subject.offer.in_consul:
        await _keep_following(ledger, consul, key, subject)
    await _keep_probing(ledger, key)


async def _keep_following(
    ledger: Ledger, consul: ConsulLink, key: str, subject: _Subject
) -> NoReturn:
    """A change is taken in at once, and a standing result once an interval, as if probed."""
    check, view = subject.check, CheckView(subject.check)

    def latest() -> tuple[checks.Finding, str]:
        listed = None if consul.outage else consul.sync.checks.get(key)
        output = listed.output if listed else consul.trouble(subject.offer.id)
        return _FINDINGS.get(view.status(listed, consul.sync.listed_at), "failure"), output

    await consul.next_pass()
    while True:
        found, output = latest()
        subject = _subject(ledger, key) or subject  # an update may have changed its `check_restart`
        _take(ledger, key, subject, Outcome(checks.status_of(check, found), output), found)
        await first(
            consul.changes.until(lambda: latest()[0] != found),  # noqa: B023
            asyncio.sleep(check.interval / SECOND),
        )


async def _keep_probing(ledger: Ledger, key: str) -> NoReturn:
    loop = asyncio.get_running_loop()
    pause = ledger.node.machine.rng.uniform(*_FIRST_PROBE_SECONDS)
    while True:
        await asyncio.sleep(pause)
        began = loop.time()
        if subject := _subject(ledger, key):
            if not is_script(subject.check):
                outcome = await _probe(ledger, subject)
                _take(ledger, key, subject, outcome, outcome.status)
            elif report := ledger.reports.get(key):  # `ScriptChecks` runs it
                found = _FINDINGS.get(report.status, "failure")
                outcome = Outcome(checks.status_of(subject.check, found), report.output)
                _take(ledger, key, subject, outcome, found)
            pause = max(0, began + subject.check.interval / SECOND - loop.time())


async def _probe(ledger: Ledger, subject: _Subject) -> Outcome:
    try:
        endpoint = endpoints.of_check(ledger.orders, ledger.progress, *subject, ledger.node_address)
    except Invalid as problem:
        return Outcome("failure", str(problem))
    return await probe(subject.check, *endpoint)


def _take(
    ledger: Ledger, key: str, subject: _Subject, outcome: Outcome, found: checks.Finding
) -> None:
    if not _subject(ledger, key):
        return
    now = ledger.now()
    result = _stored_result(ledger, key, subject)
    ledger.probes[key] = replace(result, timestamp=now // SECOND, **outcome._asdict())
    progress = checks.observe(ledger.progress, key, subject.check, found, now)
    if progress is not ledger.progress:
        ledger.record(progress)


def _stored_result(ledger: Ledger, key: str, subject: _Subject) -> CheckResult:
    state, offer = ledger.progress.checks[key], subject.offer
    return CheckResult(
        id=key,
        check=state.name,
        group=ledger.orders.allocation.name,
        task=offer.task.name if offer.task else "",
        service=offer.service.name,
        mode="healthiness" if state.is_required else "readiness",
        status=state.status,
        output="nomad: waiting to run" if state.status == "pending" else "",
        timestamp=(state.since or ledger.now()) // SECOND,
    )
