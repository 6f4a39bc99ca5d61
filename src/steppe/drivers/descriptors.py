"""Waiting on raw, non-blocking file descriptors: pipes, FIFOs and terminals alike."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator

_READ_BYTES = 32 * 1024


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


async def read(descriptor: int) -> bytes:
    loop = asyncio.get_running_loop()
    while True:
        try:
            return os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            await _ready(descriptor, loop.add_reader, loop.remove_reader)


async def write_some(descriptor: int, data: bytes) -> bytes:
    """Waits until some of the data can be written, and returns the rest."""
    loop = asyncio.get_running_loop()
    while True:
        try:
            return data[os.write(descriptor, data) :]
        except BlockingIOError:
            await _ready(descriptor, loop.add_writer, loop.remove_writer)


async def _ready(
    descriptor: int,
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], bool],
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
