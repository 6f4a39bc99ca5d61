"""Blocking queries: wait until the answer is newer than the caller's `index`, then read once."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import attrgetter
from time import thread_time
from typing import Any, TypeVar

from steppe.api.errors import RecordMissing
from steppe.api.request import ApiRequest
from steppe.model.record import Record
from steppe.state.table import Table

K = TypeVar("K", bound=Hashable)
R = TypeVar("R", bound=Record)

_COSTLY_SECONDS = 0.0005
_REST_FACTOR = 20

_modify_index: Callable[[Any], int] = attrgetter("modify_index")


async def watch_tables(request: ApiRequest, *tables: Table[Any, Any]) -> int:
    """Wait for any change to the tables, and return their index."""

    def index() -> int:
        return max(table.index for table in tables)

    return await _watch(request, tables, index, index)


async def watch_records(
    request: ApiRequest, records: Callable[[], Collection[Record]], *tables: Table[Any, Any]
) -> int:
    """Wait for a change to the records that `records` returns, and return the tables' index.

    The records' own highest index would not do, as it falls when the newest is deleted.
    """

    def fingerprint() -> tuple[int, int]:
        found = records()
        return len(found), max(map(_modify_index, found), default=0)

    return await _watch(request, tables, lambda: max(table.index for table in tables), fingerprint)


async def watch_record(request: ApiRequest, table: Table[K, R], key: K, noun: str) -> tuple[R, int]:
    """Wait for a change to one record, and return it with its index."""

    if not request.query and (record := table.get(key)):
        return record, _modify_index(record)

    def fingerprint() -> int:
        record = table.get(key)
        return 0 if record is None else _modify_index(record)

    index = await _watch(request, (table,), lambda: fingerprint() or table.index, fingerprint)
    if (record := table.get(key)) is None:
        raise RecordMissing(f"{noun} not found", index)
    return record, index


async def _watch(
    request: ApiRequest,
    tables: Sequence[Table[Any, Any]],
    index: Callable[[], int],
    fingerprint: Callable[[], object],
) -> int:
    """Block if the request asks to, and return the index.

    `fingerprint` changes whenever the answer does. `index` may also rise while it stays the same.
    """
    if not request.query:
        return index()
    seen, seconds = request.integer("index"), request.wait_seconds
    request.flag("stale")  # only validated here: `relaying.selection` acts on it
    if seen and index() <= seen:
        with request.context.load.blocking_queries, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await _wait(request, tables, fingerprint, lambda: index() > seen)
    return index()


async def _wait(
    request: ApiRequest,
    tables: Sequence[Table[Any, Any]],
    fingerprint: Callable[[], object],
    is_newer: Callable[[], bool],
) -> None:
    """Wait until the fingerprint changes. One that is slow to compute is checked less often."""

    def indexes() -> list[int]:
        return [table.index for table in tables]

    def has_moved() -> bool:
        return indexes() != looked_at

    before, looked_at = fingerprint(), indexes()
    while True:
        await request.server.store.wait_for(tables, has_moved)
        await request.context.pacer.pace()
        looked_at, began = indexes(), thread_time()
        if fingerprint() != before and is_newer():
            return
        if (cost := thread_time() - began) > _COSTLY_SECONDS:
            await asyncio.sleep(cost * _REST_FACTOR)
