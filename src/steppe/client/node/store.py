"""The node's durable records.

Saving only queues a record, so that a full disk cannot keep a task from being stopped or its
files from being removed. Whatever starts a task waits for the disk, and so does a report, unless
the disk refuses it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from steppe.base.waiting import Changes
from steppe.client.policy import status
from steppe.client.policy.records import AllocState, DesiredAlloc
from steppe.model.errors import Unavailable
from steppe.model.features import HISTORY, needs
from steppe.model.history import Position
from steppe.model.record import Record
from steppe.model.release import FORMAT
from steppe.model.time import Instant
from steppe.protocol.session import AllocReport
from steppe.state import migrations
from steppe.state.journal import Journal, JournalEntry, UnusableJournal

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_GATHER_SECONDS = 0.01
_encode = msgspec.msgpack.Encoder().encode


@needs(HISTORY, "obeyed")
class NodeRecord(Record, frozen=True, kw_only=True):
    """The node's identity, and what it must know at start before any server answers."""

    id: str
    secret: str
    # These two are for `stop_all_tasks`, which has no configuration.
    alloc_dir: str = ""
    plugins: dict[str, Any] = {}
    consul: dict[str, str] = {}  # Consul's attributes, kept through its outages
    vault_version: str = ""
    dynamic_meta: dict[str, str | None] = {}
    silent_since: Instant | None = None  # when it last lost its servers. None in a session
    obeyed: Position | None = None  # of the last assignments
    # These four are as the servers last said.
    acl_enabled: bool = False
    default_identities: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()  # their addresses, where there are several
    server_features: tuple[str, ...] = ()


class StoredRecords:
    """What a journal held when it was opened."""

    def __init__(self, journal: Journal) -> None:
        tables: dict[str, dict[str, bytes]] = {"node": {}, "orders": {}, "progress": {}}
        for table, key, value in journal.load():
            if table not in tables:
                raise UnusableJournal(
                    f'the node\'s store has a table "{table}" that is new: upgrade Steppe'
                )
            tables[table][key] = value or b""
        self.node: NodeRecord | None = None
        self.allocations: list[tuple[DesiredAlloc, AllocState]] = []
        try:
            for value in tables["node"].values():
                self.node = msgspec.msgpack.decode(value, type=NodeRecord)
            for alloc_id, value in sorted(tables["orders"].items()):
                state = msgspec.msgpack.decode(tables["progress"][alloc_id], type=AllocState)
                self.allocations.append((msgspec.msgpack.decode(value, type=DesiredAlloc), state))
        except (msgspec.DecodeError, KeyError) as error:
            raise UnusableJournal(f"the node's store is damaged: {error}") from error


class NodeStore:
    """Queues records for the journal, and publishes a report once the disk has had its state."""

    def __init__(self, journal: Journal, stored: StoredRecords) -> None:
        self._journal, self._node = journal, stored.node
        self._queue: dict[tuple[str, str], Record | None] = {}
        self._saved = self._written = 0  # counts of saves
        self._expects_more = False
        self._wanted_format = journal.format
        self._queued, self._tried = Changes(), Changes()
        self._listeners: list[Callable[[AllocReport], None]] = []
        self.failure: Unavailable | None = None  # of the latest write
        self.reports = {
            desired.allocation.id: status.report(desired.allocation.id, state)
            for desired, state in stored.allocations
        }

    def subscribe(self, listener: Callable[[AllocReport], None]) -> None:
        self._listeners.append(listener)

    @property
    def has_node(self) -> bool:
        return self._node is not None

    @property
    def node(self) -> NodeRecord:
        assert self._node  # `LocalNode` saves one before anything else runs
        return self._node

    def save_node(self, node: NodeRecord) -> None:
        self._node = node
        self._save("node", "", node)

    def update_node(self, **fields: object) -> None:
        if (updated := replace(self.node, **fields)) != self.node:
            self.save_node(updated)

    def save_desired(self, desired: DesiredAlloc) -> None:
        self._save("orders", desired.allocation.id, desired)

    def save_state(self, alloc_id: str, state: AllocState) -> None:
        self._save("progress", alloc_id, state)

    def delete(self, alloc_id: str) -> None:
        self._save("orders", alloc_id, None)
        self._save("progress", alloc_id, None)

    def follow_format(self, of_cluster: int) -> None:
        """Migrate once the servers have. Until then the older release can take the node back."""
        self._wanted_format = min(of_cluster, FORMAT)
        self._queued.announce()

    def expect_more(self) -> None:
        """Put off the next write for a moment, or until someone waits for it."""
        self._expects_more = True

    async def durable(self) -> None:
        """Wait until all that has been saved so far is on the disk, however long that takes."""
        saved = self._hurry()
        await self._tried.until(lambda: self._written >= saved)

    async def attempted(self) -> None:
        """The same, but give up if the disk refuses. `failure` then says why."""
        saved = self._hurry()
        await self._tried.until(lambda: self._written >= saved or self.failure)

    async def run(self) -> NoReturn:
        while True:
            await self._queued.until(lambda: self._queue or self._is_behind)
            if self._is_behind:
                await self._migrate()
                continue
            if self._expects_more:
                await self._gather()
            batch, self._queue, saved = self._queue, {}, self._saved
            entries = [
                JournalEntry(*key, _encode(each) if each else None) for key, each in batch.items()
            ]
            try:
                await self._journal.append(entries)
            except Unavailable as error:
                if not self.failure:
                    log.error("no task starts for now: %s", error)
                self._queue, self.failure = batch | self._queue, error
                self._publish(batch)  # or dead services would pass for running
                self._tried.announce()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._written, self.failure = saved, None
                self._publish(batch)
                self._tried.announce()

    def _hurry(self) -> int:
        """Returns the count of saves so far."""
        if self._expects_more:
            self._expects_more = False
            self._queued.announce()
        return self._saved

    async def _gather(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                await self._queued.until(lambda: not self._expects_more)
        self._expects_more = False

    @property
    def _is_behind(self) -> bool:
        return self._journal.format < self._wanted_format

    async def _migrate(self) -> None:
        try:
            await migrations.migrate(self._journal, self._wanted_format)
        except Unavailable as error:
            log.warning("the node's store keeps its format until the next session: %s", error)
            self._wanted_format = self._journal.format

    def _save(self, table: str, key: str, record: Record | None) -> None:
        self._queue[table, key] = record
        self._saved += 1
        self._queued.announce()

    def _publish(self, batch: dict[tuple[str, str], Record | None]) -> None:
        for (_, alloc_id), record in batch.items():
            if record is None:
                self.reports.pop(alloc_id, None)
            elif isinstance(record, AllocState):
                report = status.report(alloc_id, record)
                if report != self.reports.get(alloc_id):
                    self.reports[alloc_id] = report
                    for listener in self._listeners:
                        listener(report)
