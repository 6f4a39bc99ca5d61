"""Runs a network's chain of CNI plugins on a namespace, so that a crash can always be undone."""

import contextlib
import socket
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from steppe.model.errors import Unavailable
from steppe.model.network import NetworkStatus
from steppe.model.resources import DNSConfig
from steppe.network import cni, iptables, namespaces
from steppe.network.programs import NetworkLock
from steppe.network.records import CniAttachment

# Their ADD adds only what is missing, so it is safe to repeat on a network in use.
_ONLY_WRITE_RULES = ("firewall", "portmap")


def attach(
    lock: NetworkLock,
    request: cni.CniRequest,
    namespace: Path,
    save: Callable[[CniAttachment], object],
) -> CniAttachment:
    """Run ADD on each plugin. Each result is saved first, since the next plugin's DEL needs it."""
    attachment = CniAttachment(request=request)
    for plugin in request.config.plugins:
        save(attachment)
        result = cni.call(lock, "ADD", request, plugin, namespace, attachment.result)
        attachment = replace(attachment, added=attachment.added + 1, result=result)
    return replace(attachment, status=_status(namespace, attachment.result))


def rules_of(lock: NetworkLock, attachment: CniAttachment) -> tuple[iptables.IptablesRule, ...]:
    return iptables.rules_of(lock, attachment.request.container_id, ipv6=_has_ipv6(attachment))


def restore_rules(lock: NetworkLock, attachment: CniAttachment, namespace: Path) -> None:
    """Put back what a firewall's reload has flushed. Interfaces and addresses stay as they are."""
    request = attachment.request
    for plugin in request.config.plugins:
        if plugin["type"] in _ONLY_WRITE_RULES:
            cni.call(lock, "ADD", request, plugin, namespace, attachment.result)
    iptables.add_rules(lock, iptables.Ruleset(lock).missing(attachment.rules))


def is_intact(attachment: CniAttachment, namespace: Path) -> bool:
    """Whether the address and interfaces are still in place.

    CNI's CHECK is not used: as of release 1.1, portmap's fails on a working network without IPv6.
    """
    if not (status := attachment.status):
        return False
    inside = namespaces.addresses(namespace).get(status.interface_name, ())
    interfaces = attachment.result.get("interfaces") or ()
    outside = {each["name"] for each in interfaces if not each.get("sandbox")}
    has_address = not status.address or status.address in inside
    return has_address and outside <= {name for _, name in socket.if_nameindex()}


def detach(lock: NetworkLock, attachment: CniAttachment, namespace: Path | None) -> None:
    request, added = attachment.request, attachment.added
    plugins = request.config.plugins
    try:
        for plugin in plugins[added : added + 1]:
            # Its ADD failed, and its DEL may always fail too.
            with contextlib.suppress(Unavailable):
                cni.call(lock, "DEL", request, plugin, namespace, attachment.result)
        for plugin in reversed(plugins[:added]):
            cni.call(lock, "DEL", request, plugin, namespace, attachment.result)
    finally:
        iptables.delete_rules(lock, request.container_id, ipv6=_has_ipv6(attachment))


def _has_ipv6(attachment: CniAttachment) -> bool:
    return any(":" in each["address"] for each in attachment.result.get("ips") or ())


def _status(namespace: Path, result: dict[str, Any]) -> NetworkStatus:
    """Read the addresses from the namespace, since the result's format varies by CNI version."""
    usable = {
        name: [each for each in map(ip_address, held) if not each.is_link_local]
        for name, held in namespaces.addresses(namespace).items()
    }
    name = next((each for each in (cni.INTERFACE, *usable) if usable.get(each)), cni.INTERFACE)
    first = {each.version: str(each) for each in reversed(usable.get(name, []))}
    return NetworkStatus(
        interface_name=name,
        address=first.get(4) or first.get(6, ""),
        address_ipv6=first.get(6, ""),
        dns=_dns(result.get("dns") or {}),
    )


def _dns(proposed: dict[str, Any]) -> DNSConfig | None:
    dns = DNSConfig(
        servers=tuple(proposed.get("nameservers") or ()),
        searches=tuple(proposed.get("search") or ()),
        options=tuple(proposed.get("options") or ()),
    )
    return dns if dns != DNSConfig() else None
