"""A node's settings, with Nomad's defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steppe.artifacts.settings import ArtifactSettings
from steppe.consul.settings import ConsulSettings
from steppe.devices.settings import CdiSettings, NvidiaSettings
from steppe.discovery.settings import DnsSettings
from steppe.ingress.settings import IngressSettings
from steppe.model.node import DrainSpec, HostVolume
from steppe.model.time import MINUTE, SECOND, Duration
from steppe.network.settings import NetworkSettings
from steppe.templates.settings import TemplateSettings
from steppe.vault.settings import VaultSettings


@dataclass(frozen=True, kw_only=True)
class ClientConfig:
    data_dir: Path  # the node's own: nothing else writes in it
    name: str
    region: str = "global"
    datacenter: str = "dc1"
    node_class: str = ""
    node_pool: str = "default"
    meta: Mapping[str, str] = field(default_factory=dict)
    servers: tuple[str, ...] = ()  # host:port
    join_token: str = field(default="", repr=False)
    http_address: str = ""
    serves_https: bool = False
    network_interface: str = ""  # empty for that of the default route
    preferred_address_family: str = "ipv4"
    default_ineligible: bool = False  # when it first registers

    # Zero means measured.
    cpu_total_compute: int = 0
    memory_total_mb: int = 0
    disk_total_mb: int = 0

    reserved_cpu: int = 0
    reserved_memory_mb: int = 0
    reserved_disk_mb: int = 0
    reserved_cores: str = ""
    reserved_ports: str = ""
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000

    max_kill_timeout: Duration = 30 * SECOND
    drain_on_shutdown: DrainSpec | None = None
    gc_max_allocs: int = 50
    gc_interval: Duration = MINUTE
    gc_disk_usage_threshold: float = 80
    gc_inode_usage_threshold: float = 70

    network: NetworkSettings = field(default_factory=NetworkSettings)
    consul: ConsulSettings | None = None  # None if the node is not to use it
    dns: DnsSettings = field(default_factory=DnsSettings)
    ingress: IngressSettings = field(default_factory=IngressSettings)
    vault: VaultSettings = field(default_factory=VaultSettings)
    templates: TemplateSettings = field(default_factory=TemplateSettings)
    artifacts: ArtifactSettings = field(default_factory=ArtifactSettings)
    nvidia: NvidiaSettings = field(default_factory=NvidiaSettings)
    cdi: CdiSettings = field(default_factory=CdiSettings)
    replace_consul: bool = False  # serve jobs written for Consul with Steppe's catalog and mesh
    host_volumes: Mapping[str, HostVolume] = field(default_factory=dict)
    host_volumes_dir: Path | None = None  # for dynamic ones
    host_volume_plugin_dir: Path | None = None
    common_plugin_dir: Path | None = None

    alloc_dir: Path | None = None  # see `allocations_dir`
    options: Mapping[str, str] = field(default_factory=dict)
    plugins: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # their `config` blocks

    def option_list(self, option: str, default: str = "") -> list[str]:
        return self.options.get(option, default).replace(",", " ").split()

    def allows_driver(self, name: str) -> bool:
        allowed = self.option_list("driver.allowlist")
        return name not in self.option_list("driver.denylist") and (name in allowed or not allowed)

    @property
    def allocations_dir(self) -> Path:
        return self.alloc_dir or self.data_dir / "alloc"
