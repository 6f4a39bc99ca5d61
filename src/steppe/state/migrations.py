"""Converting stored records between the formats of different releases.

Records in memory always have the newest form. While a journal is still in an older format, they
are converted up as they are read and down as they are written, so the older release can read it.
`migrate` ends that. The server's journal, etcd, the node's store and snapshots all go through here.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec

from steppe.state.journal import Journal, JournalEntry, damaged_record

log = logging.getLogger(__name__)

Document: TypeAlias = dict[str, Any]  # a record, under its stored names
Converter: TypeAlias = Callable[[Document], Document]


class Conversion(NamedTuple):
    up: Converter  # from the format before
    down: Converter  # and back to it


# By target format, and then by table. A format that only adds fields or tables needs no entry.
MIGRATIONS: dict[int, Mapping[str, Conversion]] = {}


async def migrate(journal: Journal, target: int) -> None:
    """Keep a copy, and then convert and stamp the journal in one transaction.

    Nothing else may write meanwhile. On Unavailable the journal is usable in the format it had.
    """
    if (source := journal.format) < target:
        copy = await journal.keep_copy()
        await journal.rewrite(target)
        log.info("migrated from format %d to %d; the earlier data is in %s", source, target, copy)


def convert(entries: Iterable[JournalEntry], source: int, target: int) -> Iterable[JournalEntry]:
    """The entries in another format, older or newer."""
    if source == target:
        return entries
    return (_converted(each, steps(each.table, source, target)) for each in entries)


def changed(entries: Iterable[JournalEntry], source: int, target: int) -> Iterator[JournalEntry]:
    """Like `convert`, but only the entries of tables that differ between the two formats."""
    for entry in entries:
        if needed := steps(entry.table, source, target):
            yield _converted(entry, needed)


def convert_batch(table: str, batch: bytes, source: int, target: int) -> bytes:
    """Convert an encoded list of one table's records, as a snapshot holds it."""
    if not (needed := steps(table, source, target)):
        return batch
    return msgspec.msgpack.encode([_apply(needed, each) for each in msgspec.msgpack.decode(batch)])


def steps(table: str, source: int, target: int) -> list[Converter]:
    low, high = sorted((source, target))
    between = (MIGRATIONS.get(number, {}) for number in range(low + 1, high + 1))
    conversions = [each[table] for each in between if table in each]
    if source < target:
        return [each.up for each in conversions]
    return [each.down for each in reversed(conversions)]


def _converted(entry: JournalEntry, needed: list[Converter]) -> JournalEntry:
    if not needed or entry.value is None:
        return entry
    try:
        document = msgspec.msgpack.decode(entry.value)
    except msgspec.DecodeError as error:
        raise damaged_record(entry, error) from error
    return entry._replace(value=msgspec.msgpack.encode(_apply(needed, document)))


def _apply(needed: list[Converter], document: Document) -> Document:
    for step in needed:
        document = step(document)
    return document
