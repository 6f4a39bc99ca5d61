"""Telling a task where Steppe's DNS listener is."""

import asyncio

from msgspec.structs import replace

from steppe.client.decisions.environment import interpolate
from steppe.client.steps.site import Site
from steppe.client.steps.step import Scope, TaskStep
from steppe.client.uplink.names import own_loopback
from steppe.discovery.listeners import DNS_PORT, Listeners, Place
from steppe.drivers.driver import LaunchSpec
from steppe.model.resources import DNSConfig

_WITH_OWN_FILES = "docker", "exec"  # the drivers whose tasks have a resolv.conf of their own
_MOST_SERVERS = 3  # that a C library reads
_LOOK_SECONDS = 1


class Resolver(TaskStep):
    """Port 53 is opened only where a task needs it, and again for one that is taken back."""

    scope = Scope.LAUNCH

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        _listen(site)

    async def attend(self, site: Site) -> None:
        while _is_bridge_unknown(site):
            await asyncio.sleep(_LOOK_SECONDS)
        _listen(site)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not (dns := site.ledger.node.dns):
            return spec
        shares_loopback, address = _network(site) == "host", _address_for(site, dns)
        if not (address and dns.serves_tasks(address)):
            return _told(spec, dns, dns.main) if dns.main and shares_loopback else spec
        spec = _told(spec, dns, Place(address, DNS_PORT))
        own = spec.dns or DNSConfig()
        if own.servers or site.task.driver not in _WITH_OWN_FILES:
            return spec
        # The usual ones come next, to answer while the agent is down.
        usual = dns.resolvers.of_host() if shares_loopback else dns.resolvers.beyond_loopback()
        config = DNSConfig(
            servers=(address, *usual.servers)[:_MOST_SERVERS],
            searches=own.searches or usual.searches,
            options=own.options or usual.options,
        )
        return replace(spec, dns=config)


def _listen(site: Site) -> None:
    if (dns := site.ledger.node.dns) and (address := _address_for(site, dns)):
        dns.listen_for_tasks(address)


def _is_bridge_unknown(site: Site) -> bool:
    """An agent may take containers back before Docker has ever answered it."""
    docker = site.ledger.node.fingerprint.drivers.get("docker")
    return docker is not None and not docker.detected and _network(site) == "docker"


def _network(site: Site) -> str:
    """A group's mode, or "docker" for the engine's default network. Others cannot be served."""
    mode = next((each.mode for each in site.ledger.orders.group.networks if each.mode), "host")
    if site.task.driver != "docker":
        return mode
    match site.task.config.get("network_mode", ""):
        case "" if mode != "host":
            return mode
        case "" | "default" | "bridge":
            return "docker"
        case "host":
            return "host"
    return "other"


def _address_for(site: Site, dns: Listeners) -> str | None:
    """The host's address that the task can reach, if it needs more than the main listener."""
    if not dns.settings.tasks:
        return None
    node = site.ledger.node
    match _network(site):
        case "bridge":
            return node.config.network.bridge_gateway
        case "docker":
            return node.fingerprint.attributes.get("driver.docker.bridge_ip")
        case "host" if site.task.driver in _WITH_OWN_FILES and not _is_name_server(site):
            return own_loopback(node.id)
    return None


def _is_name_server(site: Site) -> bool:
    """It may listen on every address, which it could not do beside ours."""
    ports = site.ledger.orders.allocation.allocated_resources.shared.ports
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
