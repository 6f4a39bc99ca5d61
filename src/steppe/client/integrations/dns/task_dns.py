"""Making Steppe a task's name server, at an address that the task can reach."""

import asyncio
import logging
from typing import NamedTuple

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.dns.names import own_loopback
from steppe.client.policy.environment import interpolate
from steppe.discovery.listeners import DnsListeners
from steppe.discovery.resolvers import drop_later_servers, host_resolvers
from steppe.discovery.sockets import DNS_PORT, DnsAddress
from steppe.drivers.driver import LaunchSpec
from steppe.drivers.name_servers import HasNamedNetworks, HasResolverFile
from steppe.driverspec.catalog import traits_of
from steppe.model.resources import DNSConfig
from steppe.network import namespaces

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


class _Listener(NamedTuple):
    """Where a task needs port 53."""

    address: str
    in_group: bool = False  # in the group's network namespace, not the host's
    forwards: bool = True


class _NameServers(dict[str, str]):
    """The address at which Steppe serves each of an allocation's tasks, by the task's name."""

    def __init__(self, alloc: AllocContext) -> None:
        super().__init__()


class TaskDns(TaskHook):
    """Points a task at Steppe's DNS. Port 53 is opened only on addresses that a task needs."""

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if not (dns := ctx.alloc.node.find(DnsListeners)):
            return
        listener = await _listener_for(ctx, spec)
        served = ctx.alloc.attachment(_NameServers)
        if listener and await _listen(ctx, spec, dns, listener):
            served[ctx.name] = listener.address
        else:
            served.pop(ctx.name, None)

    async def run(self, ctx: TaskContext) -> None:
        """Serves a launch that an earlier agent has prepared."""
        is_on_host = _group_mode(ctx) == "host" and not traits_of(ctx.task.driver).is_isolated
        if is_on_host or not ctx.alloc.node.find(DnsListeners):
            return
        if ctx.name in (served := ctx.alloc.attachment(_NameServers)):
            return
        while _is_engine_unknown(ctx):
            await asyncio.sleep(_LOOK_SECONDS)
        assert ctx.describe
        await self.prepare(ctx, spec := ctx.describe(self))
        if (address := served.get(ctx.name)) and not _has_own_servers(ctx, spec):
            await _make_only_server(ctx, address)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not (dns := ctx.alloc.node.find(DnsListeners)):
            return spec
        if not (address := ctx.alloc.attachment(_NameServers).get(ctx.name)):
            is_on_host = _network(ctx, spec) == "host"
            return _with_variables(ctx, spec, dns.main) if dns.main and is_on_host else spec
        spec = _with_variables(ctx, spec, DnsAddress(address, DNS_PORT))
        own = spec.dns or DNSConfig()
        if own.servers or not traits_of(ctx.task.driver).is_isolated:
            return spec
        # No other server is listed: musl asks all at once, and would believe the other's NXDOMAIN.
        usual = host_resolvers()
        config = DNSConfig(
            servers=(address,),
            searches=own.searches or usual.searches,
            options=own.options or usual.options,
        )
        return replace(spec, dns=config)


async def _listen(
    ctx: TaskContext, spec: LaunchSpec, dns: DnsListeners, listener: _Listener
) -> bool:
    if listener.in_group:
        assert spec.sandbox
        try:
            with namespaces.entered(spec.sandbox.path):
                return dns.listen_for_tasks(listener.address, ctx.alloc.id) is not None
        except OSError as error:
            log.warning("allocation %s cannot resolve services: %s", ctx.alloc.id, error)
            return False
    subnet = dns.listen_for_tasks(listener.address, forwards=listener.forwards)
    if subnet and not subnet.is_loopback and (networks := ctx.alloc.node.host.networks):
        await networks.allow_dns(subnet, listener.address)
    return subnet is not None


async def _make_only_server(ctx: TaskContext, address: str) -> None:
    """A task that 0.1.0 started also lists the host's servers."""
    driver, launch_id = ctx.driver, ctx.record.launch_id
    if isinstance(driver, HasResolverFile) and (file := await driver.resolver_file(launch_id)):
        drop_later_servers(file, address)


async def _listener_for(ctx: TaskContext, spec: LaunchSpec) -> _Listener | None:
    """None if the task can use the main listener, or cannot be served."""
    node, network = ctx.alloc.node, _network(ctx, spec)
    if not node.config.dns.tasks:
        return None
    match network.partition("/"):
        case "host", _, _ if traits_of(ctx.task.driver).is_isolated and not _serves_dns(ctx):
            return _Listener(own_loopback(node.id))
        case "bridge", _, _:
            return _Listener(node.config.network.bridge_gateway)
        case "cni", _, _ if not (_serves_dns(ctx) or _has_own_servers(ctx, spec)):
            # Some networks, such as macvlan, have no route to the host.
            return _Listener(own_loopback(node.id), in_group=True)
        case "driver", _, "":
            address = node.fingerprint.attributes.get(f"driver.{ctx.task.driver}.bridge_ip")
            return _Listener(address) if address else None
        case "driver", _, name if isinstance(driver := ctx.driver, HasNamedNetworks):
            if gateway := await driver.gateway_of(name):
                return _Listener(gateway.address, forwards=not gateway.is_internal)
    return None


def _network(ctx: TaskContext, spec: LaunchSpec) -> str:
    """A group's mode, "driver" for the driver's own bridge, or "driver/NAME" for another."""
    mode = _group_mode(ctx)
    if not traits_of(ctx.task.driver).has_own_bridge:
        return mode
    match interpolate(str(ctx.task.config.get("network_mode") or ""), spec.node | spec.env):
        case "" if mode != "host":
            return mode
        case "" | "default" | "bridge":
            return "driver"
        case "host":
            return "host"
        case name:
            return f"driver/{name}"


def _group_mode(ctx: TaskContext) -> str:
    return next((each.mode for each in ctx.alloc.desired.group.networks if each.mode), "host")


def _is_engine_unknown(ctx: TaskContext) -> bool:
    """An agent may restore containers before their engine has told it the bridge's address."""
    driver = ctx.alloc.node.fingerprint.drivers.get(ctx.task.driver)
    return driver is not None and not driver.detected and traits_of(ctx.task.driver).has_own_bridge


def _has_own_servers(ctx: TaskContext, spec: LaunchSpec) -> bool:
    return bool((spec.dns and spec.dns.servers) or ctx.task.config.get("dns_servers"))


def _serves_dns(ctx: TaskContext) -> bool:
    """A task with port 53 may bind every address, which our own listener would prevent."""
    ports = ctx.alloc.desired.allocation.allocated_resources.shared.ports
    return any(DNS_PORT in (port.value, port.to) for port in ports)


def _with_variables(ctx: TaskContext, spec: LaunchSpec, place: DnsAddress) -> LaunchSpec:
    ours = {
        "STEPPE_DNS_ADDR": str(place),
        "STEPPE_DNS_IP": place.address,
        "STEPPE_DNS_PORT": str(place.port),
        "STEPPE_DNS_DOMAIN": ctx.alloc.node.config.dns.zone,
    }
    env = {name: interpolate(value, ours) for name, value in spec.env.items()}
    return replace(spec, env=ours | env)
