"""Long work as a generator, which yields wherever the event loop may take a turn."""

import asyncio
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Steps: TypeAlias = Generator[None, None, T]

SLICE = 500  # records between two turns of the event loop


async def run_cooperatively(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        await asyncio.sleep(0)


def slices(items: Iterable[T], size: int = SLICE) -> Iterator[list[T]]:
    remaining = iter(items)
    while part := list(islice(remaining, size)):
        yield part
