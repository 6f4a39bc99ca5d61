"""A task's own Consul token, for its identity `consul_default`."""

from msgspec.structs import replace

from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.credentials.delivery import write_task_file
from steppe.consul.logins import LoginSubject
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import Unavailable
from steppe.model.identity import CONSUL_TASK_IDENTITY


class ConsulToken(TaskHook):
    phase = Phase.CREDENTIALS

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        """In an outage of Consul, a task that has had a token starts with that one."""
        if not ((consul := ctx.alloc.node.find(ConsulConnection)) and _has_identity(ctx)):
            return
        try:
            await consul.logins.token_of(LoginSubject(ctx.alloc.id, task=ctx.name))
        except Unavailable:
            if not consul_token(ctx):
                raise
        if token := consul_token(ctx):
            write_task_file(ctx, "secrets/consul_token", token)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not (token := consul_token(ctx)):
            return spec
        return replace(spec, env=spec.env | {"CONSUL_TOKEN": token, "CONSUL_HTTP_TOKEN": token})


def consul_token(ctx: TaskContext) -> str:
    consul = ctx.alloc.node.find(ConsulConnection)
    return consul.logins.held(LoginSubject(ctx.alloc.id, task=ctx.name)) if consul else ""


def _has_identity(ctx: TaskContext) -> bool:
    alloc, task = ctx.alloc, ctx.task
    if any(each.name == CONSUL_TASK_IDENTITY for each in task.identities):
        return True
    has_block = task.consul or alloc.desired.group.consul
    return bool(has_block) and CONSUL_TASK_IDENTITY in alloc.node.store.node.default_identities
