"""Where a proxy sends connections: to other services' proxies, and to its own service."""

from collections.abc import Iterable
from pathlib import PurePath

from steppe.mesh.plan import (
    Address,
    AppProtocol,
    Destination,
    InboundListener,
    MeshSnapshot,
    ProxyPlan,
)
from steppe.mesh.xds.parts import PUBLIC, Document, exposed_name, mutual_tls, socket_address, typed

_NO_LIMIT = 2**20  # Envoy's own limits would fail requests that the job never asked to limit
_LIMITS = ("max_connections", "max_pending_requests", "max_requests", "max_retries")
# Only an instance that cannot be reached is set aside. What a service answers is its own affair.
_OUTLIERS = {
    "split_external_local_origin_errors": True,
    "consecutive_local_origin_failure": 2,
    "enforcing_consecutive_5xx": 0,
    "enforcing_success_rate": 0,
    "enforcing_local_origin_success_rate": 0,
    "max_ejection_percent": 100,
    "interval": "1s",
    "base_ejection_time": "3s",
    "max_ejection_time": "30s",
}
_PROBING = {
    "tcp_health_check": {},
    "timeout": "1s",
    "interval": "0.1s",
    "no_traffic_interval": "0.1s",
    "no_traffic_healthy_interval": "60s",
    "healthy_threshold": 1,
    "unhealthy_threshold": 1,
}


def clusters(
    plan: ProxyPlan, known: MeshSnapshot, directory: PurePath, probe: str
) -> list[Document]:
    """`probe` names a cluster that finds out whether the service accepts connections yet."""
    found = [_local(exposed_name(place), each) for place, (_, each) in enumerate(plan.exposed)]
    for name, (outlet, destination) in plan.routes.items():
        found.append(_remote(name, outlet.protocol, destination, known, directory))
    if plan.public:
        found.append(_local(PUBLIC, plan.public))
        if probe:
            found.append(_local(probe, plan.public) | {"health_checks": [_PROBING]})
    return found


def _local(name: str, inlet: InboundListener) -> Document:
    return _cluster(name, inlet.protocol, [inlet.target], inlet.connect_timeout_ms)


def _remote(
    name: str, protocol: AppProtocol, to: Destination, known: MeshSnapshot, directory: PurePath
) -> Document:
    peer = {"exact": to.service.spiffe_id(known.policy.trust_domain)}
    return _cluster(name, protocol, known.endpoints[name], to.connect_timeout_ms) | {
        "transport_socket": mutual_tls("UpstreamTlsContext", directory, peer, max_session_keys=0),
        "outlier_detection": _OUTLIERS,
        # When all have been set aside, and only then, all are tried.
        "common_lb_config": {"healthy_panic_threshold": {"value": 1}},
    }


def _cluster(
    name: str, protocol: AppProtocol, addresses: Iterable[Address], timeout_ms: int
) -> Document:
    endpoints = [{"endpoint": {"address": socket_address(each)}} for each in addresses]
    version = "http2" if protocol in ("http2", "grpc") else "http"
    options = "extensions.upstreams.http.v3.HttpProtocolOptions"
    return typed(
        "config.cluster.v3.Cluster",
        name=name,
        type="STATIC",
        connect_timeout=f"{timeout_ms / 1000:.3f}s",
        load_assignment={"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        circuit_breakers={"thresholds": [dict.fromkeys(_LIMITS, _NO_LIMIT)]},
        typed_extension_protocol_options={
            f"envoy.{options}": typed(
                options, explicit_http_config={f"{version}_protocol_options": {}}
            )
        },
    )
