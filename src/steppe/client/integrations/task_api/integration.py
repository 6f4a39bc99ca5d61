"""Opening a task's API socket, and telling the task where it is."""

import os

from msgspec.structs import replace

from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.integrations.task_api.sockets import SOCKET_NAME, TaskSockets
from steppe.drivers.driver import LaunchSpec

_LONGEST_SOCKET_PATH = 107


class TaskApiSocket(TaskHook):
    """Does nothing unless the agent has provided `TaskSockets`."""

    phase = Phase.CREDENTIALS

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        await self.run(ctx)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not ctx.alloc.node.find(TaskSockets):
            return spec
        seen = ctx.driver.seen_by_task(spec.directories)
        path = f"{seen.secrets}/{SOCKET_NAME}"
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            path = "/proc/self/cwd" + path.removeprefix(str(seen.task))
        return replace(spec, env=spec.env | {"NOMAD_UNIX_ADDR": f"unix://{path}"})

    async def run(self, ctx: TaskContext) -> None:
        if sockets := ctx.alloc.node.find(TaskSockets):
            await sockets.open(ctx.alloc.id, ctx.name)

    async def teardown(self, ctx: TaskContext) -> None:
        if sockets := ctx.alloc.node.find(TaskSockets):
            sockets.close(ctx.alloc.id, ctx.name)


class TaskApiIntegration(Integration):
    task_hooks = (TaskApiSocket(),)

    async def close(self) -> None:
        if sockets := self.node.find(TaskSockets):
            sockets.close_all()
