"""Blocking queries: wait until the answer is newer than the caller's `index`, then read once."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import attrgetter
from time import thread_time
from typing import Any, TypeVar

from steppe.api.errors import Missing
from steppe.api.request import Request
from steppe.model.record import Record
from steppe.state.table import Table

K = TypeVar("K", bound=Hashable)
R = TypeVar("R", bound=Record)

_COSTLY_SECONDS = 0.0005
_REST_FACTOR = 20

_modify_index: Callable[[Any], int] = attrgetter("modify_index")


async def watch_tables(request: Request, *tables: Table[Any, Any]) -> int:
    """Wait for any change to the tables, and return their index."""

    def index() -> int:
        return max(table.index for table in tables)

    return await _watch(request, tables, index, index)


async def watch_records(
    request: Request, records: Callable[[], Collection[Record]], *tables: Table[Any, Any]
) -> int:
    """Wait for a change among some records of the tables.

    The index is that of the tables: the records' own would fall when the newest is deleted.
    """

    def mark() -> tuple[int, int]:
        found = records()
        return len(found), max(map(_modify_index, found), default=0)

    return await _watch(request, tables, lambda: max(table.index for table in tables), mark)


async def watch_record(request: Request, table: Table[K, R], key: K, noun: str) -> tuple[R, int]:
    """Wait for a change to one record, and return it with its index."""

    if not request.query and (record := table.get(key)):
        return record, _modify_index(record)

    def mark() -> int:
        record = table.get(key)
        return 0 if record is None else _modify_index(record)

    index = await _watch(request, (table,), lambda: mark() or table.index, mark)
    if (record := table.get(key)) is None:
        raise Missing(f"{noun} not found", index)
    return record, index


async def _watch(
    request: Request,
    tables: Sequence[Table[Any, Any]],
    index: Callable[[], int],
    mark: Callable[[], object],
) -> int:
    """`mark` changes whenever the answer does; `index` may also rise without that."""
    if not request.query:
        return index()
    seen, seconds = request.integer("index"), request.wait_seconds
    request.flag("stale")  # checked only: the one server is never stale
    if seen and index() <= seen:
        with request.context.load.blocking_queries, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await _wait(request, tables, mark, lambda: index() > seen)
    return index()


async def _wait(
    request: Request,
    tables: Sequence[Table[Any, Any]],
    mark: Callable[[], object],
    is_newer: Callable[[], bool],
) -> None:
    """A mark over many records is slow to take, so it is taken less often."""

    def indexes() -> list[int]:
        return [table.index for table in tables]

    def has_moved() -> bool:
        return indexes() != looked_at

    before, looked_at = mark(), indexes()
    while True:
        await request.server.store.wait_for(tables, has_moved)
        await request.context.pacer.pace()
        looked_at, began = indexes(), thread_time()
        if mark() != before and is_newer():
            return
        if (cost := thread_time() - began) > _COSTLY_SECONDS:
            await asyncio.sleep(cost * _REST_FACTOR)
