"""Transactions and commits: puts and deletes under one index, which can be undone and redone."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from steppe.model.time import Instant
from steppe.state.steps import SLICE
from steppe.state.table import K, R, Table
from steppe.state.tables import State


class Change(NamedTuple):
    table: Table[Any, Any]
    key: Hashable
    old: Any  # None if it is new
    new: Any  # None if it is deleted


_table, _key_and_new, _old_and_new = itemgetter(0), itemgetter(1, 3), itemgetter(2, 3)


@dataclass(frozen=True, slots=True)
class Commit:
    """The changes of one transaction, or of several that were merged."""

    index: int
    changes: tuple[Change, ...]
    follows: int = 0  # the state's index before this commit
    is_restore: bool = False
    by_table: dict[Table[Any, Any], list[Change]] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "by_table", {})
        for table, changes in groupby(self.changes, _table):
            self.by_table.setdefault(table, []).extend(changes)

    def of(self, table: Table[K, R]) -> list[tuple[R | None, R | None]]:
        """The (old, new) pairs of one table."""
        changes = self.by_table.get(table)
        return list(map(_old_and_new, changes)) if changes else []


def merged(commits: Sequence[Commit]) -> Commit:
    """Merge consecutive commits into one, in which a record may change more than once."""
    if len(commits) == 1:
        return commits[0]
    changes = tuple(chain.from_iterable(each.changes for each in commits))
    is_restore = any(each.is_restore for each in commits)
    return Commit(commits[-1].index, changes, commits[0].follows, is_restore)


class Transaction:
    """A set of writes. They go straight to `state`, so later reads in the transaction see them."""

    def __init__(self, state: State, now: Instant, rng: Random) -> None:
        self.state, self.now, self.rng = state, now, rng
        self.index, self._follows = state.index + 1, state.index
        self.is_restore = False
        self._changes: dict[Table[Any, Any], dict[Hashable, Change]] = defaultdict(dict)

    def put(self, table: Table[K, R], record: R) -> R:
        """Store the record with its indexes and times filled in, and return the stored version."""
        key = table.key_of(record)
        old = table.get(key)
        stamped: R = self._stamp(record, old)
        self._set(table, key, old, stamped)
        return stamped

    def delete(self, table: Table[K, R], key: K) -> None:
        if (old := table.get(key)) is not None:
            self._set(table, key, old, None)

    def begin_restore(self, index: int) -> None:
        """Mark this as a restore, with an index above the snapshot's.

        Summaries and registrations are then not updated automatically: the caller must do that.
        """
        self.index, self.is_restore = max(self.index, index + 1), True

    def restore(self, table: Table[K, R], records: Iterable[R]) -> None:
        """Replace all of the table's records. They keep their times and their create index."""
        wanted: dict[K, Any] = {table.key_of(record): record for record in records}
        for key in [key for key in map(table.key_of, table) if key not in wanted]:
            self.delete(table, key)
        for key, record in wanted.items():
            if record != (old := table.get(key)):
                self._set(table, key, old, replace(record, modify_index=self.index))

    @property
    def has_changes(self) -> bool:
        return any(self._changes.values())

    def changes_to(self, table: Table[Any, Any]) -> list[Change]:
        changes = self._changes.get(table)
        return list(changes.values()) if changes else []

    def commit(self, beside: "Transaction | None" = None) -> Commit:
        """The changes so far, after those of `beside`. It does not end the transaction."""
        changes = list(beside.commit().changes) if beside else []
        for of_table in self._changes.values():
            changes += of_table.values()
        return Commit(self.index, tuple(changes), self._follows, self.is_restore)

    def _set(self, table: Table[K, R], key: K, old: R | None, new: R | None) -> None:
        self._note(table, key, old, new)
        table.set(key, new)

    def _note(self, table: Table[K, R], key: K, old: R | None, new: R | None) -> None:
        if self.state.disabled_features:
            self.state.check_storable(new)
        changes = self._changes[table]
        if key in changes:
            old = changes[key].old
        if old is None and new is None:
            del changes[key]
        else:
            changes[key] = Change(table, key, old, new)

    def _stamp(self, record: Any, old: Any) -> Any:
        index, now = self.index, self.now
        created = record.create_index or (old.create_index if old else index)
        if not hasattr(record, "modify_time"):
            return replace(record, create_index=created, modify_index=index)
        began = old.create_time if old else now
        return replace(
            record, create_index=created, modify_index=index, create_time=began, modify_time=now
        )


class BulkWrite(Transaction):
    """Writes that stay off the tables, so they can be built across yields. No read sees them."""

    def _set(self, table: Table[K, R], key: K, old: R | None, new: R | None) -> None:
        self._note(table, key, old, new)


def undo(state: State, commit: Commit) -> None:
    for table, key, old, _ in commit.changes:
        table.set(key, old)
    state.index = commit.follows


def apply(state: State, commit: Commit) -> None:
    for table, changes in commit.by_table.items():
        if len(changes) > SLICE:
            table.set_all(dict(map(_key_and_new, changes)))
        else:
            for _, key, _, new in changes:
                table.set(key, new)
        table.index = commit.index
    state.index = commit.index
