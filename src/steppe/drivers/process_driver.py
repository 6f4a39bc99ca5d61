"""The base class of the drivers whose tasks are processes under the supervisor."""

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from steppe.drivers.cpu_meter import CpuMeter
from steppe.drivers.driver import Ended, LaunchSpec, Running, TaskDirectories
from steppe.drivers.settings import signal_number
from steppe.drivers.supervision import Supervisor
from steppe.drivers.usage import cpu_seconds_of, memory_of
from steppe.model.errors import Conflict, Invalid
from steppe.model.stats import ResourceUsage
from steppe.model.time import SECOND, Duration
from steppe.protocol.calls import Answering, Exec

_DEFAULT_KILL_SIGNAL = "SIGINT"


class ProcessDriver:
    """A `Driver` except for `fingerprint` and `start`, which a subclass adds.

    Its `start` passes a `Program` to `self.supervisor`. Logs, signals, exit codes, statistics and
    recovery after a restart of the agent then work without more code.
    """

    plugin_settings: type[msgspec.Struct] = msgspec.Struct  # none

    def __init__(self, plugin_config: Mapping[str, Any], state_dir: Path) -> None:
        self.supervisor = Supervisor(state_dir)
        self._meter = CpuMeter()

    def seen_by_task(self, directories: TaskDirectories) -> TaskDirectories:
        return directories

    async def look_up(self, launch_id: str) -> Running | Ended | None:
        return await self.supervisor.look_up(launch_id)

    async def launches(self) -> list[str]:
        return self.supervisor.launches()

    async def wait(self, launch_id: str) -> Ended:
        return await self.supervisor.wait(launch_id)

    async def signal(self, launch_id: str, name: str) -> None:
        if not await self.supervisor.signal(launch_id, signal_number(name)):
            raise Conflict("the task is not running")

    async def stop(self, launch_id: str, signal: str, timeout: Duration) -> Ended:
        number = signal_number(signal or _DEFAULT_KILL_SIGNAL)
        return await self.supervisor.stop(launch_id, number, timeout / SECOND)

    async def forget(self, launch_id: str) -> None:
        await self.supervisor.forget(launch_id)
        self._meter.forget(launch_id)

    async def exec(self, spec: LaunchSpec, call: Exec, channel: Answering) -> None:
        raise Invalid(f'the driver of task "{spec.task}" cannot run a command in it')

    async def measure(self, launch_id: str) -> ResourceUsage:
        pids = partial(self.supervisor.pids, launch_id)
        cpu = await self._meter.measure(launch_id, lambda: cpu_seconds_of(pids()))
        memory = await asyncio.to_thread(lambda: memory_of(pids()))
        return ResourceUsage(memory_stats=memory, cpu_stats=cpu)

    async def close(self) -> None:
        self.supervisor.launcher.close()
