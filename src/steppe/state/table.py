"""Tables of records by key, and the indexes that are derived from them.

An index is brought up to date when it is read, not when the table changes. So a change that is
undone before any read costs it nothing, and a large commit can be indexed after it has appeared.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from itertools import islice
from typing import Generic, TypeVar

from steppe.base.loops import report_fault
from steppe.model.record import Record

K = TypeVar("K", bound=Hashable)
G = TypeVar("G", bound=Hashable)
R = TypeVar("R", bound=Record)


class BrokenIndex(Exception):
    """An index cannot be built, because its code raises on one of the table's records."""


class IndexFeed(Generic[K, R]):
    """Passes a table's changes to one index, and rebuilds the index if its code raises."""

    def __init__(
        self,
        table: "Table[K, R]",
        update: Callable[[K, R | None, R | None], None],
        reset: Callable[[], None],
    ) -> None:
        self._table, self._update, self._reset = table, update, reset
        self.pending: dict[K, R | None] = {}  # the changed records, as the index last saw them
        self._is_broken = False

    def catch_up(self, most: int | None = None) -> None:
        """Apply the waiting changes, or `most` of them. Raises BrokenIndex."""
        if not (pending := self.pending):
            return
        if self._is_broken:
            self._rebuild()
            return
        if most is None or len(pending) <= most:
            self.pending = {}
        else:
            pending = {key: pending.pop(key) for key in list(islice(pending, most))}
        current, update = self._table.get, self._update
        try:
            for key, old in pending.items():
                if (new := current(key)) is not old:
                    update(key, old, new)
        except Exception as error:  # the index may be half updated
            report_fault("indexing", error, self._table.name)
            self._rebuild()

    def _rebuild(self) -> None:
        self._reset()
        for record in self._table:
            key = self._table.key_of(record)
            try:
                self._update(key, None, record)
            except Exception as error:
                # With a change left waiting, every read tries again and none sees this index.
                self._is_broken, self.pending = True, {key: None}
                self._table.on_broken(self)
                raise BrokenIndex(
                    f"record {key} of {self._table.name} cannot be indexed ({type(error).__name__})"
                ) from error
        self._is_broken, self.pending = False, {}


class Table(Generic[K, R]):
    """Records of one kind, by key. Read it freely; change it only through a transaction."""

    def __init__(self, name: str, kind: type[R], key_of: Callable[[R], K]) -> None:
        self.name, self.kind, self.key_of = name, kind, key_of
        self.index = 0  # of the last commit that touched it
        self.feeds: list[IndexFeed[K, R]] = []
        self.on_broken: Callable[[IndexFeed[K, R]], None] = lambda _: None
        self._records: dict[K, R] = {}
        self.get: Callable[[K], R | None] = self._records.get

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[R]:
        return iter(self._records.values())

    def __getitem__(self, key: K) -> R:
        return self._records[key]

    def __contains__(self, key: object) -> bool:
        return key in self._records

    def observe(
        self, update: Callable[[K, R | None, R | None], None], reset: Callable[[], None]
    ) -> IndexFeed[K, R]:
        """Attach an index, which must call the feed's `catch_up` before each read.

        `update` gets each change as (key, old, new), and also the undoing of one. `reset` empties
        the index for a rebuild.
        """
        self.feeds.append(feed := IndexFeed(self, update, reset))
        return feed

    def set(self, key: K, record: R | None) -> None:
        old = self._records.get(key)
        if record is None:
            self._records.pop(key, None)
        else:
            self._records[key] = record
        for feed in self.feeds:
            feed.pending.setdefault(key, old)

    def set_all(self, records: Mapping[K, R | None]) -> None:
        stored = self._records
        olds = dict(zip(records, map(stored.get, records), strict=True))
        for feed in self.feeds:
            feed.pending = olds | feed.pending
        for key, record in records.items():
            if record is None:
                stored.pop(key, None)
            else:
                stored[key] = record


class Index(Generic[G, R]):
    """A table's records by group. A record for which `group_of` gives None is left out."""

    def __init__(self, table: Table[K, R], group_of: Callable[[R], G | None]) -> None:
        self._group_of = group_of
        self._groups: dict[G, dict[Hashable, R]] = {}
        self._feed = table.observe(self._update, self._groups.clear)

    def __getitem__(self, group: G) -> Collection[R]:
        """A live view. Copy it before changing the table, and ask again afterwards."""
        self._feed.catch_up()
        members = self._groups.get(group)
        return members.values() if members else ()

    def groups(self) -> Collection[G]:
        self._feed.catch_up()
        return self._groups.keys()

    def _update(self, key: Hashable, old: R | None, new: R | None) -> None:
        before = None if old is None else self._group_of(old)
        after = None if new is None else self._group_of(new)
        groups = self._groups
        if before is not None and before != after:
            del groups[before][key]
            if not groups[before]:
                del groups[before]
        if new is not None and after is not None:
            (groups.get(after) or groups.setdefault(after, {}))[key] = new
