"""Decides when a long plan yields to the event loop. It counts work, so it needs no clock."""

from collections.abc import Iterator

# The rough cost in microseconds of looking at, editing and placing one allocation.
SCAN_COST, EDIT_COST, PLACEMENT_COST = 2, 10, 25
COST_PER_YIELD = 6250


class YieldPacer:
    """Adds up the cost of the work done, and asks for a yield after each `COST_PER_YIELD`."""

    def __init__(self) -> None:
        self._spent = 0

    def should_yield(self, cost: int) -> bool:
        """Add the cost, and return whether the caller should yield now."""
        self._spent += cost
        if self._spent < COST_PER_YIELD:
            return False
        self._spent = 0
        return True

    def spend(self, cost: int) -> Iterator[None]:
        if self.should_yield(cost):
            yield
