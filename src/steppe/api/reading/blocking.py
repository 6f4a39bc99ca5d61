"""Blocking queries: wait until the answer is newer than the caller's `index`, then read once.

The index of an answer is that of its tables. Its records' own highest index would not do, as that
falls when the newest is deleted.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from steppe.api.errors import RecordMissing
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, one_record
from steppe.api.watches.watchers import Watchers
from steppe.model.record import Record
from steppe.state.table import Table

K = TypeVar("K", bound=Hashable)
R = TypeVar("R", bound=Record)

_modify_index: Callable[[Any], int] = attrgetter("modify_index")


async def watch(request: ApiRequest, *selections: Selection) -> int:
    """Wait for a change to the selected records, and return their tables' index.

    A caller can tell when they change, so select none that it may not know of.
    """
    if seen := _seen(request):
        await _wait(request, selections, lambda: last_change(request, selections) > seen)
    return _index(selections)


async def watch_tables(request: ApiRequest, *tables: Table[Any, Any]) -> int:
    """Wait for any change to the tables, and return their index."""
    return await watch(request, *map(Selection, tables))


async def watch_records(
    request: ApiRequest, visible: Callable[[], Collection[Record]], *selections: Selection
) -> int:
    """Like `watch`, but only a change to what `visible` gives of the selections ends the wait."""

    def fingerprint() -> tuple[int, int]:
        found = visible()
        return len(found), max(map(_modify_index, found), default=0)

    if (seen := _seen(request)) and _index(selections) <= seen:
        before = fingerprint()
        await _wait(
            request, selections, lambda: _index(selections) > seen and fingerprint() != before
        )
    return _index(selections)


async def watch_record(request: ApiRequest, table: Table[K, R], key: K, noun: str) -> tuple[R, int]:
    """Wait for a change to one record, and return it with its index."""
    if seen := _seen(request):
        selections = [one_record(table, key)]

        def is_newer() -> bool:
            record = table.get(key)
            return (_modify_index(record) if record else last_change(request, selections)) > seen

        await _wait(request, selections, is_newer)
    if (record := table.get(key)) is None:
        raise RecordMissing(f"{noun} not found", table.index)
    return record, _modify_index(record)


def last_change(request: ApiRequest, selections: Sequence[Selection]) -> int:
    """An index after which none of the selected records has changed."""
    return _watchers(request).last_change(selections)


def _seen(request: ApiRequest) -> int:
    """The request's `index`, once its other parameters for blocking have proved valid."""
    if not request.query:
        return 0
    request.flag("stale")  # `relaying.selection` acts on it
    seen, _ = request.integer("index"), request.wait_seconds
    return seen


def _index(selections: Sequence[Selection]) -> int:
    return max(each.table.index for each in selections)


def _watchers(request: ApiRequest) -> Watchers:
    context = request.context
    context.watchers = context.watchers or Watchers(request.server.store)
    return context.watchers


async def _wait(
    request: ApiRequest, selections: Sequence[Selection], is_newer: Callable[[], bool]
) -> None:
    if is_newer():
        return
    with request.context.load.blocking_queries, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(request.wait_seconds):
            while not is_newer():
                await _watchers(request).next_change(selections)
                await request.context.pacer.pace()
