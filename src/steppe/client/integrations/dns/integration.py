"""Telling a task where Steppe's DNS listener is."""

import asyncio

from msgspec.structs import replace

from steppe.client.context.hooks import TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.integrations.dns.names import own_loopback
from steppe.client.policy.environment import interpolate
from steppe.discovery.listeners import DNS_PORT, Listeners, Place
from steppe.drivers.driver import LaunchSpec
from steppe.model.resources import DNSConfig

_WITH_OWN_FILES = "docker", "exec"  # the drivers whose tasks have a resolv.conf of their own
_MOST_SERVERS = 3  # that a C library reads
_LOOK_SECONDS = 1


class Resolver(TaskHook):
    """Port 53 is opened only where a task needs it, and again for one that is taken back."""

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        _listen(ctx)

    async def run(self, ctx: TaskContext) -> None:
        while _is_bridge_unknown(ctx):
            await asyncio.sleep(_LOOK_SECONDS)
        _listen(ctx)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not (dns := ctx.alloc.node.find(Listeners)):
            return spec
        shares_loopback, address = _network(ctx) == "host", _address_for(ctx, dns)
        if not (address and dns.serves_tasks(address)):
            return _told(spec, dns, dns.main) if dns.main and shares_loopback else spec
        spec = _told(spec, dns, Place(address, DNS_PORT))
        own = spec.dns or DNSConfig()
        if own.servers or ctx.task.driver not in _WITH_OWN_FILES:
            return spec
        # The usual ones come next, to answer while the agent is down.
        usual = dns.resolvers.of_host() if shares_loopback else dns.resolvers.beyond_loopback()
        config = DNSConfig(
            servers=(address, *usual.servers)[:_MOST_SERVERS],
            searches=own.searches or usual.searches,
            options=own.options or usual.options,
        )
        return replace(spec, dns=config)


class DnsIntegration(Integration):
    task_hooks = (Resolver(),)


def _listen(ctx: TaskContext) -> None:
    if (dns := ctx.alloc.node.find(Listeners)) and (address := _address_for(ctx, dns)):
        dns.listen_for_tasks(address)


def _is_bridge_unknown(ctx: TaskContext) -> bool:
    """An agent may take containers back before Docker has ever answered it."""
    docker = ctx.alloc.node.fingerprint.drivers.get("docker")
    return docker is not None and not docker.detected and _network(ctx) == "docker"


def _network(ctx: TaskContext) -> str:
    """A group's mode, or "docker" for the engine's default network. Others cannot be served."""
    mode = next((each.mode for each in ctx.alloc.desired.group.networks if each.mode), "host")
    if ctx.task.driver != "docker":
        return mode
    match ctx.task.config.get("network_mode", ""):
        case "" if mode != "host":
            return mode
        case "" | "default" | "bridge":
            return "docker"
        case "host":
            return "host"
    return "other"


def _address_for(ctx: TaskContext, dns: Listeners) -> str | None:
    """The host's address that the task can reach, if it needs more than the main listener."""
    if not dns.settings.tasks:
        return None
    node = ctx.alloc.node
    match _network(ctx):
        case "bridge":
            return node.config.network.bridge_gateway
        case "docker":
            return node.fingerprint.attributes.get("driver.docker.bridge_ip")
        case "host" if ctx.task.driver in _WITH_OWN_FILES and not _is_name_server(ctx):
            return own_loopback(node.id)
    return None


def _is_name_server(ctx: TaskContext) -> bool:
    """It may listen on every address, which it could not do beside ours."""
    ports = ctx.alloc.desired.allocation.allocated_resources.shared.ports
    return any(port.value == DNS_PORT for port in ports)


def _told(spec: LaunchSpec, dns: Listeners, place: Place) -> LaunchSpec:
    ours = {
        "STEPPE_DNS_ADDR": str(place),
        "STEPPE_DNS_IP": place.address,
        "STEPPE_DNS_PORT": str(place.port),
        "STEPPE_DNS_DOMAIN": dns.settings.zone,
    }
    env = {name: interpolate(value, ours) for name, value in spec.env.items()}
    return replace(spec, env=ours | env)
