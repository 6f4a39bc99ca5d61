"""When Python looks for cycles among the agent's objects.

Left alone it looks at all of them whenever they have grown by a quarter, and with thousands of
sessions each look stops the agent for a good part of a second.
"""

import asyncio
import gc
import time
from typing import NoReturn

_YOUNG_OBJECTS, _YOUNG_ROUNDS, _NEVER = 10_000, 2, 2**31 - 1
_LEAST_PAUSE_SECONDS = 30
_SHARE_OF_TIME = 1 / 500


async def keep_collecting_cycles() -> NoReturn:
    """The young are left to Python. The old are looked at within a small share of the time."""
    gc.set_threshold(_YOUNG_OBJECTS, _YOUNG_ROUNDS, _NEVER)
    seconds = 0.0
    while True:
        await asyncio.sleep(max(_LEAST_PAUSE_SECONDS, seconds / _SHARE_OF_TIME))
        if gc.get_count()[2]:  # or none has grown old since the last look
            began = time.thread_time()
            gc.collect()
            seconds = time.thread_time() - began
