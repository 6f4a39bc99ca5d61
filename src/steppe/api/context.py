"""The objects that all of an agent's requests share."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from steppe.api.audit import AuditLog
from steppe.api.job_cache import JobJsonCache
from steppe.api.lists.pacing import RequestPacer
from steppe.api.lists.rows import RowCache
from steppe.api.lists.shared import SharedLists
from steppe.api.load import LoadLimits
from steppe.api.telemetry import Telemetry
from steppe.api.watches.watchers import Watchers
from steppe.auth.settings import AccessMode
from steppe.consul.api import ConsulApi
from steppe.model.enrolment import EtcdAccess, EtcdRole
from steppe.protocol.transport import Transport
from steppe.state.etcd.member import ServerMember

if TYPE_CHECKING:
    from steppe.api.lists.sorted_table import SortedTable
    from steppe.client.client import Client
    from steppe.server.scheduling.health_cache import HealthCache
    from steppe.server.server import Server


@dataclass(frozen=True, slots=True)
class AgentInfo:
    """What the API reports about this agent. Addresses are the advertised ones, as "host:port"."""

    name: str
    region: str
    datacenter: str
    http_address: str
    rpc_address: str
    serf_port: int
    data_dir: str
    dev_mode: bool
    log_file: str = ""
    has_ui: bool = False
    shows_cli_hints: bool = False


class ManagedEtcd(Protocol):
    """The etcd that the servers run themselves."""

    def access(self) -> EtcdAccess:
        """What a joining server needs. Raises Unavailable while the state is moving to etcd."""

    def role_of(self, server: ServerMember) -> EtcdRole: ...


@dataclass(slots=True)
class ApiContext:
    """What handlers can reach: the agent's server and node, its settings, limits and caches."""

    server: "Server | None"
    client: "Client | None"
    agent: AgentInfo
    transport: Transport = field(default_factory=Transport)
    configured_access: AccessMode = "owner"
    audit: AuditLog | None = None
    allowed_hosts: tuple[str, ...] = ()  # further Host names that a loopback listener accepts
    consul: ConsulApi | None = None  # for checking the Consul token of a submitted job
    telemetry: Telemetry = field(default_factory=Telemetry)
    server_wait_reason: str = ""  # why the agent's server has not started yet, if it has not
    etcd: ManagedEtcd | None = None  # in a locked cluster with no `etcd` block
    load: LoadLimits = field(default_factory=LoadLimits)
    pacer: RequestPacer = field(default_factory=RequestPacer)
    workers: Executor = field(default_factory=lambda: ThreadPoolExecutor(2, "api"))
    # By table and order.
    sorted_tables: "dict[object, SortedTable[Any]]" = field(default_factory=dict)
    watchers: Watchers | None = None  # made on first use
    shared_lists: SharedLists = field(default_factory=SharedLists)
    health_cache: "HealthCache | None" = None  # made when it is first asked for
    job_cache: JobJsonCache = field(default_factory=JobJsonCache)
    row_cache: RowCache = field(default_factory=RowCache)

    @property
    def access(self) -> AccessMode:
        """A node whose servers have ACLs on follows them, whatever its own `acl` block says."""
        if not self.server and self.client and self.client.acl_enabled:
            return "tokens"
        return self.configured_access
