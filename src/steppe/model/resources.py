"""The resources that a task or group requests: CPU, memory, networks and devices."""

from msgspec import field

from steppe.model.placement import Affinity, Constraint
from steppe.model.record import Record


class Port(Record, frozen=True, kw_only=True):
    label: str = ""
    value: int = 0
    to: int = 0
    host_network: str = "default"
    ignore_collision: bool = False


class DNSConfig(Record, frozen=True, kw_only=True):
    servers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class CNIConfig(Record, frozen=True, kw_only=True):
    args: dict[str, str] = {}


class NetworkResource(Record, frozen=True, kw_only=True):
    mode: str = ""  # empty means "host"
    device: str = ""
    cidr: str = ""
    ip: str = ""
    hostname: str = ""
    m_bits: int = 0
    dns: DNSConfig | None = None
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()
    cni: CNIConfig | None = None

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.reserved_ports + self.dynamic_ports


class RequestedDevice(Record, frozen=True, kw_only=True):
    name: str = ""
    count: int = 1
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()


class NUMA(Record, frozen=True, kw_only=True):
    affinity: str = "none"
    devices: tuple[str, ...] = ()


class Resources(Record, frozen=True, kw_only=True):
    cpu: int = 100  # MHz; 0 when whole cores are reserved
    cores: int = 0
    memory_mb: int = 300
    memory_max_mb: int = 0
    disk_mb: int = 0
    iops: int = field(default=0, name="IOPS")
    secrets_mb: int = 0
    networks: tuple[NetworkResource, ...] = ()  # the older place for a group's network
    devices: tuple[RequestedDevice, ...] = ()
    numa: NUMA | None = field(default=None, name="NUMA")


class LogConfig(Record, frozen=True, kw_only=True):
    max_files: int = 10
    max_file_size_mb: int = 10
    disabled: bool = False
