"""When a plan has worked for long enough to let the event loop take a turn."""

from collections.abc import Iterator

# What each kind of work costs, in about as many microseconds.
GLANCE, EDIT, ATTEMPT = 2, 10, 25
STEP = 6250


class Pace:
    def __init__(self) -> None:
        self._spent = 0

    def is_due(self, cost: int) -> bool:
        self._spent += cost
        if self._spent < STEP:
            return False
        self._spent = 0
        return True

    def spend(self, cost: int) -> Iterator[None]:
        if self.is_due(cost):
            yield
