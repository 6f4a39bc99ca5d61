"""A table's keys in order, so that the records under a prefix are found without a scan."""

from itertools import takewhile
from typing import Generic

from sortedcontainers import SortedList

from steppe.state.table import R, Table


class SortedKeys(Generic[R]):
    """An index of a table whose keys are a namespace and a name."""

    def __init__(self, table: Table[tuple[str, str], R]) -> None:
        self._table, self._keys = table, SortedList()
        self._feed = table.observe(self._update, self._keys.clear)

    def under(self, namespace: str, prefix: str) -> list[R]:
        """The namespace's records whose names begin with the prefix, by name."""
        self._feed.catch_up()
        following = self._keys.irange((namespace, prefix))
        keys = takewhile(lambda key: key[0] == namespace and key[1].startswith(prefix), following)
        return [self._table[key] for key in keys]

    def _update(self, key: tuple[str, str], old: R | None, new: R | None) -> None:
        if old is None:
            self._keys.add(key)
        elif new is None:
            self._keys.remove(key)
