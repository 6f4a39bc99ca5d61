"""How good a node is for the next copy of a group. The higher the sum of its terms, the better."""

from collections.abc import Iterable

from steppe.model.cluster import Algorithm
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import NodeScore
from steppe.model.node import Node
from steppe.scheduler.constraints import affinities, meets
from steppe.scheduler.demand import Demand
from steppe.scheduler.spread import Spreads
from steppe.state.usage import NodeUsage

RESCHEDULE_PENALTY = -1.0


class Scorer:
    def __init__(
        self,
        job: Job,
        group: TaskGroup,
        demand: Demand,
        algorithm: Algorithm,
        nodes: Iterable[Node],
    ) -> None:
        self._demand, self._algorithm, self._count = demand, algorithm, max(group.count, 1)
        self._affinities = affinities(job, group)
        self._weights = sum(abs(each.weight) for each in self._affinities)
        self._copies: dict[str, int] = {}  # by node
        self.spreads = Spreads([*job.spreads, *group.spreads], group.count, nodes)
        self._is_spread = bool(self.spreads)
        # The same divisor on every node, so that the scores of two copies can be compared.
        self._rewards = 1 + bool(self._weights) + self._is_spread

    def add(self, node: Node, times: int = 1) -> None:
        """Count a copy of the group. With `times=-1`, forget it."""
        self._copies[node.id] = self._copies.get(node.id, 0) + times
        self.spreads.add(node, times)

    def own(self, node: Node, usage: NodeUsage) -> float:
        """The terms that copies on other nodes do not change."""
        return self._fullness(node, usage) + self._crowding(node) + self._affinity(node)

    def ceiling(self, node: Node, usage: NodeUsage) -> float:
        """What those would be with no copy on the node."""
        return self._fullness(node, usage) + self._affinity(node)

    def total(self, node: Node, usage: NodeUsage) -> float:
        return self.own(node, usage) + self.spreads.score(self.spreads.values(node))

    def record(self, node: Node, usage: NodeUsage, *, penalized: bool) -> NodeScore:
        scores = {
            "binpack": self._fullness(node, usage),
            "job-anti-affinity": self._crowding(node),
            "node-affinity": self._affinity(node),
            "node-reschedule-penalty": RESCHEDULE_PENALTY if penalized else 0.0,
        }
        if self._is_spread:
            scores["allocation-spread"] = _clamp(self.spreads.score(self.spreads.values(node)))
        overall = _clamp(sum(scores.values()) / self._rewards)
        return NodeScore(node_id=node.id, norm_score=overall, scores=scores)

    def _fullness(self, node: Node, usage: NodeUsage) -> float:
        """From 0 to 1. The powers favour a node that fills up in both dimensions alike."""
        free_cpu = 1 - (usage.cpu + self._demand.cpu_on(node)) / max(node.usable_cpu, 1)
        free_memory = 1 - (usage.memory_mb + self._demand.memory_mb) / max(node.usable_memory_mb, 1)
        emptiness: float = (10.0**free_cpu + 10.0**free_memory - 2) / 18
        return emptiness if self._algorithm == "spread" else 1 - emptiness

    def _crowding(self, node: Node) -> float:
        copies = self._copies.get(node.id)
        return -(copies + 1) / self._count if copies else 0.0

    def _affinity(self, node: Node) -> float:
        if not self._weights:
            return 0.0
        return sum(each.weight for each in self._affinities if meets(node, each)) / self._weights


def _clamp(score: float) -> float:
    return -1.0 if score < -1 else 1.0 if score > 1 else score
