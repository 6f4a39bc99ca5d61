"""Sort orders and page tokens. A token names the first record of the next page.

It is a position and not an offset, so no record repeats or is skipped when others come and go.
"""

import heapq
from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from steppe.api.lists.pacing import RequestPacer
from steppe.model.errors import Invalid

R = TypeVar("R")

_SORTED_AT_ONCE = 4096
_MERGED_AT_ONCE = 512
_NUMBERS = {"create_index", "priority", "severity", "submit_time", "modify_time"}  # fields


class SortOrder:
    """The order of a list, by some fields of its records."""

    def __init__(self, *fields: str) -> None:
        """Together the fields must be unique."""
        self.fields = fields
        self.position: Callable[[Any], Any] = attrgetter(*fields)

    async def sort(self, records: Iterable[R], pacer: RequestPacer) -> list[R]:
        """Sort a copy of the records, in paced steps if there are many."""
        unsorted = list(records)
        if len(unsorted) <= _SORTED_AT_ONCE:
            return self._sorted(unsorted)
        runs = [self._sorted(run) async for run in pacer.slices(unsorted, _SORTED_AT_ONCE)]
        ordered: list[R] = []
        merged = heapq.merge(*runs, key=self.position)
        while len(ordered) < len(unsorted):
            await pacer.pace()
            ordered += islice(merged, _MERGED_AT_ONCE)
        return ordered

    def token(self, record: object) -> str:
        """The page token for a record. It is escaped, since it travels in a header."""
        *first, last = (quote(str(getattr(record, field))) for field in self.fields)
        return ".".join([*(each.replace(".", "%2E") for each in first), last])

    def parse(self, token: str) -> Any:
        """The position that a token names."""
        parts = map(unquote, token.split(".", len(self.fields) - 1))
        try:
            pairs = zip(self.fields, parts, strict=True)
            values = [int(part) if field in _NUMBERS else part for field, part in pairs]
        except ValueError as error:
            raise Invalid(f'parameter "next_token": "{token}" is not from this list') from error
        return tuple(values) if len(values) > 1 else values[0]

    def _sorted(self, records: list[R]) -> list[R]:
        for field in reversed(self.fields):  # quicker than comparing tuples
            records.sort(key=attrgetter(field))
        return records


BY_ID = SortOrder("id")
BY_NAME = SortOrder("name")
BY_NAMESPACE = SortOrder("namespace", "id")
BY_AGE = SortOrder("create_index", "id")
