"""Launch specs, and a stand-in engine for faults that a real one cannot be made to show."""

import contextlib

from aiohttp import web

from steppe.drivers.docker.engine import EngineClient
from steppe.drivers.docker.settings import DockerSettings
from steppe.drivers.driver import LaunchSpec, TaskDirectories
from steppe.model.allocated import AllocatedCpu, AllocatedMemory, AllocatedTask

RESOURCES = AllocatedTask(cpu=AllocatedCpu(cpu_shares=500), memory=AllocatedMemory(memory_mb=64))


def launch_spec(root, config, **fields):
    task, shared = root / "a1/main", root / "a1/alloc"
    directories = TaskDirectories(
        task=task, shared=shared, local=task / "local", secrets=task / "secrets",
        logs=shared / "logs",
    )  # fmt: skip
    for directory in (directories.local, directories.secrets, directories.logs):
        directory.mkdir(parents=True, exist_ok=True)
    return LaunchSpec(
        launch_id="a1-1", alloc_id="a1", task="main", config=config, directories=directories,
        **{"env": {}, "resources": RESOURCES} | fields,
    )  # fmt: skip


@contextlib.asynccontextmanager
async def engine_that(answer, version="1.41"):
    async def route(request):
        if request.path == "/_ping":
            return web.Response(text="OK", headers={"Api-Version": version})
        return await answer(request)

    runner = web.ServerRunner(web.Server(route, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    engine = EngineClient(DockerSettings(endpoint=f"tcp://127.0.0.1:{runner.addresses[0][1]}"))
    try:
        yield engine
    finally:
        await engine.close()
        await runner.cleanup()
