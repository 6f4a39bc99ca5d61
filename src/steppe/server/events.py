"""The buffer behind the event stream: it keeps recent commits, and turns them into events.

`kinds.catalog` says which tables have events, and under which topics.
"""

import asyncio
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from itertools import compress, product
from operator import attrgetter, is_not
from typing import NamedTuple

from msgspec.structs import astuple

from steppe.model.errors import Unavailable
from steppe.model.record import Record
from steppe.model.task_state import encode_record
from steppe.server.kinds.catalog import BY_TOPIC
from steppe.server.kinds.kind import StoredKind
from steppe.state.store import Store
from steppe.state.transaction import Change, Commit

CHANGES_KEPT = 10_000
# Large plans arrive faster than they can be read, so the latest commits get a higher limit.
COMMITS_KEPT = 100
MAX_CHANGES_KEPT = 100_000
# Of replaced and deleted records, as encoded. All others are in the tables anyway.
BYTES_KEPT = 32 * 2**20

ANY = "*"

_RECENT_COMMITS = 100  # as many as Nomad keeps
_SLICE = 64  # changes in one batch
_SAMPLE = 32  # changes of a large kind that are measured, to estimate the size of them all
_KIND_OF_TABLE = {kind.table: kind for kind in BY_TOPIC.values()}
_REDUCED = {kind.table for kind in BY_TOPIC.values() if kind.event_record}


class Event(NamedTuple):
    """One change to one record, as the event stream reports it."""

    topic: str
    type: str
    key: str
    record: Record
    namespace: str = ""
    filter_keys: tuple[str, ...] = ()
    is_deleted: bool = False


class EventFilter(NamedTuple):
    """The events that a reader wants. A namespace, topic or key may be `*`."""

    namespace: str
    topics: frozenset[tuple[str, str]]  # each with a key

    def matches(self, event: Event) -> bool:
        if event.namespace and self.namespace not in (ANY, event.namespace):
            return False
        keys = ANY, event.key, *event.filter_keys
        return any((topic, key) in self.topics for topic in (ANY, event.topic) for key in keys)


_EVERY_EVENT = EventFilter(ANY, frozenset([(ANY, ANY)]))


class _BufferedCommit(NamedTuple):
    """A commit's changes to tables that have events."""

    number: int  # the commit's index
    changes: Sequence[Change]
    size: int  # the bytes that only the buffer keeps alive


class EventBuffer:
    """Recent commits, in one bounded buffer that all readers share. A slow one holds no memory."""

    def __init__(self, store: Store) -> None:
        self._state = store.state
        self._commits: deque[_BufferedCommit] = deque()
        self._changes = self._bytes = 0
        self._dropped = store.state.index  # the newest index that is too old for the buffer
        # The readers that have caught up, by topic and key, and then by namespace.
        self._waiting: dict[tuple[str, str], dict[str, set[asyncio.Future[int]]]] = {}
        self._is_closed = False
        store.record(self._append)

    def start_for(self, index: int) -> int:
        """The index nearest to `index` from which no event is missing. Zero means a recent one."""
        if not index and len(self._commits) > _RECENT_COMMITS:
            return self._commits[-_RECENT_COMMITS].number
        return min(max(index, self._dropped + 1), self._state.index + 1)

    async def follow(self, wanted: int, selected: EventFilter = _EVERY_EVENT) -> AsyncIterator[int]:
        """Yield the index of each commit from `wanted` on that may have selected events.

        It ends when the buffer is closed. Raises Unavailable if the reader falls so far behind that
        it would miss some.
        """
        while not self._is_closed:
            if (position := self._position(wanted)) == len(self._commits):
                wanted = await self._next_commit(selected)
            else:
                found = self._commits[position].number
                yield found
                wanted = found + 1

    def close(self) -> None:
        self._is_closed = True
        for by_namespace in self._waiting.values():
            for readers in by_namespace.values():
                _wake(readers, 0)

    def slices(self, index: int) -> Iterator[tuple[list[Event], bool]]:
        """Yield a commit's events in batches, each with whether it is the last. Raises Unavailable.

        The commit is looked up anew for each batch, so a stalled reader does not keep it in memory.
        """
        size = len(self._changes_at(index))
        for start in range(0, size, _SLICE):
            yield _events(self._changes_at(index)[start : start + _SLICE]), start + _SLICE >= size

    def _changes_at(self, index: int) -> Sequence[Change]:
        return self._commits[self._position(index)].changes

    def _position(self, index: int) -> int:
        if index <= self._dropped:
            raise Unavailable("the reader fell behind the event buffer: subscribe again")
        return bisect_left(self._commits, index, key=attrgetter("number"))

    async def _next_commit(self, selected: EventFilter) -> int:
        """Wait for a commit with a selected event. Others cost this reader nothing."""
        reader: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        namespace = selected.namespace
        for pair in selected.topics:
            self._waiting.setdefault(pair, {}).setdefault(namespace, set()).add(reader)
        try:
            return await reader
        finally:
            for pair in selected.topics:
                by_namespace = self._waiting[pair]
                by_namespace[namespace].remove(reader)
                if not by_namespace[namespace]:
                    del by_namespace[namespace]
                if not by_namespace:
                    del self._waiting[pair]

    def _append(self, commit: Commit) -> None:
        if not (changes := [each for each in commit.changes if each.table.name in _KIND_OF_TABLE]):
            return
        if any(table.name in _REDUCED for table in commit.by_table):
            changes = list(map(_reduced, changes))
        size = 0
        for table, of_table in commit.by_table.items():
            if kind := _KIND_OF_TABLE.get(table.name):
                size += _retained_bytes(kind, of_table)
                if self._waiting:
                    self._wake_readers(kind, of_table, commit.index)
        self._commits.append(_BufferedCommit(commit.index, changes, size))
        self._changes += len(changes)
        self._bytes += size
        while self._can_drop_oldest():
            oldest = self._commits.popleft()
            self._changes -= len(oldest.changes)
            self._bytes -= oldest.size
            self._dropped = oldest.number

    def _wake_readers(self, kind: StoredKind, changes: Sequence[Change], index: int) -> None:
        keys: defaultdict[str, set[str]] = defaultdict(lambda: {ANY})  # by namespace
        for _, _, old, new in changes:
            record = new or old
            of_namespace = keys[kind.namespace_of(record) if kind.namespace_of else ""]
            of_namespace.update((kind.key_of(record), *kind.filter_keys(record)))
        for namespace, found in keys.items():
            for pair in product((ANY, kind.topic), found):
                if by_namespace := self._waiting.get(pair):
                    for asked in (ANY, namespace) if namespace else by_namespace:
                        _wake(by_namespace.get(asked, ()), index)

    def _can_drop_oldest(self) -> bool:
        """The oldest goes only if the rest fill the buffer, so a large commit can still be read."""
        oldest = self._commits[0]
        most = CHANGES_KEPT if len(self._commits) > COMMITS_KEPT else MAX_CHANGES_KEPT
        return (
            self._changes - len(oldest.changes) >= most or self._bytes - oldest.size >= BYTES_KEPT
        )


def _wake(readers: Collection[asyncio.Future[int]], index: int) -> None:
    for reader in readers:
        if not reader.done():
            reader.set_result(index)


def _retained_bytes(kind: StoredKind, changes: Sequence[Change]) -> int:
    """The size of what the old records do not share with the new ones."""
    if not (replaced := [each for each in changes if each.old]):
        return 0
    step = 1 + len(replaced) // _SAMPLE if kind.is_large else 1
    sample = replaced[::step]
    if kind.event_record:
        sample = list(map(_reduced, sample))
    return sum(map(_unshared_bytes, sample)) * len(replaced) // len(sample)


def _unshared_bytes(change: Change) -> int:
    own: object = change.old
    if change.new:
        fields = astuple(change.old)
        own = list(compress(fields, map(is_not, fields, astuple(change.new))))
    return len(encode_record(own))


def _reduced(change: Change) -> Change:
    if not (reduce := _KIND_OF_TABLE[change.table.name].event_record):
        return change
    return change._replace(
        old=change.old and reduce(change.old), new=change.new and reduce(change.new)
    )


def _events(changes: Sequence[Change]) -> list[Event]:
    return [event for event in map(_event, changes) if event]


def _event(change: Change) -> Event | None:
    table, _, old, new = change
    kind = _KIND_OF_TABLE[table.name]
    if not (record := new or old):
        return None
    if not kind.event_type:
        event_type = kind.topic + ("Upserted" if new else "Deleted")
    elif not (event_type := kind.event_type(old, new) or ""):
        return None
    namespace = kind.namespace_of(record) if kind.namespace_of else ""
    filter_keys = tuple(filter(None, kind.filter_keys(record)))
    key = kind.key_of(record)
    return Event(kind.topic, event_type, key, record, namespace, filter_keys, is_deleted=not new)
