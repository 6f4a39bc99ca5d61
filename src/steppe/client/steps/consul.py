"""What an allocation with services in Consul does itself: it runs scripts, and tells of trouble."""

import asyncio
import contextlib
from typing import NoReturn

from steppe.client.consul.link import ConsulLink
from steppe.client.decisions import checks, events
from steppe.client.decisions.environment import interpolate
from steppe.client.decisions.registrations import is_script
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope, TaskStep
from steppe.consul.entries import Report, Status
from steppe.model.errors import Conflict, Refusal
from steppe.model.service import ServiceCheck
from steppe.model.time import SECOND, format_duration
from steppe.protocol.calls import Answer, Exec, Exited, FromCaller, Input, Output

_OUTPUT_BYTES = 4 << 10  # as much as Consul keeps
_STATUS_OF_EXIT: dict[int, Status] = {0: "passing", 1: "warning"}


class ConsulEvents(GroupStep):
    """Each problem is told once, and so is its end."""

    scope = Scope.BOOT

    async def attend(self, ledger: Ledger) -> None:
        if not (consul := ledger.node.consul):
            return
        await ledger.until(lambda: ledger.entries)
        told: dict[str, str] = {}
        while True:
            await consul.changes.until(lambda: _troubles(ledger, consul) != told)  # noqa: B023
            troubles = _troubles(ledger, consul)
            for name in troubles | told:
                if troubles.get(name) != told.get(name) and not ledger.progress.ending:
                    message = troubles.get(name, "Consul has the task's services again")
                    ledger.note(name, events.told("Consul", message, ledger.now()))
            told = troubles


def _troubles(ledger: Ledger, consul: ConsulLink) -> dict[str, str]:
    """By the task that is to hear of it."""
    found: dict[str, dict[str, None]] = {}
    for offer in ledger.offers:
        if offer.id in ledger.entries and (cause := consul.trouble(offer.id)):
            message = consul.outage or f'Cannot register service "{offer.service.name}": {cause}'
            for name in checks.servers(ledger.orders, offer) or ledger.progress.tasks:
                found.setdefault(name, {})[message] = None
    return {name: "; ".join(messages) for name, messages in found.items()}


class ScriptChecks(TaskStep):
    """Their results reach Consul through the sync, and come back like those of any check."""

    async def attend(self, site: Site) -> NoReturn:
        running: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await site.ledger.until(lambda: _scripts(site).keys() != running.keys())
                due = _scripts(site)
                for key in running.keys() - due.keys():
                    running.pop(key).cancel()
                for key in due.keys() - running.keys():
                    running[key] = tasks.create_task(_keep_running(site, key, due[key]))


def _scripts(site: Site) -> dict[str, ServiceCheck]:
    return {
        key: check
        for offer in site.ledger.offers
        for key, check in offer.checks.items()
        if is_script(check) and check.task_name == site.name
    }


async def _keep_running(site: Site, key: str, check: ServiceCheck) -> NoReturn:
    clock = asyncio.get_running_loop().time
    try:
        while True:
            began = clock()
            with contextlib.suppress(Conflict):  # the task has just exited
                status, output = await _run(site, check)
                site.ledger.report(key, Report(status, output, site.ledger.now()))
            await asyncio.sleep(began + check.interval / SECOND - clock())
    finally:
        site.ledger.reports.pop(key, None)


async def _run(site: Site, check: ServiceCheck) -> tuple[Status, str]:
    assert site.describe  # `attend` is given it
    spec, listener = site.describe(None), _Listener()
    command = tuple(interpolate(each, spec.env) for each in (check.command, *check.args))
    call = Exec(alloc_id=site.ledger.id, task=site.name, command=command)
    try:
        async with asyncio.timeout(check.timeout / SECOND):
            await site.driver.exec(spec, call, listener)
    except TimeoutError:
        return "critical", f"The script did not finish within {format_duration(check.timeout)}"
    except Conflict:
        raise
    except Refusal as refusal:
        return "critical", str(refusal)
    output = listener.output.decode(errors="replace") or f"Exit code {listener.exit_code}"
    return _STATUS_OF_EXIT.get(listener.exit_code, "critical"), output


class _Listener:
    """A command's caller that gives it no input, and keeps the end of its output."""

    def __init__(self) -> None:
        self.exit_code, self.output = -1, b""
        self._unsent: asyncio.Queue[FromCaller] = asyncio.Queue()
        self._unsent.put_nowait(Input(data=b""))

    async def receive(self) -> FromCaller:
        return await self._unsent.get()

    async def send(self, message: Answer) -> None:
        if isinstance(message, Output):
            self.output = (self.output + message.data)[-_OUTPUT_BYTES:]
        elif isinstance(message, Exited):
            self.exit_code = message.exit_code
        await asyncio.sleep(0)  # a command that never stops printing must not hold the loop

    async def close(self) -> None:
        pass
