"""The status of an allocation's network: its addresses and DNS servers."""

import msgspec

from steppe.model.record import Record
from steppe.model.resources import DNSConfig


class NetworkStatus(Record, frozen=True, kw_only=True):
    interface_name: str = ""
    address: str = ""  # IPv4, unless the network has none
    address_ipv6: str = msgspec.field(name="AddressIPv6", default="")
    dns: DNSConfig | None = None  # as the network's plugins propose


def problem_attribute(mode: str) -> str:
    """The attribute in which a node says why a network mode does not work there."""
    return f"network.{mode.replace('/', '.')}.problem"
