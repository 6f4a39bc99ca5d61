"""Reads the local Consul agent's version and settings, and derives node attributes from them."""

from typing import Any

from msgspec import field

from steppe.consul.api import ConsulApi
from steppe.model.consul import CONSUL_VERSION
from steppe.model.record import Record


class _Config(Record, frozen=True, kw_only=True):
    version: str
    datacenter: str = ""
    node_name: str = ""
    revision: str = ""
    server: bool = False
    segment_name: str = ""
    partition: str = ""


class _Proxies(Record, frozen=True, kw_only=True):
    supported_proxies: dict[str, tuple[str, ...]] | None = None


class ConsulAgentInfo(Record, frozen=True, kw_only=True):
    config: _Config
    debug_config: dict[str, Any] = {}  # its form changes between versions
    xds: _Proxies | None = field(name="xDS", default=None)

    @property
    def envoys(self) -> tuple[str, ...]:
        """The Envoy versions that it supports, newest first. An old Consul lists none."""
        return ((self.xds and self.xds.supported_proxies) or {}).get("envoy", ())

    @property
    def has_acls(self) -> bool:
        return bool(self.debug_config.get("ACLsEnabled"))

    def attributes(self, *, uses_tls: bool) -> dict[str, str]:
        config, debug = self.config, self.debug_config
        is_enterprise = "+ent" in config.version
        grpc = debug.get("GRPCTLSPort" if uses_tls and "GRPCTLSPort" in debug else "GRPCPort", -1)
        found = {
            CONSUL_VERSION: config.version,
            "consul.revision": config.revision,
            "consul.sku": "ent" if is_enterprise else "oss",
            "consul.datacenter": config.datacenter,
            "consul.segment": config.segment_name,
            "consul.partition": config.partition or ("default" if is_enterprise else ""),
            "consul.server": config.server,
            "consul.connect": bool(debug.get("ConnectEnabled")),
            "consul.grpc": grpc,
            "consul.dns.port": debug.get("DNSPort", ""),
            "consul.ft.namespaces": is_enterprise,
            "unique.consul.name": config.node_name,
        }
        return {name: _text(value) for name, value in found.items() if value != ""}


async def read_agent_info(api: ConsulApi) -> ConsulAgentInfo:
    return await api.get("agent/self", ConsulAgentInfo)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
