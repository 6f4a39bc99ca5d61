"""Totals over groups of records, each computed when it is first read and kept current after that.

A group that nobody asks about costs no memory, and no time at a restart or in a commit.
"""

from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, Protocol, TypeVar

from steppe.state.table import G, IndexFeed, R, Table


class Totals(Protocol):
    def update(self, old: Any, new: Any) -> None:
        """A record has been added, changed or removed. The one that does not exist is None."""


T = TypeVar("T", bound=Totals)


class OnDemandIndex(Generic[G, R, T]):
    def __init__(
        self,
        table: Table[Any, R],
        group_of: Callable[[R], G],
        members: Callable[[G], Collection[R]],
        new_totals: Callable[[], T],
    ) -> None:
        """A record must never change its group."""
        self._table, self._group_of, self._members = table, group_of, members
        self._new_totals = new_totals
        self._totals: dict[G, T] = {}
        self._feed: IndexFeed[Any, R] | None = None

    def __getitem__(self, group: G) -> T:
        self._feed = self._feed or self._table.observe(self._update, self._totals.clear)
        self._feed.catch_up()
        if (totals := self._totals.get(group)) is None:
            totals = self._new_totals()
            for record in (members := self._members(group)):
                totals.update(None, record)
            if members:
                self._totals[group] = totals
        return totals

    def forget(self, group: G) -> None:
        """Stop keeping totals that will not be read for long."""
        self._totals.pop(group, None)

    def _update(self, _: Hashable, old: R | None, new: R | None) -> None:
        record = new or old
        assert record
        if (totals := self._totals.get(group := self._group_of(record))) is None:
            return
        if new or self._members(group):
            totals.update(old, new)
        else:
            del self._totals[group]
