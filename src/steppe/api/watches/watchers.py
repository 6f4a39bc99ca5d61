"""Who waits for which records. A commit looks up what it changed, and wakes only those watchers."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from steppe.api.watches.selections import Grouping, Selection
from steppe.model.time import MINUTE, Instant
from steppe.state.store import Store
from steppe.state.table import Table
from steppe.state.transaction import Commit

WOKEN_AT_ONCE = 32  # in one iteration of the event loop

# A watch outlasts its last watcher, so that the next poll need not return for an unrelated write.
IDLE_KEPT_FOR = MINUTE
IDLE_BYTES = 16 * 2**20
_WATCH_BYTES = 600  # without the text that names its group

_Waiters: TypeAlias = OrderedDict[asyncio.Future[None], None]


@dataclass(slots=True, eq=False)
class _Watch:
    """One group of one table."""

    table: Table[Any, Any]
    grouping: Grouping
    group: Hashable
    index: int  # the group has not changed after this
    size: int
    users: int = 0  # also those that have been woken, and have yet to run
    waiters: _Waiters = field(default_factory=OrderedDict)


class Watchers:
    """The blocking queries that wait on one server's state."""

    def __init__(self, store: Store) -> None:
        self._clock = store.clock
        self._watches: dict[Table[Any, Any], dict[Grouping, dict[Hashable, _Watch]]] = {}
        self._idle: OrderedDict[_Watch, Instant] = OrderedDict()  # with when each was last used
        self._idle_bytes = 0
        self._due: deque[_Waiters] = deque()  # of each group that has changed
        store.subscribe(self._on_commit, resync=self._touch_all)

    def last_change(self, selections: Sequence[Selection]) -> int:
        """An index after which none of the selected records has changed, come or gone.

        It stays the same until one does, provided that it is asked for every minute.
        """
        watches = list(self._acquire(selections))
        self._release(watches)
        return max((each.index for each in watches), default=0)

    async def next_change(self, selections: Sequence[Selection]) -> None:
        """Wait for a commit that changes one of the selected records."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        for watch in (watches := list(self._acquire(selections))):
            watch.waiters[waiter] = None
        try:
            await waiter
        finally:
            for watch in watches:
                watch.waiters.pop(waiter, None)
            self._release(watches)

    def _acquire(self, selections: Sequence[Selection]) -> Iterator[_Watch]:
        """Find or make the watches. Pass them to `_release` afterwards."""
        for table, grouping, groups in selections:
            for group in groups:
                by_group = self._watches.setdefault(table, {}).setdefault(grouping, {})
                if not (watch := by_group.get(group)):
                    size = _WATCH_BYTES + len(repr(group))
                    watch = by_group[group] = _Watch(table, grouping, group, table.index, size)
                if self._idle.pop(watch, None) is not None:
                    self._idle_bytes -= watch.size
                watch.users += 1
                yield watch

    def _release(self, watches: Iterable[_Watch]) -> None:
        now = self._clock()
        for watch in watches:
            watch.users -= 1
            if not watch.users:
                self._idle[watch] = now
                self._idle_bytes += watch.size
        self._forget_idle(now)

    def _forget_idle(self, now: Instant) -> None:
        while self._idle:
            watch, since = next(iter(self._idle.items()))
            if now - since < IDLE_KEPT_FOR and self._idle_bytes <= IDLE_BYTES:
                return
            del self._idle[watch]
            self._idle_bytes -= watch.size
            by_grouping = self._watches[watch.table]
            del by_grouping[watch.grouping][watch.group]
            if not by_grouping[watch.grouping]:
                del by_grouping[watch.grouping]

    def _on_commit(self, commit: Commit) -> None:
        self._forget_idle(self._clock())
        for table, changes in commit.by_table.items():
            for grouping, by_group in self._watches.get(table, {}).items():
                for group in grouping.groups_of(changes) & by_group.keys():
                    self._touch(by_group[group])

    def _touch_all(self) -> None:
        for by_grouping in self._watches.values():
            for by_group in by_grouping.values():
                for watch in by_group.values():
                    self._touch(watch)

    def _touch(self, watch: _Watch) -> None:
        watch.index = watch.table.index
        if watch.waiters:
            if not self._due:
                asyncio.get_running_loop().call_soon(self._wake_some)
            self._due.append(watch.waiters)
            watch.waiters = OrderedDict()

    def _wake_some(self) -> None:
        """The changed groups take turns, so that a crowd on one does not delay the others."""
        for _ in range(WOKEN_AT_ONCE):
            if waiters := self._due.popleft():
                waiter = waiters.popitem(last=False)[0]
                if not waiter.done():
                    waiter.set_result(None)
                self._due.append(waiters)
            if not self._due:
                return
        asyncio.get_running_loop().call_soon(self._wake_some)
