"""A task's own Consul token, for its identity `consul_default`."""

from msgspec.structs import replace

from steppe.client.credentials.errand import hand_over
from steppe.client.steps.site import Site
from steppe.client.steps.step import TaskStep
from steppe.consul.logins import Workload
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import Unavailable
from steppe.model.identity import CONSUL_TASK_IDENTITY


class ConsulToken(TaskStep):
    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        """In an outage of Consul, a task that has had a token starts with that one."""
        if not ((consul := site.ledger.node.consul) and _has_identity(site)):
            return
        try:
            await consul.logins.token_of(Workload(site.ledger.id, task=site.name))
        except Unavailable:
            if not consul_token(site):
                raise
        if token := consul_token(site):
            hand_over(site, "secrets/consul_token", token)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not (token := consul_token(site)):
            return spec
        return replace(spec, env=spec.env | {"CONSUL_TOKEN": token, "CONSUL_HTTP_TOKEN": token})


def consul_token(site: Site) -> str:
    consul = site.ledger.node.consul
    return consul.logins.held(Workload(site.ledger.id, task=site.name)) if consul else ""


def _has_identity(site: Site) -> bool:
    ledger, task = site.ledger, site.task
    if any(each.name == CONSUL_TASK_IDENTITY for each in task.identities):
        return True
    has_block = task.consul or ledger.orders.group.consul
    return bool(has_block) and CONSUL_TASK_IDENTITY in ledger.node.default_identities
