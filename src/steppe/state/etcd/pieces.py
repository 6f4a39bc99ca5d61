"""Compressing journal entries in pieces, so that a large state is never unpacked all at once."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec

from steppe.state.journal import JournalEntry
from steppe.state.steps import Steps, slices

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

_decode = msgspec.msgpack.Decoder(list[JournalEntry]).decode


def pack(entries: Sequence[JournalEntry]) -> list[bytes]:
    return list(map(_compress, slices(entries)))


def unpack(pieces: Sequence[bytes]) -> Steps[list[JournalEntry]]:
    entries: list[JournalEntry] = []
    for piece in pieces:
        if entries:
            yield
        entries += _expand(piece)
    return entries


def newest(pieces: Sequence[bytes]) -> Steps[list[JournalEntry]]:
    """The last value of every record that has not been deleted."""
    parts = yield from _deduplicate(pieces, list)
    return [entry for part in parts for entry in part]


def compact(pieces: Sequence[bytes]) -> Steps[list[bytes]]:
    """Like `newest`, but the result is compressed into pieces again."""
    return _deduplicate(pieces, _compress)


def _deduplicate(
    pieces: Sequence[bytes], keep: Callable[[list[JournalEntry]], T]
) -> Steps[list[T]]:
    """Keep each record's last value. It reads backwards, so it need remember only keys."""
    seen: dict[str, set[str]] = {}
    parts: list[T] = []
    for part in slices(_backwards(pieces)):
        survivors = []
        for entry in part:
            if entry.key not in (keys := seen.setdefault(entry.table, set())):
                keys.add(entry.key)
                if entry.value is not None:
                    survivors.append(entry)
        if survivors:
            parts.append(keep(survivors[::-1]))
        yield
    return parts[::-1]


def _backwards(pieces: Sequence[bytes]) -> Iterator[JournalEntry]:
    for piece in reversed(pieces):
        yield from reversed(_expand(piece))


def _compress(entries: list[JournalEntry]) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(entries))


def _expand(piece: bytes) -> list[JournalEntry]:
    return _decode(zstd.decompress(piece))
