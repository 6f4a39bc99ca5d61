"""Cutting long work into batches, so that no transaction holds up the server for long."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_RECORDS = 500


def batches(items: Iterable[T], records_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group items into about 500 records each. `records_of` counts an item's related records."""
    batch, records = [], 0
    for item in items:
        batch.append(item)
        records += 1 + records_of(item)
        if records >= _RECORDS:
            yield batch
            batch, records = [], 0
    if batch:
        yield batch
