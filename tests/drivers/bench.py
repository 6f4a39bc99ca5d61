"""A real raw_exec driver on directories of the test's own."""

import asyncio
import functools
import inspect
import os
from pathlib import Path

import psutil
import pytest
import uvloop

from steppe.drivers.driver import LaunchSpec, TaskDirectories
from steppe.drivers.raw_exec import RawExecDriver
from steppe.model.allocated import AllocatedCpu, AllocatedMemory, AllocatedTask
from steppe.supervisor.launch import LaunchDirectory

IDLE = "while :; do sleep 0.05; done"
RESOURCES = AllocatedTask(cpu=AllocatedCpu(cpu_shares=100), memory=AllocatedMemory(memory_mb=64))

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def in_event_loop(test, make_bench=None):
    """Run an async test. A first parameter named `bench` gets a Bench, which is cleared up."""
    parameters = dict(inspect.signature(test).parameters)
    wants_bench = parameters.pop("bench", None)

    async def run(tmp_path_factory, **arguments):
        async with asyncio.timeout(60):
            if not wants_bench:
                return await test(**arguments)
            bench = (make_bench or Bench)(tmp_path_factory.mktemp("bench"))
            try:
                await test(bench, **arguments)
            finally:
                for launch_id in await bench.driver.launches():
                    await bench.driver.forget(launch_id)
                await bench.driver.close()
            assert bench.supervisor_log() == ""
            return None

    @functools.wraps(test)
    def wrapper(**arguments):
        uvloop.run(run(**arguments))

    factory = inspect.Parameter("tmp_path_factory", inspect.Parameter.KEYWORD_ONLY)
    wrapper.__signature__ = inspect.Signature([*parameters.values(), factory])
    return wrapper


async def until(condition):
    while not (found := condition()):
        await asyncio.sleep(0.01)
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Bench:
    def __init__(self, root):
        self.root = root
        self.state = root / ("longer-than-the-path-of-a-socket-" * 4)
        task, shared = root / "a1/main", root / "a1/alloc"
        self.directories = TaskDirectories(
            task=task, shared=shared, local=task / "local", secrets=task / "secrets",
            logs=shared / "logs",
        )  # fmt: skip
        for directory in (self.directories.local, self.directories.logs):
            directory.mkdir(parents=True)
        self.driver = self.new_driver()

    def new_driver(self):
        return RawExecDriver({"enabled": True}, self.state)

    def spec(self, script="", launch_id="l1", **fields):
        defaults = {
            "config": {"command": "/bin/sh", "args": ["-c", script]},
            "env": {},
            "resources": RESOURCES,
            "host_env": {"PATH": os.defpath},
        }
        return LaunchSpec(
            launch_id=launch_id, alloc_id="a1", task="main", directories=self.directories,
            **defaults | fields,
        )  # fmt: skip

    async def start(self, script="", launch_id="l1", **fields):
        await self.driver.start(spec := self.spec(script, launch_id, **fields), print)
        return spec

    async def run(self, script="", launch_id="l1", **fields):
        await self.start(script, launch_id, **fields)
        return await self.driver.wait(launch_id)

    async def restart_agent(self):
        await self.driver.close()
        self.driver = self.new_driver()

    def log(self, stream="stdout"):
        return (self.directories.logs / f"main.{stream}.0").read_text()

    async def words(self, count):
        """Wait until the task has printed this many."""
        await until(lambda: len(self.log().split()) >= count)
        return self.log().split()

    def touch(self, name):
        (self.directories.task / name).touch()

    def launch(self, launch_id="l1"):
        return LaunchDirectory(str(self.state / launch_id))

    def supervisor_log(self):
        path = Path(self.state / "supervisor.log")
        return path.read_text() if path.exists() else ""
