"""Records by key, and the structures that are derived from them.

A derived structure catches up when it is read, so a change that is undone unseen costs it nothing,
and a large commit can appear at once and be digested afterwards.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from itertools import islice
from typing import Generic, TypeVar

from steppe.model.record import Record

K = TypeVar("K", bound=Hashable)
G = TypeVar("G", bound=Hashable)
R = TypeVar("R", bound=Record)


class Feed(Generic[K, R]):
    """The changes that one derived structure has yet to hear of."""

    def __init__(
        self, records: Mapping[K, R], observer: Callable[[K, R | None, R | None], None]
    ) -> None:
        self._records, self._observer = records, observer
        self.behind: dict[K, R | None] = {}  # each record as the observer last saw it

    def catch_up(self, most: int | None = None) -> None:
        if not (behind := self.behind):
            return
        if most is None or len(behind) <= most:
            self.behind = {}
        else:
            behind = {key: behind.pop(key) for key in list(islice(behind, most))}
        current, observer = self._records.get, self._observer
        for key, old in behind.items():
            if (new := current(key)) is not old:
                observer(key, old, new)


class Table(Generic[K, R]):
    """Read it freely; change it only through a transaction."""

    def __init__(self, name: str, kind: type[R], key_of: Callable[[R], K]) -> None:
        self.name, self.kind, self.key_of = name, kind, key_of
        self.index = 0  # of the last commit that touched it
        self.feeds: list[Feed[K, R]] = []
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

    def observe(self, observer: Callable[[K, R | None, R | None], None]) -> Feed[K, R]:
        """It hears each (key, old, new), undone ones too. Catch up before reading what it keeps."""
        self.feeds.append(feed := Feed(self._records, observer))
        return feed

    def set(self, key: K, record: R | None) -> None:
        old = self._records.get(key)
        if record is None:
            self._records.pop(key, None)
        else:
            self._records[key] = record
        for feed in self.feeds:
            feed.behind.setdefault(key, old)

    def set_all(self, records: Mapping[K, R | None]) -> None:
        stored = self._records
        olds = dict(zip(records, map(stored.get, records), strict=True))
        for feed in self.feeds:
            feed.behind = olds | feed.behind
        for key, record in records.items():
            if record is None:
                stored.pop(key, None)
            else:
                stored[key] = record


class Index(Generic[G, R]):
    """A table's records by group. One for which `group_of` gives None is left out."""

    def __init__(self, table: Table[K, R], group_of: Callable[[R], G | None]) -> None:
        self._group_of = group_of
        self._groups: dict[G, dict[Hashable, R]] = {}
        self._feed = table.observe(self._update)

    def __getitem__(self, group: G) -> Collection[R]:
        """A view: copy it before changing the table, and ask again afterwards."""
        self._feed.catch_up()
        members = self._groups.get(group)
        return members.values() if members else ()

    def groups(self) -> Collection[G]:
        self._feed.catch_up()
        return self._groups.keys()

    def _update(self, key: Hashable, old: R | None, new: R | None) -> None:
        before = None if old is None else self._group_of(old)
        after = None if new is None else self._group_of(new)
        if before is not None and before != after:
            del self._groups[before][key]
            if not self._groups[before]:
                del self._groups[before]
        if new is not None and after is not None:
            self._groups.setdefault(after, {})[key] = new
