"""Encoding a long list as JSON block by block, so that its body is never whole in memory."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import msgspec

from steppe.api.lists.pacing import RequestPacer
from steppe.api.lists.sorted_table import RecordBlock
from steppe.model.record import Record

R = TypeVar("R", bound=Record)
Block = TypeVar("Block")

CACHE_BYTES = 32 * 2**20
STALL_SECONDS = 60


class RowFormat(NamedTuple, Generic[R]):
    """How a list shows its records. Without `row`, they are shown whole."""

    row: Callable[[R], object] | None = None
    # Returns whatever the rows depend on besides the records. Without it, rows are not cached.
    inputs: Callable[[Sequence[R]], object] | None = None

    def rows(self, records: Sequence[R]) -> Sequence[object]:
        return list(map(self.row, records)) if self.row else records


class _CachedRows(NamedTuple):
    inputs: object
    text: bytes


class RowCache:
    """Caches each block's JSON, until the block is freed or the format's `inputs` change."""

    def __init__(self) -> None:
        self._cached: WeakKeyDictionary[RecordBlock[Any], _CachedRows] = WeakKeyDictionary()

    def text(self, block: RecordBlock[R], row_format: RowFormat[R]) -> bytes:
        if not row_format.inputs:
            return rows_text(block, row_format)
        inputs = row_format.inputs(block.records)
        if (cached := self._cached.get(block)) and cached.inputs == inputs:
            return cached.text
        text = rows_text(block, row_format)
        self._cached.pop(block, None)
        if len(text) + sum(len(each.text) for each in self._cached.values()) <= CACHE_BYTES:
            self._cached[block] = _CachedRows(inputs, text)
        return text


def rows_text(block: RecordBlock[R], row_format: RowFormat[R]) -> bytes:
    """The block's rows as JSON, each preceded by a comma."""
    return b"," + memoryview(msgspec.json.encode(row_format.rows(block.records)))[1:-1]


def _indented(text: bytes) -> bytes:
    return b"," + msgspec.json.format(b"[%b]" % text[1:], indent=4)[1:-2]


async def json_chunks(
    blocks: Sequence[Block],
    text_of: Callable[[Block], bytes],
    *,
    is_pretty: bool,
    pacer: RequestPacer,
    abort_connection: Callable[[], None],
) -> AsyncIterator[bytes]:
    """Yield the list's body. A stalled reader is disconnected, as it keeps old records alive."""
    loop = asyncio.get_running_loop()
    for block in blocks:
        await pacer.pace()
        text = _indented(text_of(block)) if is_pretty else text_of(block)
        watchdog = loop.call_later(STALL_SECONDS, abort_connection)
        try:
            yield b"[" + text[1:] if block is blocks[0] else text
        finally:
            watchdog.cancel()
    yield b"\n]\n" if is_pretty else b"]"
