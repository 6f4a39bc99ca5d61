"""The `exec` driver: a process with namespaces, a root and limits of its own."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from steppe.drivers.commands import run_command
from steppe.drivers.driver import Ended, Finished, LaunchSpec, Progress, Running, TaskDirectories
from steppe.drivers.isolated import cgroups
from steppe.drivers.isolated.bundle import Bundle
from steppe.drivers.isolated.runtime import NO_RUNTIME, Container, find_runtime, runtime_errors
from steppe.drivers.isolated.settings import IsolatedSettings
from steppe.drivers.process_driver import ProcessDriver
from steppe.drivers.programs import log_settings
from steppe.drivers.settings import read_settings
from steppe.model.errors import Conflict, Unavailable, os_errors
from steppe.model.node import DriverInfo
from steppe.model.stats import ResourceUsage
from steppe.model.time import Duration
from steppe.protocol.calls import Answering, Exec
from steppe.supervisor.processes import MARKER
from steppe.supervisor.requests import Program

_KILLED = 128 + signal.SIGKILL
_INSIDE = TaskDirectories(
    is_root=True,
    task=Path("/"),
    shared=Path("/alloc"),
    local=Path("/local"),
    secrets=Path("/secrets"),
    logs=Path("/alloc/logs"),
)


class Isolated(ProcessDriver):
    plugin_settings = IsolatedSettings

    def __init__(self, plugin_config: Mapping[str, Any], state_dir: Path) -> None:
        self._settings = read_settings(plugin_config, IsolatedSettings, 'plugin "exec"')
        super().__init__(plugin_config, state_dir)

    async def fingerprint(self) -> DriverInfo:
        if obstacle := _obstacle():
            return DriverInfo(health_description=obstacle)
        return DriverInfo(
            detected=True,
            healthy=True,
            health_description="Healthy",
            attributes={"driver.exec": "true"},
        )

    def seen_by_task(self, directories: TaskDirectories) -> TaskDirectories:
        return _INSIDE

    async def start(self, spec: LaunchSpec, progress: Progress) -> None:
        if await self.look_up(spec.launch_id):
            return
        if obstacle := _obstacle():
            raise Unavailable(f"exec {obstacle}")
        container = self._container(spec.launch_id)
        with os_errors("prepare the task's root"):
            self.supervisor.reserve(spec.launch_id)
            program = await asyncio.to_thread(self._prepare, spec, container)
        with runtime_errors("start the task", container.directory):
            await self.supervisor.start(spec.launch_id, program, log_settings(spec))

    async def look_up(self, launch_id: str) -> Running | Ended | None:
        state = await self.supervisor.look_up(launch_id)
        if state is None or isinstance(state, Running):
            return state
        return await self._settled(launch_id, state)

    async def wait(self, launch_id: str) -> Ended:
        return await self._settled(launch_id, await self.supervisor.wait(launch_id))

    async def stop(self, launch_id: str, signal: str, timeout: Duration) -> Ended:
        return await self._settled(launch_id, await super().stop(launch_id, signal, timeout))

    async def forget(self, launch_id: str) -> None:
        """The launch's directory goes last, since only it leads to the rest."""
        await self.supervisor.signal(launch_id, signal.SIGKILL)
        await self.supervisor.wait(launch_id)
        with os_errors("remove the task's cgroup"):
            await asyncio.to_thread(self._container(launch_id).remove)
        await super().forget(launch_id)

    async def exec(self, spec: LaunchSpec, call: Exec, channel: Answering) -> None:
        container = await self._running(spec.launch_id)
        with os_errors("run the command"):
            scratch = tempfile.TemporaryDirectory(
                dir=container.directory, ignore_cleanup_errors=True
            )
        with scratch as name, runtime_errors("run the command", Path(name)):
            with os_errors("run the command"):
                program = await asyncio.to_thread(self._command, spec, container, call, Path(name))
            await run_command(self.supervisor, spec.launch_id, program, call.tty, channel)

    async def measure(self, launch_id: str) -> ResourceUsage:
        cgroup = (await self._running(launch_id)).cgroup
        with os_errors("measure the task"):
            cpu = await self._meter.measure(launch_id, cgroup.cpu_seconds)
            return ResourceUsage(memory_stats=cgroup.memory(), cpu_stats=cpu)

    def _container(self, launch_id: str) -> Container:
        return Container(self.supervisor.directory_of(launch_id))

    async def _running(self, launch_id: str) -> Container:
        if not isinstance(await self.supervisor.look_up(launch_id), Running):
            raise Conflict("the task is not running")
        return self._container(launch_id)

    def _prepare(self, spec: LaunchSpec, container: Container) -> Program:
        container.remove()  # a keeper may have been killed before it could note the start
        config = Bundle(spec, self._settings, container.directory).prepare(container.cgroup.path)
        return container.run(config, no_pivot=self._settings.no_pivot_root)

    def _command(
        self, spec: LaunchSpec, container: Container, call: Exec, scratch: Path
    ) -> Program:
        bundle, mark = Bundle(spec, self._settings, container.directory), scratch.name
        process = bundle.process(call.command, **{MARKER: mark})
        return container.exec(process, scratch, tty=call.tty)._replace(mark=mark)

    async def _settled(self, launch_id: str, ended: Ended) -> Ended:
        """The cgroup finds the processes that a killed keeper has left, and knows of an OOM."""
        cgroup = self._container(launch_id).cgroup
        with os_errors("clear up after the task"):
            await asyncio.to_thread(cgroup.kill)
            is_killed = isinstance(ended, Finished) and ended.exit_code == _KILLED
            if is_killed and cgroup.has_run_out_of_memory():
                return replace(ended, oom_killed=True, message="OOM Killed")
        return ended


def _obstacle() -> str:
    if os.geteuid() != 0:
        return "needs an agent that runs as root"
    return cgroups.obstacle() or ("" if find_runtime() else NO_RUNTIME)
