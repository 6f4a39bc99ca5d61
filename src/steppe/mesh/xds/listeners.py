"""Envoy's listeners: the public one, exposed paths and upstreams.

Envoy drains a listener whenever it changes. These therefore refer to certificates, intentions and
endpoints only by name.
"""

from pathlib import PurePath

from steppe.mesh.plan import (
    Destination,
    InboundListener,
    ProxyPlan,
    SocketAddress,
    UpstreamListener,
    route_name,
)
from steppe.mesh.xds import intentions
from steppe.mesh.xds.parts import (
    PUBLIC,
    UNDELIVERED,
    Document,
    exposed_name,
    extension,
    mutual_tls,
    socket_address,
    typed,
)
from steppe.model.gateway import HeaderModifiers

_ATTEMPTS = 6
_ROUTER = extension("router", "filters.http.router.v3.Router")
# Retry only requests that no service has received, which is safe for any method.
_RETRIES = {
    "retry_on": "connect-failure,refused-stream,reset-before-request,retriable-headers",
    "retriable_headers": [{"name": UNDELIVERED, "present_match": True}],
    "num_retries": _ATTEMPTS - 1,
    "retry_back_off": {"base_interval": "0.005s"},
    "host_selection_retry_max_attempts": 3,
    "retry_host_predicate": [
        extension("another", "retry.host.previous_hosts.v3.PreviousHostsPredicate")
    ],
}
_MARK_UNDELIVERED = {
    "filter": {"response_flag_filter": {"flags": ["UF"]}},
    "headers_to_add": [{"header": {"key": UNDELIVERED, "value": "1"}}],
}


def listeners(
    plan: ProxyPlan, trust_domain: str, directory: PurePath, is_open: bool
) -> list[Document]:
    found = [_upstream(index, upstream) for index, upstream in enumerate(plan.upstreams)]
    found += [_exposed(exposed_name(index), *each) for index, each in enumerate(plan.exposed)]
    if plan.public and is_open:
        found.append(_public(plan.public, trust_domain, directory))
    return found


def _public(inbound: InboundListener, trust_domain: str, directory: PurePath) -> Document:
    rbac = intentions.rbac_filter(inbound.protocol, directory)
    if inbound.protocol == "tcp":
        filters = [rbac, _tcp(PUBLIC)]
    else:
        host = _host(PUBLIC, ("*",), {"prefix": "/"})
        replies = {"mappers": [_MARK_UNDELIVERED]}
        filters = [_http(PUBLIC, [host], rbac, local_reply_config=replies)]
    tls = mutual_tls(
        "DownstreamTlsContext",
        directory,
        {"prefix": f"spiffe://{trust_domain}/"},
        require_client_certificate=True,
    )
    chain = {"filters": filters, "transport_socket": tls, "transport_socket_connect_timeout": "10s"}
    return _listener(PUBLIC, (inbound.address,), chain) | {"drain_type": "DEFAULT"}


def _exposed(name: str, path: str, inbound: InboundListener) -> Document:
    host = _host(name, ("*",), {"path": path})
    return _listener(name, (inbound.address,), {"filters": [_http(name, [host])]})


def _upstream(index: int, upstream: UpstreamListener) -> Document:
    name = f"upstream-{index}"
    if upstream.protocol == "tcp":
        proxy = _tcp(route_name(index, 0), max_connect_attempts=_ATTEMPTS)
    else:
        numbered = enumerate(upstream.destinations)
        hosts = [_remote_host(route_name(index, number), each) for number, each in numbered]
        proxy = _http(name, hosts)
    return _listener(name, upstream.addresses, {"filters": [proxy]})


def _listener(name: str, addresses: tuple[SocketAddress, ...], chain: Document) -> Document:
    first, *others = map(socket_address, addresses)
    return typed(
        "config.listener.v3.Listener",
        name=name,
        stat_prefix=name,
        address=first,
        additional_addresses=[{"address": each} for each in others],
        enable_reuse_port=False,  # otherwise two proxies could silently share a port
        drain_type="MODIFY_ONLY",  # a service that is draining still makes calls
        filter_chains=[chain],
    )


def _tcp(cluster: str, **fields: object) -> Document:
    kind = "filters.network.tcp_proxy.v3.TcpProxy"
    return extension("tcp", kind, stat_prefix=cluster, cluster=cluster, **fields)


def _http(name: str, hosts: list[Document], *guards: Document, **fields: object) -> Document:
    return extension(
        "http",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=name,
        route_config={"virtual_hosts": hosts, "ignore_port_in_host_matching": True},
        http_filters=[*guards, _ROUTER],
        http_protocol_options={"accept_http_10": True, "default_host_for_http_10": "localhost"},
        upgrade_configs=[{"upgrade_type": "websocket"}],
        stream_idle_timeout="3600s",  # as for TCP
        **fields,
    )


def _host(cluster: str, domains: tuple[str, ...], match: Document) -> Document:
    route = {"match": match, "route": {"cluster": cluster, "timeout": "0s"}}
    return {"name": cluster, "domains": domains, "routes": [route]}


def _remote_host(cluster: str, to: Destination) -> Document:
    return (
        _host(cluster, to.hosts, {"prefix": "/"})
        | {"retry_policy": _RETRIES}
        | _header_changes("request", to.request_headers or HeaderModifiers())
        | _header_changes("response", to.response_headers or HeaderModifiers())
    )


def _header_changes(side: str, changes: HeaderModifiers) -> Document:
    actions = {"APPEND_IF_EXISTS_OR_ADD": changes.add, "OVERWRITE_IF_EXISTS_OR_ADD": changes.set}
    added = [
        # A lone % would begin one of Envoy's format commands.
        {"header": {"key": name, "value": text.replace("%", "%%")}, "append_action": action}
        for action, headers in actions.items()
        for name, text in headers.items()
    ]
    return {f"{side}_headers_to_add": added, f"{side}_headers_to_remove": changes.remove}
