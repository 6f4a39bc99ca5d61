"""A running store for a test, and a record of the faults that Steppe reports."""

import asyncio
import contextlib
import time
from random import Random
from unittest import mock

from steppe.base import loops
from steppe.state.store import Store


@contextlib.asynccontextmanager
async def running(journal):
    with contextlib.closing(journal):
        store = Store(journal, time.time_ns, Random(1))
        async with asyncio.TaskGroup() as tasks:
            writer = tasks.create_task(store.run())
            yield store
            writer.cancel()


@contextlib.contextmanager
def reported_faults():
    """Gives a list that fills with the name of each loop that reports a fault.

    They reach neither the log, where the simulator would object, nor another test's health check.
    """
    names = []
    log = mock.Mock(error=lambda _, title, **__: names.append(title.partition(" (")[0]))
    with mock.patch.multiple(loops, log=log, _faults={}):
        yield names
