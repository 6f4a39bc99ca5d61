"""Records of the built-in mesh: service names, intentions, certificates and proxy status."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from ipaddress import IPv4Address, IPv4Network
from typing import Literal, TypeAlias
from urllib.parse import quote

from steppe.model.acl import Sealed
from steppe.model.record import Record
from steppe.model.time import Duration, Instant

ANY = "*"
VIRTUAL_ADDRESSES = IPv4Network("240.0.0.0/5")  # reserved, so never routed

Action: TypeAlias = Literal["allow", "deny"]


class ServiceName(Record, frozen=True, kw_only=True):
    """A namespaced service. In an intention, the name or both parts may be the wildcard `*`."""

    namespace: str = "default"
    name: str

    def __str__(self) -> str:
        return self.name if self.namespace == "default" else f"{self.namespace}/{self.name}"

    @property
    def exactness(self) -> int:
        return (self.namespace != ANY) + (self.name != ANY)

    def covers(self, service: "ServiceName") -> bool:
        return self.namespace in (ANY, service.namespace) and self.name in (ANY, service.name)

    @property
    def virtual_address(self) -> IPv4Address:
        """What a transparent proxy knows it by. A hash, so that no server need be asked."""
        digest = hashlib.sha256(f"{self.namespace}/{self.name}".lower().encode()).digest()
        return VIRTUAL_ADDRESSES[int.from_bytes(digest) % VIRTUAL_ADDRESSES.num_addresses]

    def spiffe_id(self, trust_domain: str) -> str:
        """The URI in its certificates."""
        namespace, name = quote(self.namespace, safe=""), quote(self.name, safe="")
        return f"spiffe://{trust_domain}/ns/{namespace}/svc/{name}"


class Intention(Record, frozen=True, kw_only=True):
    """Allows or denies calls between services. Each source and destination have at most one."""

    source: ServiceName
    destination: ServiceName
    action: Action = "allow"
    create_index: int = 0
    modify_index: int = 0

    @property
    def precedence(self) -> tuple[int, int]:
        """The higher wins: the more exact destination, and then the more exact source."""
        return self.destination.exactness, self.source.exactness


def intentions_for(intentions: Iterable[Intention], destination: ServiceName) -> list[Intention]:
    """The intentions that apply to calls to this service, highest precedence first."""
    relevant = (each for each in intentions if each.destination.covers(destination))
    return sorted(relevant, key=lambda each: (each.precedence, str(each.source)), reverse=True)


def matching_intention(
    intentions: Iterable[Intention], source: ServiceName, destination: ServiceName
) -> Intention | None:
    """The intention that decides this call, or None if the mesh's default action does."""
    ranked = intentions_for(intentions, destination)
    return next((each for each in ranked if each.source.covers(source)), None)


class TrustRoot(Record, frozen=True, kw_only=True):
    id: str
    certificate: str  # PEM


class StoredRoot(TrustRoot, frozen=True, kw_only=True):
    """A root CA certificate. Proxies trust it in every state, but only the active one signs."""

    trust_domain: str
    state: Literal["pending", "active", "retiring"]
    until: Instant  # when it leaves that state, at the latest
    key: Sealed | None  # a retiring root has none
    endorsement: str = ""  # PEM: this root, cross-signed by the previous one
    longest_life: Duration = 0  # of the certificates that it may have signed
    create_index: int = 0
    modify_index: int = 0
    create_time: Instant = 0
    modify_time: Instant = 0


class DeclaredCall(Record, frozen=True, kw_only=True):
    """Says that a service has an upstream, or an ingress listener, that leads to another."""

    source: ServiceName
    destination: ServiceName


class MeshPolicy(Record, frozen=True, kw_only=True):
    """The roots and intentions with which a proxy authenticates and authorizes its peers."""

    trust_domain: str  # the same through every rotation
    roots: tuple[TrustRoot, ...]
    active_root_id: str  # a node replaces at once each certificate that another root signed
    intentions: tuple[Intention, ...] = ()
    default_action: Action = "allow"
    calls: tuple[DeclaredCall, ...] = ()


class Leaf(Record, frozen=True, kw_only=True):
    """A service's certificate. Its node renews it halfway through its lifetime."""

    chain: str  # PEM: the certificate, then any that lead from it to an earlier root
    root_id: str
    issued_at: datetime
    expires_at: datetime


class UpstreamStatus(Record, frozen=True, kw_only=True):
    destination: ServiceName
    address: str  # where the proxy listens for it
    instances: int  # that Envoy has been given
    healthy: int  # those that Envoy has not ejected for failing
    requests: int | None = None  # since Envoy started. Over plain TCP, each connection is one


class ProxyStatus(Record, frozen=True, kw_only=True):
    alloc_id: str
    node_id: str
    job_id: str
    task: str
    service: ServiceName
    kind: Literal["sidecar", "ingress"]
    # `ready` accepts no calls: the proxy has no public port, or its service is not listening yet.
    # The servers set `unreachable` when the proxy's node does not answer.
    state: Literal["down", "starting", "ready", "serving", "draining", "unreachable"]
    envoy_version: str = ""
    certificate_expires_at: datetime | None = None
    trusted_root_ids: tuple[str, ...] = ()  # those that Envoy has been given
    upstreams: tuple[UpstreamStatus, ...] = ()
    rejected: tuple[str, ...] = ()  # the configuration that Envoy rejected, and why
    problem: str = ""  # why Envoy cannot be queried, or has no certificate
