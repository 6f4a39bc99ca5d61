"""Gateways into, out of and between service meshes."""

from typing import Any

from msgspec import field

from steppe.model.record import Record
from steppe.model.time import SECOND, Duration


class GatewayBindAddress(Record, frozen=True, kw_only=True):
    address: str = ""
    port: int = 0


class GatewayProxy(Record, frozen=True, kw_only=True):
    connect_timeout: Duration = 5 * SECOND
    envoy_gateway_bind_tagged_addresses: bool = False
    envoy_gateway_bind_addresses: dict[str, GatewayBindAddress] = {}
    envoy_gateway_no_default_bind: bool = False
    envoy_dns_discovery_type: str = ""
    config: dict[str, Any] = {}


class GatewaySDS(Record, frozen=True, kw_only=True):
    cluster_name: str = ""
    cert_resource: str = ""


class GatewayTLS(Record, frozen=True, kw_only=True):
    enabled: bool = False
    tls_min_version: str = ""
    tls_max_version: str = ""
    cipher_suites: tuple[str, ...] = ()
    sds: GatewaySDS | None = field(default=None, name="SDS")


class HeaderModifiers(Record, frozen=True, kw_only=True):
    add: dict[str, str] = {}
    set: dict[str, str] = {}
    remove: tuple[str, ...] = ()


class IngressService(Record, frozen=True, kw_only=True):
    name: str = ""
    hosts: tuple[str, ...] = ()
    tls: GatewayTLS | None = None
    request_headers: HeaderModifiers | None = None
    response_headers: HeaderModifiers | None = None
    max_connections: int | None = None
    max_pending_requests: int | None = None
    max_concurrent_requests: int | None = None


class IngressListener(Record, frozen=True, kw_only=True):
    port: int = 0
    protocol: str = "tcp"
    services: tuple[IngressService, ...] = ()


class Ingress(Record, frozen=True, kw_only=True):
    tls: GatewayTLS | None = None
    listeners: tuple[IngressListener, ...] = ()


class LinkedService(Record, frozen=True, kw_only=True):
    name: str = ""
    ca_file: str = field(default="", name="CAFile")
    cert_file: str = ""
    key_file: str = ""
    sni: str = ""


class Terminating(Record, frozen=True, kw_only=True):
    services: tuple[LinkedService, ...] = ()


class Mesh(Record, frozen=True, kw_only=True):
    """The empty `mesh` block, whose presence makes a gateway a mesh gateway."""


class Gateway(Record, frozen=True, kw_only=True):
    proxy: GatewayProxy | None = None
    ingress: Ingress | None = None
    terminating: Terminating | None = None
    mesh: Mesh | None = None
