"""Doing things at once. Unlike a TaskGroup, these raise an error as it is, not in a group."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def first(*work: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever ends first, the earlier argument in a tie."""
    async with _running(work) as tasks:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()


async def together(*work: Coroutine[Any, Any, None]) -> None:
    async with _running(work) as tasks:
        await asyncio.gather(*tasks)


@contextlib.asynccontextmanager
async def _running(work: Iterable[Coroutine[Any, Any, T]]) -> AsyncIterator[list[asyncio.Task[T]]]:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
