"""This node: its identity, its fingerprint, and what all of its allocations share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from steppe.client.config import ClientConfig
from steppe.client.node import identity_file
from steppe.client.node.host import HostDeps
from steppe.client.node.identities import request_identity
from steppe.client.node.metadata import Metadata
from steppe.client.node.store import NodeRecord, NodeStore
from steppe.client.node.subscriptions import Subscriptions
from steppe.client.node.throttle import StartThrottle
from steppe.client.policy.environment import DEFAULT_DENYLIST, node_variables, public_environment
from steppe.driverspec.catalog import traits_of
from steppe.model.errors import Unavailable
from steppe.model.features import Features, missing_from
from steppe.model.identity import SignedIdentity
from steppe.model.ids import new_id
from steppe.model.node import DriverInfo, Fingerprint
from steppe.model.release import NODE_ATTRIBUTES
from steppe.model.task import Task

T = TypeVar("T")


class LocalNode:
    """The node that this agent runs. Its `fingerprint` is what the servers are told of it."""

    def __init__(self, config: ClientConfig, host: HostDeps, store: NodeStore) -> None:
        self.config, self.host, self.store = config, host, store
        self.is_new = not store.has_node
        self.has_new_identity = self.is_new and not (
            host.identity_file and host.identity_file.exists()
        )
        record = _identified(store, host)
        self.id, self.secret = record.id, record.secret
        store.save_node(
            replace(record, alloc_dir=str(config.allocations_dir), plugins=dict(config.plugins))
        )
        self.start_throttle = StartThrottle()
        self.subscriptions = Subscriptions()
        self.metadata = Metadata(config.meta, store, self._refresh_fingerprint)
        self.is_eligible = True  # for new work, as of the last heartbeat
        self.is_shutting_down = False  # the host is, so no task starts
        self.servers = config.servers  # an operator can change them
        self.server_address: str | None = None  # of the server with which it has a session
        self._drivers: dict[str, DriverInfo] = {}
        self._attributes: dict[str, Mapping[str, str]] = {}  # by the integration that set them
        self._amendments: dict[str, Callable[[Fingerprint], Fingerprint]] = {}  # likewise
        self._provided: dict[type, Any] = {}
        self._listeners: list[Callable[[], None]] = []
        self.fingerprint = self._take_fingerprint()
        denied = config.option_list("env.denylist", DEFAULT_DENYLIST)
        self._agent_env = {name: text for name, text in host.env.items() if name not in denied}
        self._public_env = public_environment(self._agent_env, config.option_list("env.allowlist"))

    @property
    def missing_on_servers(self) -> Features:
        """The features that the servers lacked at the last session."""
        return missing_from(self.store.node.server_features)

    def provide(self, shared: object) -> None:
        """Make an object available to hooks, which `find` it by its class."""
        self._provided[type(shared)] = shared

    def find(self, kind: type[T]) -> T | None:
        return self._provided.get(kind)

    async def identity(self, alloc_id: str, **names: str) -> SignedIdentity | None:
        """Have a server sign a workload identity. Raises Unavailable."""
        transport, server = self.host.transport, self.server_address
        return await request_identity(transport, server, self.secret, alloc_id, **names)

    def host_env(self, task: Task | None = None) -> dict[str, str]:
        """What a task, or else a group's own blocks, may see of the agent's environment."""
        is_on_host = task and not traits_of(task.driver).is_isolated
        return self._agent_env if is_on_host else self._public_env

    def variables(self) -> dict[str, str]:
        """What a job can refer to as `${node.*}`, `${attr.*}` and `${meta.*}`."""
        return node_variables(self.fingerprint, self.config.region)

    def on_fingerprint(self, listener: Callable[[], None]) -> None:
        """Call the listener after each change to the fingerprint."""
        self._listeners.append(listener)

    def set_attributes(self, owner: str, attributes: Mapping[str, str]) -> None:
        """Replace the attributes that one integration adds to the fingerprint."""
        if attributes != self._attributes.get(owner, {}):
            self._attributes[owner] = attributes
            self._refresh_fingerprint()

    def amend_fingerprint(self, owner: str, amend: Callable[[Fingerprint], Fingerprint]) -> None:
        """Replace what one integration adds to the fingerprint's other fields."""
        self._amendments[owner] = amend
        if self._take_fingerprint() != self.fingerprint:
            self._refresh_fingerprint()

    async def fingerprint_drivers(self) -> None:
        found = {}
        for name, driver in list(self.host.drivers.items()):
            if self.config.allows_driver(name):
                try:
                    found[name] = await driver.fingerprint()
                except Unavailable as error:
                    found[name] = DriverInfo(detected=True, health_description=str(error))
        if found != self._drivers:
            self._drivers = found
            self._refresh_fingerprint()

    def follow_address(self) -> None:
        """Take a new fingerprint if the machine has another address, as DHCP may give it."""
        name = "unique.network.ip-address"
        if self._take_fingerprint().attributes.get(name) != self.fingerprint.attributes.get(name):
            self._refresh_fingerprint()

    def _take_fingerprint(self) -> Fingerprint:
        meta = self.metadata.current.meta
        found = self.host.fingerprint(self.config, self.id, self._drivers, meta)
        attributes = found.attributes | NODE_ATTRIBUTES
        for added in self._attributes.values():
            attributes.update(added)
        for amend in self._amendments.values():
            found = amend(found)
        return replace(found, attributes=attributes)

    def _refresh_fingerprint(self) -> None:
        self.fingerprint = self._take_fingerprint()
        for listener in self._listeners:
            listener()


def _identified(store: NodeStore, host: HostDeps) -> NodeRecord:
    """The stored record, or else a new one with the identity that the node had, if it had one."""
    copy = identity_file.read(host.identity_file) if host.identity_file else None
    if store.has_node:
        record = store.node
    elif copy:
        record = NodeRecord(id=copy.id, secret=copy.secret)
    else:
        record = NodeRecord(id=new_id(host.rng), secret=new_id(host.rng))
    identity = identity_file.NodeIdentity(id=record.id, secret=record.secret)
    if host.identity_file and identity != copy:
        identity_file.write(host.identity_file, identity)
    return record
