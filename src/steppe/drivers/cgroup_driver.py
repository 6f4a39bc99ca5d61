"""The base class of the drivers whose tasks can have a control group each."""

import asyncio
import signal
from collections.abc import Collection

from msgspec.structs import replace

from steppe.drivers.cgroups import Cgroup
from steppe.drivers.driver import Ended, Finished, Running
from steppe.drivers.process_driver import ProcessDriver
from steppe.model.errors import Conflict, os_errors
from steppe.model.time import Duration

_KILLED = 128 + signal.SIGKILL


class CgroupDriver(ProcessDriver):
    """Empties a task's cgroup when the task ends, and reports an out-of-memory kill."""

    def cgroup_of(self, launch_id: str) -> Cgroup | None:
        raise NotImplementedError

    def remove_cgroup(self, launch_id: str) -> None:
        """Blocks, and is safe to repeat."""
        if cgroup := self.cgroup_of(launch_id):
            cgroup.remove()

    async def look_up(self, launch_id: str) -> Running | Ended | None:
        state = await self.supervisor.look_up(launch_id)
        if state is None or isinstance(state, Running):
            return state
        return await self._clean_up(launch_id, state)

    async def wait(self, launch_id: str) -> Ended:
        return await self._clean_up(launch_id, await self.supervisor.wait(launch_id))

    async def stop(self, launch_id: str, signal: str, timeout: Duration) -> Ended:
        return await self._clean_up(launch_id, await super().stop(launch_id, signal, timeout))

    async def forget(self, launch_id: str) -> None:
        """Deletes the launch's directory last, since the cgroup can be found only through it."""
        if self.cgroup_of(launch_id):
            await self.supervisor.kill(launch_id)
            with os_errors("remove the task's cgroup"):
                await asyncio.to_thread(self.remove_cgroup, launch_id)
        await super().forget(launch_id)

    async def set_cores(self, launch_id: str, cores: Collection[int]) -> None:
        await self.require_running(launch_id)
        if cgroup := self.cgroup_of(launch_id):
            with os_errors("set the task's cores"):
                await asyncio.to_thread(cgroup.set_cores, cores)

    async def require_running(self, launch_id: str) -> None:
        if not isinstance(await self.supervisor.look_up(launch_id), Running):
            raise Conflict("the task is not running")

    async def _clean_up(self, launch_id: str, ended: Ended) -> Ended:
        """Kills what a dead shim left in the task's cgroup, and adds an OOM kill to the result."""
        if cgroup := self.cgroup_of(launch_id):
            with os_errors("clear up after the task"):
                await asyncio.to_thread(cgroup.kill)
                is_killed = isinstance(ended, Finished) and ended.exit_code == _KILLED
                if is_killed and cgroup.has_run_out_of_memory():
                    return replace(ended, oom_killed=True, message="OOM Killed")
        return ended
