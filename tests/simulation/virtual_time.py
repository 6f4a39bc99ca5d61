"""An event loop that never waits: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import itertools
import selectors
from functools import partial

from steppe.model.time import SECOND

EPOCH = 1_800_000_000 * SECOND


class _JumpingSelector(selectors.SelectSelector):
    """Advances the clock by the time for which a real selector would block."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class _NumberedTask(asyncio.Task):
    """A TaskGroup cancels its tasks in the order of a set, which must not depend on addresses."""

    def __init__(self, number, *args, **kwargs):
        self._number = number
        super().__init__(*args, **kwargs)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)
        numbers = itertools.count()
        self.set_task_factory(
            lambda loop, work, **options: _NumberedTask(next(numbers), work, loop=loop, **options)
        )

    def time(self):
        return self._jumping.now

    def run_in_executor(self, executor, function, *arguments):
        """Work for a thread is done at once, and its result comes a millisecond later."""
        outcome = self.create_future()
        try:
            deliver = partial(outcome.set_result, function(*arguments))
        except Exception as error:
            deliver = partial(outcome.set_exception, error)
        self.call_later(0.001, lambda: outcome.cancelled() or deliver())
        return outcome


def seconds():
    return asyncio.get_running_loop().time()


def clock():
    return EPOCH + int(seconds() * SECOND)
