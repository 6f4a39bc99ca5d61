"""Decides when a long plan yields to the event loop. It counts work, so it needs no clock."""

from collections.abc import Iterator

from steppe.model.job import Job, TaskGroup

# The rough cost in microseconds of looking at, editing and placing one allocation.
SCAN_COST, EDIT_COST, PLACEMENT_COST = 2, 10, 25
RULE_COST = 0.5  # of applying one constraint, affinity or spread to one node
COST_PER_YIELD = 6250

_PART_COST = 4  # of giving one allocation one task's resources, or one port


def extra_placement_cost(job: Job, group: TaskGroup) -> float:
    """What placing one of the group's allocations costs beyond `PLACEMENT_COST`."""
    ports = sum(len(each.reserved_ports) + len(each.dynamic_ports) for each in group.networks)
    rules = len(job.constraints) + len(group.constraints)  # distinct ones apply to each placement
    return _PART_COST * (len(group.tasks) - 1 + ports) + RULE_COST * rules


class YieldPacer:
    """Adds up the cost of the work done, and asks for a yield after each `COST_PER_YIELD`."""

    def __init__(self) -> None:
        self._spent = 0.0

    def charge(self, cost: float) -> None:
        """Add the cost of work that cannot yield itself. The next `should_yield` counts it."""
        self._spent += cost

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
