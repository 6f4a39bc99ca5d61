"""A machine's processes and directories, which outlive its agent, behind the node's own seams."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from steppe.drivers.driver import Finished, LaunchSpec, Running, TaskDirectories, Vanished
from steppe.model.node import DriverInfo
from steppe.model.time import SECOND
from tests.simulation.virtual_time import clock


@dataclass
class Process:
    spec: LaunchSpec
    started_at: int
    result: Finished | Vanished | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, code=None):
        """With no code, it vanishes."""
        if not self.result:
            times = {"started_at": self.started_at, "finished_at": clock()}
            self.result = Vanished() if code is None else Finished(exit_code=code, **times)
            self.ended.set()


class SimulatedDriver:
    """A task's config says how long it takes to start, and whether and how it exits by itself."""

    def __init__(self, rng, on_start, on_stop):
        self._rng, self._on_start, self._on_stop = rng, on_start, on_stop
        self._launches = {}

    def running(self):
        return [each for each in self._launches.values() if not each.result]

    async def fingerprint(self):
        return DriverInfo(detected=True, healthy=True, attributes={"driver.raw_exec": "1"})

    def seen_by_task(self, directories):
        return directories

    async def start(self, spec, progress):
        slowest, lifetime, code = map(int, spec.config["args"])
        await asyncio.sleep(self._rng.uniform(0, slowest))
        if spec.launch_id in self._launches:
            return
        self._on_start(spec)
        process = self._launches[spec.launch_id] = Process(spec, clock())
        if lifetime:
            asyncio.get_running_loop().call_later(lifetime, process.end, code)

    async def look_up(self, launch_id):
        process = self._launches.get(launch_id)
        return process and (process.result or Running(started_at=process.started_at))

    async def launches(self):
        return list(self._launches)

    async def wait(self, launch_id):
        if not (process := self._launches.get(launch_id)):
            return Vanished()
        await process.ended.wait()
        return process.result

    async def stop(self, launch_id, signal, timeout):
        if (process := self._launches.get(launch_id)) and not process.result:
            self._on_stop(process.spec)
            delay = self._rng.choice([0.01, 0.5, timeout / SECOND])
            asyncio.get_running_loop().call_later(min(delay, timeout / SECOND), process.end, 143)
        return await self.wait(launch_id)

    async def forget(self, launch_id):
        if (process := self._launches.pop(launch_id, None)) and not process.result:
            self._on_stop(process.spec)
            process.end(137)

    async def close(self):
        pass


class SimulatedDirectories:
    def __init__(self):
        self._present = {}

    def of_task(self, alloc_id, task):
        root = Path("/alloc", alloc_id)
        return TaskDirectories(task=root, shared=root, local=root, secrets=root, logs=root)

    def exists(self, alloc_id):
        return alloc_id in self._present

    def allocations(self):
        return list(self._present)

    def create(self, alloc_id):
        self._present[alloc_id] = None

    def create_task(self, alloc_id, task, secrets_mb=0):
        self.create(alloc_id)
        return self.of_task(alloc_id, task)

    def drop_secrets(self, alloc_id, tasks=()):
        pass

    async def remove(self, alloc_id):
        self._present.pop(alloc_id, None)
