"""Telling a task where Steppe's DNS listener is."""

import asyncio

from msgspec.structs import replace

from steppe.client.context.hooks import TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.integrations.dns.names import own_loopback
from steppe.client.policy.environment import interpolate
from steppe.discovery.listeners import DNS_PORT, DnsAddress, DnsListeners
from steppe.drivers.driver import LaunchSpec
from steppe.driverspec.catalog import traits_of
from steppe.model.resources import DNSConfig

_MOST_SERVERS = 3  # that a C library reads
_LOOK_SECONDS = 1


class TaskDns(TaskHook):
    """Points a task at Steppe's DNS. Port 53 is opened only on addresses that a task needs."""

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        _listen(ctx)

    async def run(self, ctx: TaskContext) -> None:
        while _is_bridge_unknown(ctx):
            await asyncio.sleep(_LOOK_SECONDS)
        _listen(ctx)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not (dns := ctx.alloc.node.find(DnsListeners)):
            return spec
        shares_loopback, address = _network(ctx) == "host", _address_for(ctx, dns)
        if not (address and dns.serves_tasks(address)):
            return _with_variables(spec, dns, dns.main) if dns.main and shares_loopback else spec
        spec = _with_variables(spec, dns, DnsAddress(address, DNS_PORT))
        own = spec.dns or DNSConfig()
        if own.servers or not traits_of(ctx.task.driver).is_isolated:
            return spec
        # The host's name servers come next, to answer while the agent is down.
        usual = dns.resolvers.of_host() if shares_loopback else dns.resolvers.beyond_loopback()
        config = DNSConfig(
            servers=(address, *usual.servers)[:_MOST_SERVERS],
            searches=own.searches or usual.searches,
            options=own.options or usual.options,
        )
        return replace(spec, dns=config)


class DnsIntegration(Integration):
    task_hooks = (TaskDns(),)


def _listen(ctx: TaskContext) -> None:
    if (dns := ctx.alloc.node.find(DnsListeners)) and (address := _address_for(ctx, dns)):
        dns.listen_for_tasks(address)


def _is_bridge_unknown(ctx: TaskContext) -> bool:
    """An agent may restore containers before their engine has told it the bridge's address."""
    driver = ctx.alloc.node.fingerprint.drivers.get(ctx.task.driver)
    return driver is not None and not driver.detected and _network(ctx) == "driver"


def _network(ctx: TaskContext) -> str:
    """A group's mode, or "driver" for the driver's own bridge. Others cannot be served."""
    mode = next((each.mode for each in ctx.alloc.desired.group.networks if each.mode), "host")
    if not traits_of(ctx.task.driver).has_own_bridge:
        return mode
    match ctx.task.config.get("network_mode", ""):
        case "" if mode != "host":
            return mode
        case "" | "default" | "bridge":
            return "driver"
        case "host":
            return "host"
    return "other"


def _address_for(ctx: TaskContext, dns: DnsListeners) -> str | None:
    """The host's address that the task can reach, if it needs more than the main listener."""
    if not dns.settings.tasks:
        return None
    node = ctx.alloc.node
    match _network(ctx):
        case "bridge":
            return node.config.network.bridge_gateway
        case "driver":
            return node.fingerprint.attributes.get(f"driver.{ctx.task.driver}.bridge_ip")
        case "host" if traits_of(ctx.task.driver).is_isolated and not _is_name_server(ctx):
            return own_loopback(node.id)
    return None


def _is_name_server(ctx: TaskContext) -> bool:
    """A task with port 53 may bind every address, which our own listener would prevent."""
    ports = ctx.alloc.desired.allocation.allocated_resources.shared.ports
    return any(port.value == DNS_PORT for port in ports)


def _with_variables(spec: LaunchSpec, dns: DnsListeners, place: DnsAddress) -> LaunchSpec:
    ours = {
        "STEPPE_DNS_ADDR": str(place),
        "STEPPE_DNS_IP": place.address,
        "STEPPE_DNS_PORT": str(place.port),
        "STEPPE_DNS_DOMAIN": dns.settings.zone,
    }
    env = {name: interpolate(value, ours) for name, value in spec.env.items()}
    return replace(spec, env=ours | env)
