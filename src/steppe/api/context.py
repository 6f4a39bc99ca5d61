"""What the routes are given: the agent's server, its node, and the facts about itself."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from steppe.api.audit import AuditLog
from steppe.api.job_cache import JobJsonCache
from steppe.api.lists.pacing import Pacer
from steppe.api.lists.rows import RowCache
from steppe.api.load import LoadLimits
from steppe.api.telemetry import Telemetry
from steppe.consul.api import ConsulApi
from steppe.protocol.transport import Transport

if TYPE_CHECKING:
    from steppe.api.lists.sorted_table import Catalog
    from steppe.client.client import Client
    from steppe.server.server import Server


@dataclass(frozen=True, slots=True)
class AgentInfo:
    """Addresses are as advertised: "host:port"."""

    name: str
    region: str
    datacenter: str
    http_address: str
    rpc_address: str
    serf_port: int
    data_dir: str
    dev_mode: bool
    has_ui: bool = False
    shows_cli_hints: bool = False


@dataclass(slots=True)
class Context:
    server: "Server | None"
    client: "Client | None"
    agent: AgentInfo
    transport: Transport = field(default_factory=Transport)
    acl_enabled: bool = False
    audit: AuditLog | None = None
    allowed_hosts: tuple[str, ...] = ()  # other names by which a loopback listener may be called
    consul: ConsulApi | None = None  # judges submitters' tokens
    telemetry: Telemetry = field(default_factory=Telemetry)
    server_awaits: str = ""  # what keeps the agent's server from starting, while something does
    load: LoadLimits = field(default_factory=LoadLimits)
    pacer: Pacer = field(default_factory=Pacer)
    workers: Executor = field(default_factory=lambda: ThreadPoolExecutor(2, "api"))
    sorted_tables: "dict[object, Catalog[Any]]" = field(default_factory=dict)  # by table and order
    job_cache: JobJsonCache = field(default_factory=JobJsonCache)
    row_cache: RowCache = field(default_factory=RowCache)

    @property
    def checks_tokens(self) -> bool:
        """A node follows its servers, even if its own configuration lacks the `acl` block."""
        return self.acl_enabled or bool(not self.server and self.client and self.client.acl_enabled)
