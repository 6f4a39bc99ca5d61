"""Which of a job's copies are in service, for whatever is about to take one out."""

from collections import defaultdict
from dataclasses import dataclass, field

from steppe.model.allocation import Allocation
from steppe.state.counts import add_count


@dataclass(slots=True)
class GroupAvailability:
    available: dict[str, int] = field(default_factory=dict)  # how many have each name
    # By ID: the wanted copies that are unavailable, or that run beside the one they succeed.
    unsettled: dict[str, Allocation] = field(default_factory=dict)


class Availability:
    """One job's, read by the name of a group."""

    def __init__(self) -> None:
        self._groups: dict[str, GroupAvailability] = defaultdict(GroupAvailability)

    def __getitem__(self, group: str) -> GroupAvailability:
        return self._groups[group]

    def update(self, old: Allocation | None, new: Allocation | None) -> None:
        if old:
            group = self[old.task_group]
            group.unsettled.pop(old.id, None)
            if old.is_available:
                add_count(group.available, old.name, -1)
        if new and new.is_wanted and new.client_status != "complete":
            group = self[new.task_group]
            if is_available := new.is_available:
                add_count(group.available, new.name, 1)
            if new.succeeds or not is_available:
                group.unsettled[new.id] = new
