"""Converting between commits and journal entries.

A commit is stored as its changed records, then the new index of each changed table, and last the
new index of the state, which marks its end.
"""

import asyncio
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from steppe.model.allocation import Allocation
from steppe.model.job import Job
from steppe.model.task_state import encode_record
from steppe.state.interning import JobInterner, decode_allocation
from steppe.state.journal import JournalEntry, UnusableJournal, damaged_record, unindexable_record
from steppe.state.steps import SLICE, slices
from steppe.state.table import BrokenIndex, IndexFeed, Table
from steppe.state.tables import State
from steppe.state.transaction import Change, Commit

INDEX = "index"  # a pseudo-table of indexes: by table name, and the state's under ""
_RESTORE = JournalEntry("restore", "", None)  # marks a restore. As a deletion, it stores nothing


def encode(commit: Commit) -> list[JournalEntry]:
    return [*map(_entry, commit.changes), *_marks(commit)]


async def encode_cooperatively(commit: Commit) -> list[JournalEntry]:
    entries: list[JournalEntry] = []
    for start in range(0, len(commit.changes), SLICE):
        entries += map(_entry, commit.changes[start : start + SLICE])
        await asyncio.sleep(0)
    return entries + _marks(commit)


def load(entries: Iterable[JournalEntry]) -> State:
    """Build the state from a journal's records. Raises UnusableJournal."""
    state, interner = State(), JobInterner()
    indexes: dict[str, int] = {}
    for name, run in groupby(entries, itemgetter(0)):
        if name == INDEX:
            indexes |= {entry.key: _decode(entry, int) for entry in run}
            continue
        table = _table(state, name)
        for part in slices(run):  # indexed while they are still in the processor's cache
            records = [_record(table, entry, interner) for entry in part]
            table.set_all(dict(zip(map(table.key_of, records), records, strict=True)))
            for feed in table.feeds:
                catch_up_or_stop(feed)
    state.index = indexes.get("", 0)
    for name, table in state.tables.items():
        table.index = indexes.get(name, 0)
    return state


def catch_up_or_stop(feed: IndexFeed[Any, Any]) -> None:
    """Update an index of a table that holds only stored records. Raises UnusableJournal."""
    try:
        feed.catch_up()
    except BrokenIndex as error:
        raise unindexable_record(error) from error


async def decode(state: State, entries: Sequence[JournalEntry]) -> Commit:
    """Decode the one commit that comes next after `state`."""
    changes = await _changes(state, entries)
    return Commit(_decode(entries[-1], int), tuple(changes), state.index, _RESTORE in entries)


def ends_commit(entry: JournalEntry) -> bool:
    return entry.table == INDEX and not entry.key


def split(entries: Sequence[JournalEntry]) -> Iterable[Sequence[JournalEntry]]:
    """Split a batch's entries into those of each commit."""
    start = 0
    for end, entry in enumerate(entries, 1):
        if ends_commit(entry):
            yield entries[start:end]
            start = end


async def difference(
    state: State, entries: Sequence[JournalEntry]
) -> tuple[Commit, dict[str, int]]:
    """The commit that turns `state` into a later, complete state, and the latter's indexes."""
    indexes = {each.key: _decode(each, int) for each in entries if each.table == INDEX}
    later = await _changes(state, entries)
    changes = [each for each in later if not each.old or _is_changed(each)]
    kept = {(table.name, key) for table, key, _, _ in later}
    for name, table in state.tables.items():
        keys = (key for key in map(table.key_of, table) if (name, key) not in kept)
        changes += (Change(table, key, table[key], None) for key in keys)
    return Commit(indexes.get("", 0), tuple(changes), state.index), indexes


def _is_changed(change: Change) -> bool:
    return bool(change.old.modify_index != change.new.modify_index)


def _entry(change: Change) -> JournalEntry:
    table, key, _, new = change
    text = key if isinstance(key, str) else msgspec.json.encode(key).decode()
    return JournalEntry(table.name, text, None if new is None else encode_record(new))


def _marks(commit: Commit) -> list[JournalEntry]:
    if not commit.changes:
        return []
    index, names = encode_record(commit.index), [table.name for table in commit.by_table]
    return [_RESTORE] * commit.is_restore + [
        JournalEntry(INDEX, name, index) for name in (*names, "")
    ]


async def _changes(state: State, entries: Sequence[JournalEntry]) -> list[Change]:
    changes, interner = [], JobInterner()
    for count, entry in enumerate(entries, 1):
        if entry.table not in (INDEX, _RESTORE.table):
            changes.append(_change(state, entry, interner))
        if not count % SLICE:
            await asyncio.sleep(0)
    return changes


def _change(state: State, entry: JournalEntry, interner: JobInterner) -> Change:
    table = _table(state, entry.table)
    if entry.value is None:
        key = _deleted_key(table, entry.key)
        return Change(table, key, table.get(key), None)
    key = table.key_of(new := _record(table, entry, interner))
    return Change(table, key, table.get(key), new)


def _table(state: State, name: str) -> Table[Any, Any]:
    if (table := state.tables.get(name)) is None:
        raise UnusableJournal(f'the state has a table "{name}" that is new: upgrade Steppe')
    return table


def _record(table: Table[Any, Any], entry: JournalEntry, interner: JobInterner) -> Any:
    if table.kind is Allocation:
        try:
            return decode_allocation(entry.key, entry.value or b"")
        except msgspec.DecodeError as error:
            raise damaged_record(entry, error) from error
    new = _decode(entry, table.kind)
    return interner.intern(new, table.get(table.key_of(new))) if table.kind is Job else new


def _deleted_key(table: Table[Any, Any], text: str) -> Hashable:
    return text if text in table else msgspec.json.decode(text, type=tuple)


def _decode(entry: JournalEntry, kind: type) -> Any:
    try:
        return _decoder(kind).decode(entry.value or b"")
    except msgspec.DecodeError as error:
        raise damaged_record(entry, error) from error


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
