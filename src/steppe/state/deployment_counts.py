"""Running counts of each deployment's placed, healthy and canary allocations."""

from dataclasses import dataclass, field

from steppe.model.allocation import Allocation
from steppe.state.counts import add_count


@dataclass(slots=True)
class GroupCounts:
    """The counts of one task group in one deployment."""

    placed: int = 0
    unhealthy: int = 0
    # Live, healthy allocations. By name, a disconnected one and its replacement count as one.
    healthy_names: dict[str, int] = field(default_factory=dict)
    healthy_nodes: dict[str, int] = field(default_factory=dict)
    canaries: dict[str, Allocation] = field(default_factory=dict)

    def add(self, allocation: Allocation, times: int) -> None:
        self.placed += times
        if not (status := allocation.deployment_status):
            return
        if status.healthy is False:
            self.unhealthy += times
        elif status.healthy and allocation.is_live:
            add_count(self.healthy_names, allocation.name, times)
            add_count(self.healthy_nodes, allocation.node_id, times)
        if status.canary and times > 0:
            self.canaries[allocation.id] = allocation
        elif status.canary:
            del self.canaries[allocation.id]

    @property
    def healthy_canaries(self) -> int:
        ready = (each for each in self.canaries.values() if each.healthy and each.is_live)
        return len({(each.name, each.node_id) for each in ready})


_NONE = GroupCounts()


@dataclass(slots=True)
class DeploymentCounts:
    """The counts of one job's deployments, read as `counts[deployment_id, group_name]`."""

    _groups: dict[tuple[str, str], GroupCounts] = field(default_factory=dict)

    def __getitem__(self, key: tuple[str, str]) -> GroupCounts:
        return self._groups.get(key, _NONE)

    def update(self, old: Allocation | None, new: Allocation | None) -> None:
        if old and old.deployment_id:
            self._add(old, -1)
        if new and new.deployment_id:
            self._add(new, 1)

    def _add(self, allocation: Allocation, times: int) -> None:
        key = allocation.deployment_id, allocation.task_group
        group = self._groups.get(key) or self._groups.setdefault(key, GroupCounts())
        group.add(allocation, times)
        if not group.placed:
            del self._groups[key]
