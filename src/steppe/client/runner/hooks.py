"""The core's own hooks, which prepare every task, and the order of all hooks."""

import asyncio
from operator import attrgetter

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.context.engine import await_engine
from steppe.client.context.hooks import GroupHook, Hooks, Phase, Scope, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.policy import environment, lifecycle
from steppe.client.runner.script_lint import ScriptLint
from steppe.drivers.driver import LaunchSpec
from steppe.drivers.users import account_of
from steppe.driverspec.catalog import traits_of


class AllocationDirectory(GroupHook):
    scope = Scope.ALLOCATION

    async def prepare(self, alloc: AllocContext) -> None:
        directories = alloc.node.host.directories
        if not directories.exists(alloc.id):
            start_over_if_emptied(alloc)
            await alloc.node.store.durable()  # afterwards, nothing would show that it was gone
        directories.create(alloc.id)

    async def teardown(self, alloc: AllocContext) -> None:
        await alloc.node.host.directories.remove(alloc.id)


def start_over_if_emptied(alloc: AllocContext) -> None:
    """If the allocation's directory is gone, restart all tasks: prestart tasks must run again."""
    state = alloc.state
    if state.ending or not state.directory_used:
        return
    if not alloc.node.host.directories.exists(alloc.id):
        reason = "The allocation's directory is gone"
        restarted = lifecycle.restart_all(alloc.desired, state, reason, alloc.now())
        alloc.record(replace(restarted, directory_used=False))


class EngineIsUp(TaskHook):
    phase = Phase.DIRECTORY

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        await await_engine(ctx.alloc, ctx.task.driver, ctx.name)


class TaskDirectory(TaskHook):
    """Only `secrets` needs a teardown: the rest goes with the allocation's directory."""

    scope = Scope.BOOT
    phase = Phase.DIRECTORY

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        directories = ctx.alloc.node.host.directories
        directories.create_task(spec.alloc_id, ctx.name, ctx.task.resources.secrets_mb)

    async def teardown(self, ctx: TaskContext) -> None:
        alloc, tasks = ctx.alloc, list(ctx.alloc.state.tasks)
        if ctx.name == tasks[0]:  # for the whole group. An unmount waits for all other cores
            await asyncio.to_thread(alloc.node.host.directories.drop_secrets, alloc.id, tasks)


class Environment(TaskHook):
    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        seen = ctx.driver.seen_by_task(spec.directories)
        desired, loopback = ctx.alloc.desired, ctx.alloc.state.loopback
        env = environment.task_environment(desired, ctx.task, seen, spec.variables, loopback)
        return replace(spec, env=spec.env | env)


class PayloadFile(TaskHook):
    scope = Scope.ALLOCATION
    phase = Phase.FILES

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        wanted, payload = ctx.task.dispatch_payload, ctx.alloc.desired.job.payload
        if not wanted or not payload:
            return
        if ctx.record.state.started_at and (spec.directories.local / wanted.file).exists():
            return  # the task may have changed it
        path = f"{ctx.name}/local/{wanted.file}"
        ctx.alloc.node.host.directories.write(spec.alloc_id, path, payload, task=ctx.name)


class DriverConfig(TaskHook):
    """Interpolates the driver's config, which may refer to all that the other hooks have added."""

    phase = Phase.CONFIG

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        variables = spec.variables
        return replace(
            spec,
            config=environment.interpolate_config(spec.config, variables),
            user=environment.interpolate(spec.user, variables),
        )


class UserAccess(TaskHook):
    """Opens the allocation's directory to the user of a task that sees the host's own paths."""

    phase = Phase.CONFIG

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if traits_of(ctx.task.driver).is_isolated:
            return
        if credentials := account_of(spec.user).credentials:
            uid, gid, _ = credentials
            ctx.alloc.node.host.directories.admit(spec.alloc_id, uid, gid)


_OWN = Hooks(
    group=[AllocationDirectory()],
    task=[
        *(EngineIsUp(), TaskDirectory(), Environment(), PayloadFile()),
        *(DriverConfig(), UserAccess(), ScriptLint()),
    ],
)


def hooks_of(alloc: AllocContext) -> Hooks:
    """The core's hooks and the integrations', in the order in which they prepare."""
    every = [_OWN, *(each.hooks_for(alloc) for each in alloc.integrations)]
    task = sorted((hook for each in every for hook in each.task), key=attrgetter("phase"))
    return Hooks([hook for each in every for hook in each.group], task)
