"""Scores a node for a group's next allocation: bin packing, affinities and spread."""

from collections.abc import Iterable, Iterator
from itertools import filterfalse

from steppe.model.cluster import Algorithm
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import NodeScore
from steppe.model.node import Node
from steppe.scheduler.constraints import affinities, meets
from steppe.scheduler.pacing import RULE_COST, YieldPacer
from steppe.scheduler.resources import GroupResources
from steppe.scheduler.spread import Spreads
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

RESCHEDULE_PENALTY = -1.0

_TERMS = (
    "binpack", "job-anti-affinity", "node-affinity", "node-reschedule-penalty", "allocation-spread",
)  # fmt: skip


class Scorer:
    """Scores nodes for one group. The highest sum of terms wins."""

    def __init__(
        self,
        job: Job,
        group: TaskGroup,
        resources: GroupResources,
        algorithm: Algorithm,
        nodes: Iterable[Node],
        pacer: YieldPacer,
    ) -> None:
        self._resources, self._algorithm, self._count = resources, algorithm, max(group.count, 1)
        self._affinities = affinities(job, group)
        self._weights = sum(abs(each.weight) for each in self._affinities)
        self._copies: dict[str, int] = {}  # by node
        self._affinity_of: dict[str, float] = {}  # by node
        self._pacer = pacer
        self.spreads = Spreads([*job.spreads, *group.spreads], group.count, nodes, pacer)
        self._is_spread = bool(self.spreads)
        # The same divisor on every node, so that two allocations' scores can be compared.
        self._divisor = 1 + bool(self._weights) + self._is_spread

    def start_with(self, state: State, copies: dict[str, int]) -> None:
        """Take over the count of the group's live allocations on each node."""
        self._copies = copies
        self.spreads.add_all(state, copies)

    def without_copies(self, node_ids: list[str]) -> Iterator[str]:
        return filterfalse(self._copies.__contains__, node_ids)

    def fewest_copies_first(self, node_ids: list[str]) -> Iterator[str]:
        copies = self._copies
        yield from self.without_copies(node_ids)
        yield from sorted(filter(copies.__contains__, node_ids), key=copies.__getitem__)

    def add(self, node: Node, times: int = 1) -> None:
        """Count an allocation of the group. With `times=-1`, uncount it."""
        self._copies[node.id] = self._copies.get(node.id, 0) + times
        self.spreads.add(node, times)

    def node_score(self, node: Node, usage: NodeUsage) -> float:
        """The score without spread, so the part that allocations on other nodes do not change."""
        return self.base_score(node, usage) + self.anti_affinity(node.id)

    def base_score(self, node: Node, usage: NodeUsage) -> float:
        """What `node_score` would be if the node had no allocation of the group."""
        return self._binpack(node, usage) + self._affinity(node)

    def total(self, node: Node, usage: NodeUsage) -> float:
        return self.node_score(node, usage) + self.spreads.score(self.spreads.values(node))

    def preference(self, node: Node) -> float:
        """The part of the score that the job asks for, so without bin packing."""
        spread = self.spreads.score(self.spreads.values(node))
        return spread + self.anti_affinity(node.id) + self._affinity(node)

    def terms(self, node: Node, usage: NodeUsage, *, penalized: bool) -> tuple[float, ...]:
        """The score term by term, in the order of `_TERMS`."""
        penalty = RESCHEDULE_PENALTY if penalized else 0.0
        own = self._binpack(node, usage), self.anti_affinity(node.id), self._affinity(node), penalty
        if not self._is_spread:
            return own
        return *own, _clamp(self.spreads.score(self.spreads.values(node)))

    def record(self, node_id: str, terms: tuple[float, ...]) -> NodeScore:
        """The score as it is stored in an allocation's metrics."""
        overall = _clamp(sum(terms) / self._divisor)
        scores = dict(zip(_TERMS, terms, strict=False))
        return NodeScore(node_id=node_id, norm_score=overall, scores=scores)

    def _binpack(self, node: Node, usage: NodeUsage) -> float:
        """From 0 to 1. The exponents favour a node whose CPU and memory fill up evenly."""
        free_cpu = 1 - (usage.cpu + self._resources.cpu_on(node)) / max(node.usable_cpu, 1)
        free_memory = 1 - (usage.memory_mb + self._resources.memory_mb) / max(
            node.usable_memory_mb, 1
        )
        emptiness: float = (10.0**free_cpu + 10.0**free_memory - 2) / 18
        return emptiness if self._algorithm == "spread" else 1 - emptiness

    def anti_affinity(self, node_id: str) -> float:
        copies = self._copies.get(node_id)
        return -(copies + 1) / self._count if copies else 0.0

    def _affinity(self, node: Node) -> float:
        devices = self._resources.devices
        score = devices.affinity(node) if devices.requests else 0.0
        if not self._weights:
            return score
        if (affinity := self._affinity_of.get(node.id)) is None:
            met = sum(each.weight for each in self._affinities if meets(node, each))
            affinity = self._affinity_of[node.id] = met / self._weights
            self._pacer.charge(RULE_COST * len(self._affinities))
        return score + affinity


def _clamp(score: float) -> float:
    return -1.0 if score < -1 else 1.0 if score > 1 else score
