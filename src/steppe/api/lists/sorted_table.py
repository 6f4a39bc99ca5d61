"""A sorted copy of a table, kept up to date so that a page of a list needs no sort.

A commit only queues its changes here, and the next reader applies them. So a table that nobody
lists costs nothing.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from steppe.api.lists.pacing import RequestPacer
from steppe.api.lists.paging import SortOrder
from steppe.model.record import Record
from steppe.state.store import Store
from steppe.state.table import Table
from steppe.state.transaction import Commit

R = TypeVar("R", bound=Record)

BLOCK_SIZE = 256
MIN_BACKLOG = 256  # records. Past this and a quarter of the table, a fresh sort is cheaper

_start, _namespace = attrgetter("start"), attrgetter("namespace")


class RecordBlock(Generic[R]):
    """One or more consecutive records of a sorted list. Immutable once a reader has it."""

    __slots__ = ("__weakref__", "_namespaces", "records", "start")

    def __init__(self, records: list[R], order: SortOrder) -> None:
        self.records, self.start = records, order.position(records[0])
        self._namespaces: set[str] = set()

    @property
    def namespaces(self) -> set[str]:
        """Those of its records. Only for readers, since it is worked out once."""
        self._namespaces = self._namespaces or set(map(_namespace, self.records))
        return self._namespaces


def blocks_of(ordered: list[R], order: SortOrder) -> Iterator[RecordBlock[R]]:
    for start in range(0, len(ordered), BLOCK_SIZE):
        yield RecordBlock(ordered[start : start + BLOCK_SIZE], order)


def between(
    blocks: Sequence[RecordBlock[R]], order: SortOrder, low: Any, high: Any
) -> list[RecordBlock[R]]:
    """The records from one position to another, both included. None leaves that end open."""
    first = 0 if low is None else _block_number(blocks, low)
    found = list(blocks[first : None if high is None else _block_number(blocks, high) + 1])
    if found and low is not None:
        records = found[0].records
        found[:1] = blocks_of(records[bisect_left(records, low, key=order.position) :], order)
    if found and high is not None:
        records = found[-1].records
        found[-1:] = blocks_of(records[: bisect_right(records, high, key=order.position)], order)
    return found


def _block_number(blocks: Sequence[RecordBlock[R]], position: Any) -> int:
    """The block in which the position belongs. Whatever precedes the first belongs in that."""
    return bisect_right(blocks, position, lo=1, key=_start) - 1


class SortedTable(Generic[R]):
    """One table in one sort order, as copy-on-write blocks, so that a snapshot is cheap."""

    def __init__(
        self, store: Store, table: Table[Any, R], order: SortOrder, pacer: RequestPacer
    ) -> None:
        self._table, self._order, self._pacer = table, order, pacer
        self._blocks: list[RecordBlock[R]] = []
        self._is_sorted = False
        self._unshared: set[RecordBlock[R]] = set()  # in no snapshot, so safe to edit
        self._backlog: dict[Any, R | None] = {}  # by position: only the latest, to free the others
        self._updating = asyncio.Lock()
        store.subscribe(self._queue_changes)

    async def snapshot(self) -> list[RecordBlock[R]]:
        """The table as it was after one commit: the latest at the call, or a later one."""
        async with self._updating:
            await (self._catch_up() if self._is_sorted else self._sort())
            self._unshared.clear()
            return self._blocks.copy()

    def _queue_changes(self, commit: Commit) -> None:
        is_in_use = self._updating.locked()
        if not ((self._is_sorted or is_in_use) and (changes := commit.by_table.get(self._table))):
            return
        backlog, position = self._backlog, self._order.position
        if not is_in_use and len(backlog) + len(changes) > max(MIN_BACKLOG, len(self._table) // 4):
            self._discard()
            return
        for _, _, old, new in changes:
            if old:
                backlog[position(old)] = None
            if new:
                backlog[position(new)] = new

    def _discard(self) -> None:
        self._blocks, self._is_sorted, self._backlog = [], False, {}
        self._unshared.clear()

    async def _sort(self) -> None:
        self._discard()
        for block in blocks_of(await self._order.sort(self._table, self._pacer), self._order):
            self._blocks.append(block)
            await self._pacer.pace()
        self._is_sorted = True

    async def _catch_up(self) -> None:
        """Apply the queued changes. If it is cancelled, the next call redoes them all."""
        changes, self._backlog = self._backlog, {}
        try:
            for position, record in changes.items():
                self._set(position, [record] if record else [])
                if self._pacer.is_due():
                    await self._pacer.pace()
        except asyncio.CancelledError:
            self._backlog = changes | self._backlog
            raise

    def _set(self, position: Any, wanted: list[R]) -> None:
        """Make the position hold the one record in `wanted`, or none if that is empty."""
        blocks, order = self._blocks, self._order
        if not blocks:
            blocks += blocks_of(wanted, order)
            return
        place = _block_number(blocks, position)
        if (block := blocks[place]) not in self._unshared:
            block = blocks[place] = RecordBlock(block.records.copy(), order)
            self._unshared.add(block)
        records = block.records
        at = bisect_left(records, position, key=order.position)
        is_taken = at < len(records) and order.position(records[at]) == position
        records[at : at + is_taken] = wanted
        if len(records) in (0, 2 * BLOCK_SIZE):
            blocks[place : place + 1] = blocks_of(records, order)
