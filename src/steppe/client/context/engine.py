"""Waiting for a driver's engine, such as Docker, so that its restart costs a task no attempts."""

import asyncio

from steppe.client.context.alloc import AllocContext
from steppe.client.context.task import TaskContext
from steppe.drivers.sandbox import HasEngine
from steppe.model.errors import Unavailable
from steppe.model.time import MINUTE, format_duration

_PATIENCE = 2 * MINUTE
_LOOK_SECONDS = 0.5


async def await_engine(alloc: AllocContext, driver: str, task: str = "") -> None:
    """Wait for the engine, on behalf of one task or the group, and then fingerprint it."""
    node = alloc.node
    if not isinstance(engine := node.host.drivers.get(driver), HasEngine):
        return
    deadline = alloc.now() + _PATIENCE
    if outage := await engine.outage():
        notice = f"Waiting up to {format_duration(_PATIENCE)} for the engine: {outage}"
        for name, record in alloc.state.tasks.items():
            if record.stage == "starting" and task in ("", name):
                TaskContext(alloc, name).emit("Driver", notice)
    while outage:
        if alloc.now() > deadline:
            raise Unavailable(outage)
        await asyncio.sleep(_LOOK_SECONDS)
        outage = await engine.outage()
    if (known := node.fingerprint.drivers.get(driver)) and not known.healthy:
        await node.fingerprint_drivers()
