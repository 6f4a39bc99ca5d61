"""A journal in etcd: a snapshot, followed by a log of encrypted batches."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import msgspec

from steppe.model.errors import Unavailable
from steppe.model.release import FORMAT
from steppe.state import migrations
from steppe.state.etcd import layout, pieces
from steppe.state.etcd.keys import EtcdKeys
from steppe.state.etcd.layout import HEAD, LOG, LOG_CHUNKS, Head, Manifest, Position, numbered
from steppe.state.etcd.reader import LogReader, LogTrimmed, rolled_back
from steppe.state.etcd.sealing import Sealer
from steppe.state.etcd.term import REPLACED, Term
from steppe.state.journal import JournalEntry, NotLeader
from steppe.state.steps import SLICE
from steppe.state.store import Store

_OVERHEAD_BYTES = 768  # what etcd stores for a batch besides its body
_SMALL_BYTES = 32 * 1024  # a smaller batch is quicker to compress than to hand to a thread


class EtcdJournal:
    """The leader appends to it, and followers replay from it."""

    def __init__(self, keys: EtcdKeys, sealer: Sealer, moved: Callable[[], None]) -> None:
        self.keys, self.sealer, self._moved = keys, sealer, moved
        self.position = Position()  # how far the store has applied the log
        self.format = FORMAT  # at that position
        self.term: Term | None = None  # set while this server leads
        self._head_revision = 0
        self._loaded: list[JournalEntry] = []

    async def read(self) -> LogReader:
        return await LogReader.now(self.keys, self.sealer)

    async def open(self) -> None:
        """Fetch the state for `load`. If the prefix has no cluster, create one with this key."""
        reader = await self.read()
        if not reader.head_revision:
            head = self.keys.put(HEAD, self._head(Position(), self.format))
            await self.keys.change([self.keys.is_at(HEAD, 0)], [head])
            reader = await self.read()
        self._loaded = await reader.everything()
        self.position, self._head_revision = reader.position, reader.head_revision
        self.format = reader.format

    def load(self) -> Iterable[JournalEntry]:
        """The state that `open` fetched. It is given only once, to free its memory."""
        loaded, self._loaded = self._loaded, []
        return loaded

    async def append(self, entries: Sequence[JournalEntry]) -> None:
        await self._commit(list(migrations.convert(entries, FORMAT, self.format)), self.format)

    async def keep_copy(self) -> str:
        """Copy the state to a cluster below this prefix, on which the older release can start."""
        leads = self.keys.is_at(layout.LEADER, self._term().number)
        keys = EtcdKeys(self.keys.gateway, f"{self.keys.prefix}/format-{self.format}", [leads])
        if (await keys.read(layout.ALIVE)).items:
            raise Unavailable(f'servers are running on "{keys.prefix}", where the copy belongs')
        copy = EtcdJournal(keys, self.sealer, lambda: None)
        copy.term = Term(keys, 0)
        earlier = HEAD, LOG, LOG_CHUNKS, layout.SNAPSHOT, layout.SNAPSHOT_CHUNKS, layout.SERVERS
        await keys.change([], list(map(keys.delete, earlier)))
        await copy._commit(await (await self.read()).as_stored(), self.format)
        return f'etcd, under the prefix "{keys.prefix}"'

    async def rewrite(self, target: int) -> None:
        """Append the converted records as a batch with no index: followers find no commit in it."""
        changes = migrations.changed(await (await self.read()).as_stored(), self.format, target)
        await self._commit(await asyncio.to_thread(list, changes), target)

    def _term(self) -> Term:
        if not self.term:
            raise NotLeader("this server is not the leader")
        return self.term

    async def _commit(self, entries: Sequence[JournalEntry], stored_format: int) -> None:
        term = self._term()
        before, attempt = self.position, term.new_attempt()
        number = numbered(before.sequence + 1)
        body = self.sealer.seal_pieces(await _packed(entries), LOG + number)
        weight = before.weight + len(body) + _OVERHEAD_BYTES
        after = Position(sequence=before.sequence + 1, attempt=attempt, weight=weight)

        unmoved, chunks = self.keys.is_at(HEAD, self._head_revision), f"{LOG_CHUNKS}{number}/"
        manifest = Manifest(
            position=after, attempt=attempt, follows=before.attempt, records=stored_format
        )
        manifest = await term.stage(manifest, body, chunks, unmoved)
        head = self.keys.put(HEAD, self._head(after, stored_format))
        also = head, self.keys.delete(chunks, before=attempt)
        self._head_revision = await term.commit(LOG + number, manifest, unmoved, also)
        self._reach(after, stored_format)

    async def check_current(self) -> None:
        """Raise NotLeader if another server has appended to the log."""
        if (await self.read()).position != self.position:
            raise NotLeader(REPLACED)

    async def feed(self, store: Store) -> None:
        """Replay the log into a follower's store, up to the head."""
        reader = await self.read()
        try:
            async for manifest, batch in reader.batches_after(self.position):
                await store.replay(batch)
                store.state.use_format(manifest.records)
                self._reach(manifest.position, manifest.records)
        except LogTrimmed:
            await store.skip_to(await reader.everything())
            store.state.use_format(reader.format)
            self._reach(reader.position, reader.format)
        if self.position != reader.position or not reader.head_revision:
            raise rolled_back()
        self._head_revision = reader.head_revision

    def close(self) -> None:
        self.term = None

    def _head(self, position: Position, stored_format: int) -> bytes:
        head = Head(records=stored_format, key_id=self.sealer.key_id, position=position)
        return msgspec.json.encode(head)

    def _reach(self, position: Position, stored_format: int) -> None:
        self.position, self.format = position, stored_format
        self._moved()


async def _packed(entries: Sequence[JournalEntry]) -> list[bytes]:
    if len(entries) < SLICE and sum(len(each.value or b"") for each in entries) < _SMALL_BYTES:
        return pieces.pack(entries)
    return await asyncio.to_thread(pieces.pack, entries)
