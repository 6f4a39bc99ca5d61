"""The agent's side of the supervisor: starts, finds and stops processes under shims."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from steppe.drivers import descriptors
from steppe.drivers.driver import Ended, Finished, Running, Vanished
from steppe.drivers.launcher import Launcher
from steppe.model.errors import Conflict, SteppeError, Unavailable, os_errors
from steppe.supervisor import exits, processes
from steppe.supervisor.launch import (
    LIFELINE,
    LOG_SETTINGS,
    STOPPED,
    STREAMS,
    UNKNOWN_STATUS,
    ExitRecord,
    LaunchDirectory,
    StartRecord,
)
from steppe.supervisor.requests import LogSettings, Program, ShimRequest

log = logging.getLogger(__name__)

_STARTING_SECONDS = 0.005


class Supervisor:
    """Manages one driver's supervised processes, by launch ID.

    It keeps no state in memory: every answer comes from a launch's directory and from /proc.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self.launcher = Launcher(self._directory)

    def launches(self) -> list[str]:
        return sorted(path.name for path in self._directory.glob("*/"))

    def directory_of(self, launch_id: str) -> Path:
        """The launch's directory. A driver may keep files there, which `forget` deletes."""
        return self._directory / launch_id

    def reserve(self, launch_id: str) -> None:
        """Makes the launch's directory. Raises OSError."""
        self._make_directory()
        self.directory_of(launch_id).mkdir(exist_ok=True)

    def warm_up(self) -> None:
        """Has the launcher start while a first task is prepared. That task reports any error."""
        if not self.launcher.has_started:
            with contextlib.suppress(OSError):
                self._make_directory()
                self.launcher.warm_up()

    def _make_directory(self) -> None:
        if not self._directory.is_dir():
            self._directory.mkdir(0o700, parents=True, exist_ok=True)

    async def start(self, launch_id: str, program: Program, logs: LogSettings | None) -> None:
        if await self.look_up(launch_id):
            return
        launch = self._launch(launch_id)
        with os_errors("start the task"):
            self.reserve(launch_id)
            Path(launch.path(LOG_SETTINGS)).write_bytes(msgspec.json.encode(logs))
            with contextlib.suppress(FileExistsError):
                os.mkfifo(launch.path(LIFELINE), 0o600)
            env = program.env | {processes.MARKER: launch.directory}
            marked = program._replace(env=env, mark=launch.directory)
            try:
                await self._send_to_shim(launch, marked, logs)
            except Unavailable:
                if not await self.look_up(launch_id):  # the task may have started all the same
                    raise

    async def look_up(self, launch_id: str) -> Running | Ended | None:
        """The launch's state. A running task whose shim was killed is given a new one."""
        launch = self._launch(launch_id)
        with os_errors("look up the task"):
            while launch.has_shim() or _runtime_runs(launch):
                if start := launch.read_start():
                    return Running(started_at=start.at)
                await asyncio.sleep(_STARTING_SECONDS)
            if not (start := launch.read_start()):
                return None
            if result := launch.read_result():
                return _finished(launch, start, result)
            if start.is_running():
                await self._adopt(launch)
                return Running(started_at=start.at)
            if start.is_of_this_boot():
                return _finished(launch, start, await self._recover_result(launch))
            return _finished(launch, start, saved) if (saved := launch.read_exit()) else Vanished()

    async def wait(self, launch_id: str) -> Ended:
        launch = self._launch(launch_id)
        with os_errors("wait for the task"), _holding_task(launch) as pidfd:
            while isinstance(state := await self.look_up(launch_id), Running):
                self.launcher.warm_up()  # a recovered task may soon need a restart or a new shim
                await _until_no_shim(launch)
            if isinstance(state, Finished) and state.exit_unknown and pidfd is not None:
                await asyncio.to_thread(_correct_result, launch, pidfd)
                state = await self.look_up(launch_id) or state
        return state if isinstance(state, Ended) else Vanished()

    async def signal(self, launch_id: str, number: int) -> bool:
        """Signals the task's first process. False if that is not running."""
        if not isinstance(await self.look_up(launch_id), Running):
            return False
        with os_errors("signal the task"):
            start = self._launch(launch_id).read_start()
            return start is not None and start.task.send_signal(number)

    async def stop(self, launch_id: str, number: int, seconds: float) -> Ended:
        await self._interrupt(launch_id, number)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.wait(launch_id)
        await self._interrupt(launch_id, signal.SIGKILL)
        return await self.wait(launch_id)

    async def kill(self, launch_id: str) -> None:
        """Returns once nothing of the task is left."""
        if isinstance(await self.look_up(launch_id), Running):
            await self.signal(launch_id, signal.SIGKILL)
            await self.wait(launch_id)

    async def forget(self, launch_id: str) -> None:
        await self.kill(launch_id)
        with os_errors("forget the task"), contextlib.suppress(FileNotFoundError):
            # Freeing the blocks of a file that has been synced may wait for the disk.
            await asyncio.to_thread(shutil.rmtree, self._launch(launch_id).directory)

    def pids(self, launch_id: str) -> list[int]:
        """The PIDs of all the task's processes. It is slow, so call it in a thread."""
        launch = self._launch(launch_id)
        with os_errors("find the task's processes"):
            start = launch.read_start()
            if not start or not start.is_running():
                raise Conflict("the task is not running")
            if start.shim.is_alive():
                found = processes.family(start.task, start.shim, launch.directory)
            else:
                found = [start.task, *processes.marked(launch.directory)]
        return sorted({process.pid for process in found})

    def _launch(self, launch_id: str) -> LaunchDirectory:
        return LaunchDirectory(f"{self._directory}/{launch_id}")

    async def _interrupt(self, launch_id: str, number: int) -> None:
        """Signals the task to end. One that is deaf to the signal may still finish its work."""
        launch = self._launch(launch_id)
        with contextlib.suppress(OSError):
            if (start := launch.read_start()) and start.is_running() and start.task.heeds(number):
                Path(launch.path(STOPPED)).touch()
        await self.signal(launch_id, number)

    async def _recover_result(self, launch: LaunchDirectory) -> ExitRecord:
        """Has a new shim finish the launch of a task that ended without one."""
        try:
            await self._adopt(launch)
            await _until_no_shim(launch)
        except (OSError, SteppeError) as error:
            log.warning("cannot copy the last output of %s: %s", launch.directory, error)
            await asyncio.to_thread(processes.kill_all, lambda: processes.marked(launch.directory))
        found = launch.read_result() or launch.read_exit()
        return found or ExitRecord(time.time_ns(), UNKNOWN_STATUS)

    async def _adopt(self, launch: LaunchDirectory) -> None:
        log.warning("the keeper of %s was killed; a new one takes over", launch.directory)
        logs = launch.read_logs()
        try:
            await self._send_to_shim(launch, None, logs)
        except Unavailable:  # the request may have gone to the old shim as it died
            if not launch.has_shim():
                await self._send_to_shim(launch, None, logs)

    async def _send_to_shim(
        self, launch: LaunchDirectory, program: Program | None, logs: LogSettings | None
    ) -> None:
        # Open the FIFO before passing it over the socket: a descriptor in flight counts as open.
        # So no agent, not even the next one, can find the launch without a shim and start a second.
        with descriptors.closing(launch.hold_lifeline()) as lifeline:
            await self.launcher.run_task(ShimRequest(launch.directory, program, logs), lifeline)


def exit_of(status: int) -> tuple[int, int]:
    """A wait status as an exit code, the way a shell gives it, and a signal."""
    code = os.waitstatus_to_exitcode(status)
    return (code, 0) if code >= 0 else (128 - code, -code)


def _finished(launch: LaunchDirectory, start: StartRecord, result: ExitRecord) -> Finished:
    known = result.status != UNKNOWN_STATUS
    code, number = exit_of(result.status) if known else (255, 0)
    return Finished(
        started_at=start.at,
        finished_at=result.at,
        exit_code=code,
        signal=number,
        before_reboot=not start.is_of_this_boot(),
        interrupted=result.interrupted or os.access(launch.path(STOPPED), os.F_OK),
        exit_unknown=not known,
        message="" if known else "the exit code was lost when the task's keeper was killed",
    )


def _runtime_runs(launch: LaunchDirectory) -> bool:
    """Whether a container is still being started. That goes on when its shim is killed."""
    return (runtime := launch.read_runtime()) is not None and runtime.is_running()


async def _until_no_shim(launch: LaunchDirectory) -> None:
    with contextlib.suppress(FileNotFoundError), descriptors.closing(launch.watch_lifeline()) as fd:
        await descriptors.read(fd)


@contextlib.contextmanager
def _holding_task(launch: LaunchDirectory) -> Iterator[int | None]:
    """Makes the kernel keep a task's unread output and exit status, in case it ends with no shim.

    Yields a pidfd of the task, if it can have one.
    """
    with contextlib.ExitStack() as stack:
        pidfd = None
        for stream in STREAMS:
            with contextlib.suppress(OSError):
                stack.callback(os.close, os.open(launch.path(stream), os.O_RDONLY | os.O_NONBLOCK))
        if (start := launch.read_start()) and start.is_of_this_boot():
            pidfd = stack.enter_context(exits.pidfd_of(start.task))
        yield pidfd


def _correct_result(launch: LaunchDirectory, pidfd: int) -> None:
    if (status := exits.reaped_status(pidfd)) is not None and (result := launch.read_result()):
        launch.record_result(result._replace(status=status))
