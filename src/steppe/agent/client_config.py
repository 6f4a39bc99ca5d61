"""Reading the `client` block, and the `plugin` blocks of its drivers."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from steppe.agent.addresses import DEFAULT_PORTS, HostPort, expand_templates, parse_address
from steppe.agent.settings import (
    Settings,
    boolean,
    duration,
    interval,
    number,
    percentage,
    port,
    text,
    texts,
)
from steppe.artifacts.settings import ArtifactSettings
from steppe.client.config import ClientConfig
from steppe.consul.settings import ConsulSettings
from steppe.devices.settings import CdiSettings, NvidiaSettings
from steppe.discovery.settings import DnsSettings
from steppe.drivers.catalog import driver_class
from steppe.driverspec.catalog import DRIVERS, traits_of
from steppe.ingress.settings import LETS_ENCRYPT, IngressSettings
from steppe.mesh.images import DEFAULT_META
from steppe.model.errors import Invalid
from steppe.model.node import DrainSpec, HostVolume
from steppe.model.ranges import parse_ranges
from steppe.model.time import HOUR
from steppe.network.settings import NetworkSettings
from steppe.protocol.certificates import TlsSettings
from steppe.templates.settings import TemplateSettings
from steppe.vault.settings import VaultSettings

NODE_DIRECTORY = "client"  # within the data directory
_CONNECT_META = {name.removeprefix("meta."): text for name, text in DEFAULT_META.items()}
_OPTIONS = (
    "driver.allowlist",
    "driver.denylist",
    "env.allowlist",
    "env.denylist",
    "fingerprint.denylist",
    "user.denylist",
)


class CommonConfig(NamedTuple):
    """The settings that an agent's server and node share."""

    name: str
    region: str
    datacenter: str
    data_dir: Path


def read_client(
    settings: Settings, common: CommonConfig, http: HostPort, own_server: HostPort | None
) -> ClientConfig | None:
    """The node's configuration, or None if it is not enabled. It is validated either way."""
    block = settings["client"]
    reserved = block["reserved"]
    listed = [
        *block.every("servers", _servers),
        *block["server_join"].every("retry_join", _servers),
    ]
    servers = [own_server] if own_server else [each for some in listed for each in some]
    config = ClientConfig(
        name=common.name,
        region=common.region,
        datacenter=common.datacenter,
        data_dir=common.data_dir / NODE_DIRECTORY,
        alloc_dir=block.get("alloc_dir", common.data_dir / "alloc", _path),
        servers=tuple(dict.fromkeys(map(str, servers))),
        http_address=str(http),
        serves_https=settings["tls"].record(TlsSettings).http,
        meta=_CONNECT_META | block["meta"].strings(),
        options=_options(block),
        plugins=_plugins(settings),
        network=block.record(NetworkSettings),
        consul=None if _is_denied(block, "consul") else read_consul(settings),
        dns=settings["dns"].record(DnsSettings),
        ingress=_ingress(settings["ingress"]),
        vault=settings["vault"].record(VaultSettings),
        templates=block["template"].record(TemplateSettings),
        artifacts=block["artifact"].record(ArtifactSettings),
        nvidia=settings["plugin"]["nomad-device-nvidia"]["config"].record(NvidiaSettings),
        cdi=settings["plugin"]["cdi"]["config"].record(CdiSettings),
        drain_on_shutdown=_drain(block["drain_on_shutdown"]),
        replace_consul=settings["mesh"].get("replace_consul", False),
        host_volumes={name: _volume(block["host_volume"], name) for name in block["host_volume"]},
        host_volumes_dir=block.get("host_volumes_dir", common.data_dir / "host_volumes", _path),
        host_volume_plugin_dir=block.get(
            "host_volume_plugin_dir", common.data_dir / "host_volume_plugins", _path
        ),
        common_plugin_dir=block.get("common_plugin_dir", common.data_dir / "common_plugins", _path),
        reserved_cpu=reserved.get("cpu", 0, number),
        reserved_memory_mb=reserved.get("memory", 0, number),
        reserved_disk_mb=reserved.get("disk", 0, number),
        reserved_cores=reserved.get("cores", "", _ranges),
        reserved_ports=reserved.get("reserved_ports", "", _ranges),
        **block.pick(
            join_token=_token,
            node_class=text,
            node_pool=text,
            network_interface=_interface,
            preferred_address_family=_family,
            default_ineligible=boolean,
            cpu_total_compute=number,
            memory_total_mb=number,
            disk_total_mb=number,
            min_dynamic_port=port,
            max_dynamic_port=port,
            max_kill_timeout=duration,
            gc_max_allocs=number,
            gc_interval=interval,
            gc_disk_usage_threshold=percentage,
            gc_inode_usage_threshold=percentage,
        ),
    )
    if not block.get("enabled", False):
        if config.ingress.enabled:
            raise Invalid("ingress runs on a node: enable the client too")
        return None
    if not config.servers:
        raise Invalid("the node has no server to join: list one in client.servers")
    if config.min_dynamic_port > config.max_dynamic_port:
        raise Invalid("client.min_dynamic_port is above client.max_dynamic_port")
    return config


def read_consul(settings: Settings) -> ConsulSettings:
    consul = settings["consul"].record(ConsulSettings).with_environment(os.environ)
    try:
        address, grpc_address = map(expand_templates, (consul.address, consul.grpc_address))
        return replace(consul, address=address, grpc_address=grpc_address)
    except ValueError as error:
        raise Invalid(f"consul: {error}") from None


def _ingress(block: Settings) -> IngressSettings:
    ingress = block.record(IngressSettings)
    if block["acme"].is_given and not ingress.acme.directory:
        return replace(ingress, acme=replace(ingress.acme, directory=LETS_ENCRYPT))
    return ingress


def _drain(block: Settings) -> DrainSpec | None:
    deadline = block.get("deadline", HOUR, duration) or HOUR
    spec = DrainSpec(
        deadline=-1 if block.get("force", False) else deadline,
        ignore_system_jobs=block.get("ignore_system_jobs", False),
    )
    return spec if block.is_given else None


def _options(block: Settings) -> dict[str, str]:
    return block["options"].pick(**dict.fromkeys(_OPTIONS, text))


def _is_denied(block: Settings, fingerprinter: str) -> bool:
    denied = _options(block).get("fingerprint.denylist", "")
    return fingerprinter in denied.replace(",", " ").split()


def _plugins(settings: Settings) -> dict[str, dict[str, Any]]:
    plugins: dict[str, dict[str, Any]] = {}
    client = settings["client"]
    for name, spec in DRIVERS.items():
        label = spec.plugin
        block = settings["plugin"][label if label and settings["plugin"][label].is_given else name]
        plugin = plugins[name] = {}
        if block["config"].is_given:  # or the driver need not be imported yet
            plugin |= msgspec.to_builtins(
                block["config"].record(driver_class(name).plugin_settings)
            )
        if traits_of(name).filesystem == "chroot":  # Nomad keeps these two in the client block
            if chroot := client["chroot_env"].strings():
                plugin["chroot_env"] = chroot
            if (users := _options(client).get("user.denylist")) is not None:
                plugin["denied_users"] = users
    return plugins


def _volume(volumes: Settings, name: str) -> HostVolume:
    if not (path := volumes[name].get("path", "")).startswith("/") or not Path(path).exists():
        raise Invalid(f'host_volume "{name}": path "{path}" must be absolute, and must exist')
    return HostVolume(name=name, path=path, read_only=volumes[name].get("read_only", False))


def _servers(value: Any) -> list[HostPort]:
    return [parse_address(each, DEFAULT_PORTS["rpc"]) for each in texts(value)]


def _interface(value: Any) -> str:
    return expand_templates(text(value))


def _family(value: Any) -> str:
    if (family := text(value)) not in ("ipv4", "ipv6"):
        raise ValueError('it must be "ipv4" or "ipv6"')
    return family


def _token(value: Any) -> str:
    if not ((secret := text(value).strip()).isascii() and secret.isprintable()):
        raise ValueError("give a token's secret ID")
    return secret


def _path(value: Any) -> Path:
    return Path(text(value)).absolute()


def _ranges(value: Any) -> str:
    parse_ranges(written := text(value))
    return written
