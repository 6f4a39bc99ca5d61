"""The node itself: who it is, and what it says of itself."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from steppe.client.config import ClientConfig
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.credentials.manager import CredentialManager
from steppe.client.integrations.task_api.sockets import TaskSockets
from steppe.client.node.host import HostDeps
from steppe.client.node.identities import request_identity
from steppe.client.node.store import NodeRecord, NodeStore
from steppe.client.node.subscriptions import Subscriptions
from steppe.client.node.throttle import StartThrottle
from steppe.client.policy.environment import DEFAULT_DENYLIST, node_variables
from steppe.discovery.listeners import Listeners
from steppe.model.errors import Invalid, Unavailable
from steppe.model.features import Features, missing_from
from steppe.model.identity import SignedIdentity
from steppe.model.ids import new_id
from steppe.model.node import DriverInfo, Fingerprint, NodeMeta
from steppe.model.release import NODE_ATTRIBUTES
from steppe.model.time import Instant
from steppe.vault.link import VaultLink

_LONGEST_META_KEY = 256
_MOST_META_BYTES = 64 << 10


class LocalNode:
    def __init__(
        self, config: ClientConfig, host: HostDeps, store: NodeStore, record: NodeRecord | None
    ) -> None:
        self.config, self.host, self.store = config, host, store
        self.is_new = record is None
        record = record or NodeRecord(id=new_id(host.rng), secret=new_id(host.rng))
        self.id, self.secret = record.id, record.secret
        self._record = record
        self._save(
            replace(record, alloc_dir=str(config.allocations_dir), plugins=dict(config.plugins))
        )
        self.start_throttle = StartThrottle()  # of tasks that start or end together
        self.lookups = Subscriptions()
        self.consul = config.consul and ConsulConnection(
            config.consul,
            (self.id, self.secret),
            record.consul,
            self._note_consul,
            self.identity,
            config.data_dir,
        )
        self.vault: VaultLink | None = None
        if config.vault.enabled:
            self.vault = VaultLink(config.vault, host.clock, record.vault_version, self._note_vault)
        self.manager = CredentialManager(host.directories, self.secret)
        self.sockets: TaskSockets | None = None  # if the agent serves the API to tasks
        self.dns: Listeners | None = None  # the agent's, if it answers DNS
        self.server_address: str | None = None  # of the server with which it has a session
        self._drivers: dict[str, DriverInfo] = {}
        self._meta = self._merged_meta()
        self._meta_turn = asyncio.Lock()
        self._listeners: list[Callable[[], None]] = []
        self.fingerprint = self._described()
        denied = self._listed("env.denylist", DEFAULT_DENYLIST)
        self.host_env = {name: text for name, text in host.env.items() if name not in denied}

    @property
    def silent_since(self) -> Instant | None:
        return self._record.silent_since

    def remember_silence(self, since: Instant | None) -> None:
        if since != self._record.silent_since:
            self._save(replace(self._record, silent_since=since))

    @property
    def acl_enabled(self) -> bool:
        return self._record.acl_enabled

    def remember_acl(self, enabled: bool) -> None:
        if enabled != self._record.acl_enabled:
            self._save(replace(self._record, acl_enabled=enabled))

    @property
    def peers(self) -> tuple[str, ...]:
        return self._record.peers

    def remember_peers(self, addresses: tuple[str, ...]) -> None:
        if addresses != self._record.peers:
            self._save(replace(self._record, peers=addresses))

    @property
    def default_identities(self) -> tuple[str, ...]:
        return self._record.default_identities

    def remember_identities(self, names: tuple[str, ...]) -> None:
        if names != self._record.default_identities:
            self._save(replace(self._record, default_identities=names))

    @property
    def missing_on_servers(self) -> Features:
        """The features that its servers lacked when it last heard."""
        return missing_from(self._record.server_features)

    def remember_features(self, names: tuple[str, ...]) -> None:
        if names != self._record.server_features:
            self._save(replace(self._record, server_features=names))

    async def identity(self, alloc_id: str, **names: str) -> SignedIdentity | None:
        """Newly signed by a server. Raises Unavailable."""
        transport, server = self.host.transport, self.server_address
        return await request_identity(transport, server, self.secret, alloc_id, **names)

    def variables(self) -> dict[str, str]:
        return node_variables(self.fingerprint, self.config.region)

    def subscribe(self, listener: Callable[[], None]) -> None:
        """Hear of each change to the fingerprint."""
        self._listeners.append(listener)

    async def examine_drivers(self) -> None:
        allowed, denied = self._listed("driver.allowlist"), self._listed("driver.denylist")
        found = {}
        for name, driver in self.host.drivers.items():
            if name not in denied and (name in allowed or not allowed):
                try:
                    found[name] = await driver.fingerprint()
                except Unavailable as error:
                    found[name] = DriverInfo(detected=True, health_description=str(error))
        if found != self._drivers:
            self._drivers = found
            self._describe()

    async def update_meta(self, changes: dict[str, str | None]) -> NodeMeta:
        """None removes a key, or hides it if the configuration sets it."""
        if not changes:
            return self._meta
        async with self._meta_turn:
            before = self._record.dynamic_meta
            merged = (before | changes).items()
            after = {
                key: text for key, text in merged if text is not None or key in self.config.meta
            }
            _check_meta(after)
            self._save(replace(self._record, dynamic_meta=after))
            await self.store.attempted()
            if failure := self.store.failure:
                self._save(replace(self._record, dynamic_meta=before))
                raise Unavailable(str(failure))
            self._meta = self._merged_meta()
            self._describe()
            return self._meta

    def _merged_meta(self) -> NodeMeta:
        static, dynamic = dict(self.config.meta), self._record.dynamic_meta
        meta = {key: text for key, text in (static | dynamic).items() if text is not None}
        return NodeMeta(meta=meta, dynamic=dynamic, static=static)

    def _note_consul(self) -> None:
        if self.consul and self.consul.facts != self._record.consul:
            self._save(replace(self._record, consul=self.consul.facts))
        self._describe()

    def _note_vault(self, version: str) -> None:
        self._save(replace(self._record, vault_version=version))
        self._describe()

    def _described(self) -> Fingerprint:
        found = self.host.fingerprint(self.config, self.id, self._drivers, self._meta.meta)
        of_consul = self.consul.attributes if self.consul else {}
        of_vault = self.vault.attributes if self.vault else {}
        return replace(found, attributes=found.attributes | NODE_ATTRIBUTES | of_consul | of_vault)

    def _describe(self) -> None:
        self.fingerprint = self._described()
        for listener in self._listeners:
            listener()

    def _save(self, record: NodeRecord) -> None:
        self._record = record
        self.store.save_node(record)

    def _listed(self, option: str, default: str = "") -> list[str]:
        return self.config.options.get(option, default).replace(",", " ").split()


def _check_meta(meta: dict[str, str | None]) -> None:
    for key in meta:
        words = key.replace("-", "_").split(".")
        if len(key) > _LONGEST_META_KEY or not all(w and f"_{w}".isidentifier() for w in words):
            raise Invalid(
                f'"{key[:_LONGEST_META_KEY]}" cannot be a metadata key: use up to '
                f'{_LONGEST_META_KEY} letters, digits, "_" and "-", with dots between words'
            )
    if sum(len(f"{key}{text or ''}".encode()) for key, text in meta.items()) > _MOST_META_BYTES:
        raise Invalid(f"a node's dynamic metadata holds at most {_MOST_META_BYTES >> 10} KiB")
