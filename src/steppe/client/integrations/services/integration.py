"""What services and their checks add to a node."""

from typing import NoReturn

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks, Phase, TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.integrations.services.checks import ProbeChecks
from steppe.client.integrations.services.results import CheckResults
from steppe.client.integrations.services.script_checks import ScriptChecks
from steppe.client.node.node import LocalNode
from steppe.drivers.driver import LaunchSpec
from steppe.protocol.calls import Answering, ChecksRead, ReadChecks


class ServiceVariables(TaskHook):
    """Stores the launch's variables that the task's services refer to, as in a tag."""

    phase = Phase.SERVICES

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if ctx.task.services:
            ctx.alloc.record_environment(ctx.name, spec.env)

    async def run(self, ctx: TaskContext) -> NoReturn:
        """An update may refer to more variables. Those in use keep their values from the launch."""
        assert ctx.describe  # a hook's `run` is given it
        while True:
            if services := ctx.task.services:
                env = ctx.describe(self).env | ctx.record.service_env
                ctx.alloc.record_environment(ctx.name, env)
            await ctx.alloc.until(lambda: ctx.task.services != services)


class ServicesIntegration(Integration):
    group_hooks = (ProbeChecks(),)
    task_hooks = ServiceVariables(), ScriptChecks()

    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self.calls = {ReadChecks: self._read_checks}

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return super().hooks_for(alloc) if alloc.desired.group.all_services else Hooks()

    async def _read_checks(self, call: ReadChecks, channel: Answering) -> None:
        results = self.allocs.find(call.alloc_id).attachment(CheckResults)
        failures = tuple(results.last_failures.values())
        await channel.send(ChecksRead(results=results.all(), last_failures=failures))
