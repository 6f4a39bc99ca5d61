"""When Python looks for cycles among the agent's objects.

Left alone it looks at all of them whenever they have grown by a quarter, and with thousands of
sessions each look stops the agent for a second.
"""

import asyncio
import gc
import sys
from typing import NoReturn

from steppe.base.loops import retry_forever

_YOUNG_OBJECTS, _NEVER = 2000, 2**31 - 1
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30, 900
_BLOCKS_A_SECOND = 10_000  # of memory: at this pace the looks take about 0.2% of the time


async def keep_collecting_cycles() -> NoReturn:
    """The young are left to Python. The larger the agent, the less often the old are looked at."""
    gc.set_threshold(_YOUNG_OBJECTS, _NEVER, _NEVER)
    await retry_forever("cycle collector", _collect_periodically)


async def _collect_periodically() -> NoReturn:
    paused = 0
    while True:
        await asyncio.sleep(_LEAST_PAUSE_SECONDS)
        paused += _LEAST_PAUSE_SECONDS
        is_due = paused >= min(sys.getallocatedblocks() / _BLOCKS_A_SECOND, _LONGEST_PAUSE_SECONDS)
        if is_due and gc.get_count()[1]:  # or none has grown old since the last look
            gc.collect()
            paused = 0
