"""The `raw_exec` driver: a plain process on the host, with no isolation and no limits."""

import asyncio
import fnmatch
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec

from steppe.drivers.commands import run_command
from steppe.drivers.cpu_meter import CpuMeter
from steppe.drivers.driver import Ended, LaunchSpec, Progress, Running, TaskDirectories
from steppe.drivers.programs import USUAL_KILL_SIGNAL, log_settings, make_executable
from steppe.drivers.settings import as_text, read_settings, signal_number
from steppe.drivers.supervision import Supervisor
from steppe.drivers.usage import cpu_seconds_of, memory_of
from steppe.drivers.users import account_of
from steppe.model.errors import Conflict, Invalid
from steppe.model.node import DriverInfo
from steppe.model.stats import ResourceUsage
from steppe.model.time import SECOND, Duration
from steppe.protocol.calls import Answering, Exec
from steppe.supervisor.requests import Program

_DISABLED = 'disabled: set plugin "raw_exec" { config { enabled = true } } to use it'


class RawExecSettings(msgspec.Struct, frozen=True):
    enabled: bool = False


class _TaskConfig(msgspec.Struct, frozen=True):
    command: Annotated[str, msgspec.Meta(min_length=1)]
    args: tuple[str | int | float | bool, ...] = ()
    work_dir: str = ""
    oom_score_adj: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0
    denied_envvars: tuple[str, ...] = ()


class RawExec:
    def __init__(self, plugin_config: Mapping[str, Any], state_dir: Path) -> None:
        self._enabled = read_settings(plugin_config, RawExecSettings, 'plugin "raw_exec"').enabled
        self._supervisor = Supervisor(state_dir)
        self._meter = CpuMeter()

    async def fingerprint(self) -> DriverInfo:
        if not self._enabled:
            return DriverInfo(health_description=_DISABLED)
        return DriverInfo(
            detected=True,
            healthy=True,
            health_description="Healthy",
            attributes={"driver.raw_exec": "true"},
        )

    def seen_by_task(self, directories: TaskDirectories) -> TaskDirectories:
        return directories

    async def start(self, spec: LaunchSpec, progress: Progress) -> None:
        if await self.look_up(spec.launch_id):
            return
        if not self._enabled:
            raise Invalid(f"raw_exec is {_DISABLED}")
        if spec.mounts:
            raise Invalid(
                f'task "{spec.task}": raw_exec cannot honour volume_mount. '
                "Use the exec or docker driver, or the volume's path on the host."
            )
        config = _config_of(spec)
        program = _program(spec, config, [config.command, *map(as_text, config.args)])
        make_executable(program.path, spec.directories.shared.parent)
        await self._supervisor.start(spec.launch_id, program, log_settings(spec))

    async def look_up(self, launch_id: str) -> Running | Ended | None:
        return await self._supervisor.look_up(launch_id)

    async def launches(self) -> list[str]:
        return self._supervisor.launches()

    async def wait(self, launch_id: str) -> Ended:
        return await self._supervisor.wait(launch_id)

    async def signal(self, launch_id: str, name: str) -> None:
        if not await self._supervisor.signal(launch_id, signal_number(name)):
            raise Conflict("the task is not running")

    async def stop(self, launch_id: str, signal: str, timeout: Duration) -> Ended:
        number = signal_number(signal or USUAL_KILL_SIGNAL)
        return await self._supervisor.stop(launch_id, number, timeout / SECOND)

    async def forget(self, launch_id: str) -> None:
        await self._supervisor.forget(launch_id)
        self._meter.forget(launch_id)

    async def exec(self, spec: LaunchSpec, call: Exec, channel: Answering) -> None:
        if not isinstance(await self.look_up(spec.launch_id), Running):
            raise Conflict("the task is not running")
        program = _program(spec, _config_of(spec), call.command)
        await run_command(self._supervisor, spec.launch_id, program, call.tty, channel)

    async def measure(self, launch_id: str) -> ResourceUsage:
        pids = partial(self._supervisor.pids, launch_id)
        cpu = await self._meter.measure(launch_id, lambda: cpu_seconds_of(pids()))
        memory = await asyncio.to_thread(lambda: memory_of(pids()))
        return ResourceUsage(memory_stats=memory, cpu_stats=cpu)

    async def close(self) -> None:
        self._supervisor.launcher.close()


def _config_of(spec: LaunchSpec) -> _TaskConfig:
    place = f'task "{spec.task}", raw_exec config'
    config = read_settings(spec.config, _TaskConfig, place)
    if config.work_dir and not config.work_dir.startswith("/"):
        raise Invalid(f'{place}: work_dir "{config.work_dir}" must be an absolute path')
    return config


def _program(spec: LaunchSpec, config: _TaskConfig, argv: Sequence[str]) -> Program:
    account = account_of(spec.user)
    env = {
        name: value
        for name, value in (spec.host_env | account.env | spec.env).items()
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in config.denied_envvars)
    }
    directory = config.work_dir or str(spec.directories.task)
    return Program(
        path=_find(argv[0], spec.directories, Path(directory), env.get("PATH", os.defpath)),
        argv=list(argv),
        env=env | {"PWD": directory},
        directory=directory,
        user=account.credentials,
        oom_score_adj=config.oom_score_adj,
        network=str(spec.sandbox.path) if spec.sandbox else "",
    )


def _find(command: str, directories: TaskDirectories, work_dir: Path, search_path: str) -> str:
    """The task's own files come first, so that it can run what it has downloaded."""
    places = [directories.local, directories.task, *([work_dir] if "/" in command else [])]
    for place in places:
        if os.path.isfile(place / command):  # noqa: PTH113 - Path's raises for an overlong name
            return str(place / command)
    if found := shutil.which(command, path=search_path):
        return found
    raise Invalid(f'command "{command}" was not found in the task\'s directory or on its PATH')
