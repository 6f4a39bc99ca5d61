"""Sitting out a restart of a driver's engine, which would soon use up a task's attempts."""

import asyncio

from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import Scope, TaskStep
from steppe.drivers.driver import LaunchSpec
from steppe.drivers.sandbox import HasEngine
from steppe.model.errors import Unavailable
from steppe.model.time import MINUTE, format_duration

_PATIENCE = 2 * MINUTE
_LOOK_SECONDS = 0.5


class EngineIsUp(TaskStep):
    scope = Scope.LAUNCH

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        await await_engine(site.ledger, site.task.driver, site.name)


async def await_engine(ledger: Ledger, driver: str, task: str = "") -> None:
    """For one task, or the group. Afterwards the node's attributes describe the engine."""
    node = ledger.node
    if not isinstance(engine := node.machine.drivers.get(driver), HasEngine):
        return
    deadline = ledger.now() + _PATIENCE
    if outage := await engine.outage():
        notice = f"Waiting up to {format_duration(_PATIENCE)} for the engine: {outage}"
        for name, record in ledger.progress.tasks.items():
            if record.stage == "starting" and task in ("", name):
                Site(ledger, name).tell("Driver", notice)
    while outage:
        if ledger.now() > deadline:
            raise Unavailable(outage)
        await asyncio.sleep(_LOOK_SECONDS)
        outage = await engine.outage()
    if (known := node.fingerprint.drivers.get(driver)) and not known.healthy:
        await node.examine_drivers()
