"""The service mesh: sidecars and gateways."""

from steppe.hcl.values import as_integer
from steppe.jobspec.schema.integrations import IDENTITY
from steppe.jobspec.schema.resources import LOGS, RESOURCES, VOLUME_MOUNT
from steppe.jobspec.schema.shapes import (
    Argument,
    FreeForm,
    MapBlock,
    Shape,
    by_name,
    duration,
    flag,
    list_of,
    many,
    number,
    one,
    text,
    texts,
)

_MESH_GATEWAY = Shape({"mode": text("Mode", "")})
_UPSTREAM = Shape(
    {
        "destination_name": text("DestinationName", ""),
        "destination_namespace": text("DestinationNamespace", ""),
        "destination_peer": text("DestinationPeer", ""),
        "destination_partition": text("DestinationPartition", ""),
        "destination_type": text("DestinationType", ""),
        "datacenter": text("Datacenter", ""),
        "local_bind_port": number("LocalBindPort", 0),
        "local_bind_address": text("LocalBindAddress", ""),
        "local_bind_socket_path": text("LocalBindSocketPath", ""),
        "local_bind_socket_mode": text("LocalBindSocketMode", ""),
        "mesh_gateway": one("MeshGateway", _MESH_GATEWAY),
        "config": FreeForm("Config"),
    }
)
_EXPOSED_PATH = Shape(
    {
        "path": text("Path", ""),
        "protocol": text("Protocol", ""),
        "local_path_port": number("LocalPathPort", 0),
        "listener_port": text("ListenerPort", ""),
    }
)
_EXPOSE = Shape({"path": many("Paths", _EXPOSED_PATH)})
_TRANSPARENT_PROXY = Shape(
    {
        "uid": text("UID", ""),
        "outbound_port": number("OutboundPort", 0),
        "exclude_inbound_ports": texts("ExcludeInboundPorts"),
        "exclude_outbound_ports": Argument("ExcludeOutboundPorts", list_of(as_integer)),
        "exclude_outbound_cidrs": texts("ExcludeOutboundCIDRs"),
        "exclude_uids": texts("ExcludeUIDs"),
        "no_dns": flag("NoDNS", False),
    }
)
_PROXY = Shape(
    {
        "local_service_address": text("LocalServiceAddress", ""),
        "local_service_port": number("LocalServicePort", 0),
        "expose": one("Expose", _EXPOSE),
        "upstreams": many("Upstreams", _UPSTREAM),
        "transparent_proxy": one("TransparentProxy", _TRANSPARENT_PROXY),
        "config": FreeForm("Config"),
    }
)
_SIDECAR_SERVICE = Shape(
    {
        "tags": texts("Tags"),
        "port": text("Port", ""),
        "disable_default_tcp_check": flag("DisableDefaultTCPCheck", False),
        "proxy": one("Proxy", _PROXY),
        "meta": MapBlock("Meta"),
    }
)
_SIDECAR_TASK = Shape(
    {
        "name": text("Name", ""),
        "driver": text("Driver", ""),
        "user": text("User", ""),
        "kill_timeout": duration("KillTimeout"),
        "kill_signal": text("KillSignal", ""),
        "shutdown_delay": duration("ShutdownDelay"),
        "config": FreeForm("Config"),
        "env": MapBlock("Env"),
        "meta": MapBlock("Meta"),
        "resources": one("Resources", RESOURCES),
        "logs": one("LogConfig", LOGS),
        "volume_mount": many("VolumeMounts", VOLUME_MOUNT),
        "identity": many("Identities", IDENTITY),
    }
)
_BIND_ADDRESS = Shape({"address": text("Address", ""), "port": number("Port", 0)}, label="Name")
_GATEWAY_PROXY = Shape(
    {
        "connect_timeout": duration("ConnectTimeout"),
        "envoy_gateway_bind_tagged_addresses": flag("EnvoyGatewayBindTaggedAddresses", False),
        "envoy_gateway_bind_addresses": many("EnvoyGatewayBindAddresses", _BIND_ADDRESS),
        "envoy_gateway_no_default_bind": flag("EnvoyGatewayNoDefaultBind", False),
        "envoy_dns_discovery_type": text("EnvoyDNSDiscoveryType", ""),
        "config": FreeForm("Config"),
    },
    finish=lambda proxy: by_name(proxy, "EnvoyGatewayBindAddresses"),
)
_SDS = Shape({"cluster_name": text("ClusterName", ""), "cert_resource": text("CertResource", "")})
_TLS = Shape(
    {
        "enabled": flag("Enabled", False),
        "tls_min_version": text("TLSMinVersion", ""),
        "tls_max_version": text("TLSMaxVersion", ""),
        "cipher_suites": texts("CipherSuites"),
        "sds": one("SDS", _SDS),
    }
)
_HEADERS = Shape({"add": MapBlock("Add"), "set": MapBlock("Set"), "remove": texts("Remove")})
_INGRESS_SERVICE = Shape(
    {
        "name": text("Name", ""),
        "hosts": texts("Hosts"),
        "max_connections": number("MaxConnections"),
        "max_pending_requests": number("MaxPendingRequests"),
        "max_concurrent_requests": number("MaxConcurrentRequests"),
        "tls": one("TLS", _TLS),
        "request_headers": one("RequestHeaders", _HEADERS),
        "response_headers": one("ResponseHeaders", _HEADERS),
    }
)
_LISTENER = Shape(
    {
        "port": number("Port", 0),
        "protocol": text("Protocol", ""),
        "service": many("Services", _INGRESS_SERVICE),
    }
)
_INGRESS = Shape({"tls": one("TLS", _TLS), "listener": many("Listeners", _LISTENER)})
_LINKED_SERVICE = Shape(
    {
        "name": text("Name", ""),
        "ca_file": text("CAFile", ""),
        "cert_file": text("CertFile", ""),
        "key_file": text("KeyFile", ""),
        "sni": text("SNI", ""),
    }
)
_TERMINATING = Shape({"service": many("Services", _LINKED_SERVICE)})
_GATEWAY = Shape(
    {
        "proxy": one("Proxy", _GATEWAY_PROXY),
        "ingress": one("Ingress", _INGRESS),
        "terminating": one("Terminating", _TERMINATING),
        "mesh": one("Mesh", Shape({})),
    }
)
CONNECT = Shape(
    {
        "native": flag("Native", False),
        "gateway": one("Gateway", _GATEWAY),
        "sidecar_service": one("SidecarService", _SIDECAR_SERVICE),
        "sidecar_task": one("SidecarTask", _SIDECAR_TASK),
    }
)
