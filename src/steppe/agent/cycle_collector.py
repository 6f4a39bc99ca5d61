"""Scheduling Python's full garbage collections.

By default one runs whenever the objects have grown by a quarter. With thousands of node sessions,
each pauses the agent for a second.
"""

import asyncio
import gc
import sys
from typing import NoReturn

from steppe.base.loops import retry_forever

_YOUNG_OBJECTS, _NEVER = 2000, 2**31 - 1
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30, 900
# Pause a second for each this many blocks of heap. Collections then take about 0.2% of the time.
_BLOCKS_A_SECOND = 10_000


async def run_cycle_collector() -> NoReturn:
    """Leave only young objects to Python. The larger the heap, the rarer a full collection."""
    gc.set_threshold(_YOUNG_OBJECTS, _NEVER, _NEVER)
    await retry_forever("cycle collector", _collect_periodically)


async def _collect_periodically() -> NoReturn:
    paused = 0
    while True:
        await asyncio.sleep(_LEAST_PAUSE_SECONDS)
        paused += _LEAST_PAUSE_SECONDS
        is_due = paused >= min(sys.getallocatedblocks() / _BLOCKS_A_SECOND, _LONGEST_PAUSE_SECONDS)
        if is_due and gc.get_count()[1]:  # zero if no object has aged since the last collection
            gc.collect()
            paused = 0
