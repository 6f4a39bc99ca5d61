"""Long computations as generators, which yield wherever the event loop may run other work."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Steps: TypeAlias = Generator[None, None, T]

SLICE = 500  # records to handle between two yields


async def run_cooperatively(
    steps: Steps[T], pause: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        await pause()


def slices(items: Iterable[T], size: int = SLICE) -> Iterator[list[T]]:
    remaining = iter(items)
    while part := list(islice(remaining, size)):
        yield part


def run_at_once(steps: Steps[T]) -> T:
    """For use inside a transaction, which cannot yield."""
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
