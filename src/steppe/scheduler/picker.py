"""Picks the best node for each allocation of a group, without scoring every node every time.

Nodes that would score the same form a bucket (see `node_cache.py`). One node of each bucket is in
the ranking at a time: the one with the fewest copies of the group. It is checked when it reaches
the top, and is scored again only when its load changes.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from steppe.model.allocation import Allocation
from steppe.model.cluster import Algorithm, NodePoolScheduling
from steppe.model.features import SHARED_METRICS
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import AllocMetric, PlacedMetric
from steppe.model.node import Node
from steppe.scheduler.distinct import DistinctConstraints, UsageKey
from steppe.scheduler.feasibility import CandidateNodes
from steppe.scheduler.pacing import extra_placement_cost
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.preemption import eviction_cost, find_victims, may_preempt
from steppe.scheduler.ranking import Ranking
from steppe.scheduler.reservations import RESERVED
from steppe.scheduler.resources import GroupResources
from steppe.scheduler.scoring import RESCHEDULE_PENALTY, Scorer
from steppe.scheduler.spread import SpreadValues
from steppe.state.tables import State
from steppe.state.usage import NodeUsage


class NodeChoice(msgspec.Struct, frozen=True, gc=False):
    """A chosen node, and the allocations to preempt there."""

    node: Node
    victims: Sequence[Allocation] = ()


class _Queue(NamedTuple):
    """A bucket's remaining nodes. The next enters the ranking when the ranked one is scored."""

    node_ids: Iterator[str]
    values: SpreadValues
    base_score: float


class NodePicker:
    """Picks nodes for one version of a group.

    The caller must report to `count` every allocation that it places or stops meanwhile.
    """

    def __init__(
        self, builder: PlanBuilder, job: Job, group: TaskGroup, candidates: CandidateNodes
    ) -> None:
        self._builder, self._group = builder, group.name
        self._preempts = may_preempt(builder.state, builder.job)
        self.nodes, self.metric, self._node_cache, self.volumes, _ = candidates
        self._unscored = PlacedMetric(**asdict(self.metric))
        algorithm, oversubscribe = settings_for(builder.state, job)
        self.resources = GroupResources(group, self.volumes, oversubscribe=oversubscribe)
        samples = (self.nodes.get(each[0]) for each in self._node_cache.buckets.values())
        self.scorer = Scorer(
            job, group, self.resources, algorithm, filter(None, samples), builder.pacer
        )
        self._extra_cost = extra_placement_cost(job, group)
        builder.pacer.charge(self._extra_cost)
        self._distinct = DistinctConstraints(job, group)
        self._with_room: Ranking | None = None  # each is built when it is first needed
        self._by_eviction: Ranking | None = None
        self._blocked_nodes: dict[UsageKey, list[str]] = defaultdict(list)
        self._queues: dict[str, _Queue] = {}  # by the ID of the bucket's ranked node
        self._scored: set[str] = set()
        self._metrics: dict[tuple[float, ...], PlacedMetric] = {}  # by the terms of the score
        self._stale: dict[str, None] = {}  # nodes whose load has changed since the last pick
        self.scorer.start_with(builder.state, builder.live_by_node(group.name))
        for name in builder.group_names() if self._distinct else ():
            self._distinct.add_all(builder.state, name, builder.live_by_node(name))
        for each in builder.copies(group.name) if group.starts_first else ():
            if each.is_live and (old := builder.state.allocations.get(each.succeeds)):
                self.weigh(old, -1)

    def count(self, allocation: Allocation, times: int = 1) -> None:
        """Note a placed allocation, or with `times=-1` a stopped one.

        The builder's usage must already include the change.
        """
        self._builder.pacer.charge(self._extra_cost)
        if node := self._add(allocation.task_group, allocation.node_id, times):
            self._note_change(node, times)

    def weigh(self, allocation: Allocation, times: int) -> None:
        """Like `count`, but only for the scores: one that is about to leave is still there."""
        if node := self._builder.state.nodes.get(allocation.node_id):
            self.scorer.add(node, times)
            self._note_change(node, times)

    def _note_change(self, node: Node, times: int) -> None:
        self._stale[node.id] = None
        if times < 0:
            for key in self._distinct.usage_keys(node):
                for node_id in self._blocked_nodes.pop(key, ()):
                    self._rescore(node_id)
            if self._with_room:
                self._with_room.reconsider(self.scorer.spreads.values(node))

    def metric_on(self, node: Node, usage: NodeUsage, *, penalized: bool) -> PlacedMetric:
        """The metrics of a placement. Copies that scored the same share them, to save memory."""
        terms = self.scorer.terms(node, usage, penalized=penalized)
        if SHARED_METRICS in self._builder.state.disabled_features:
            return replace(self._unscored, scores=(self.scorer.record(node.id, terms),))
        if not (metric := self._metrics.get(terms)):
            metric = replace(self._unscored, scores=(self.scorer.record("", terms),))
            self._metrics[terms] = metric
        return metric

    def admits(self, node_id: str) -> bool:
        """Whether the constraints allow another allocation on the node."""
        return node_id in self.nodes and not self._distinct.violation(self.nodes[node_id])

    def has_room(self, node_id: str) -> bool:
        return not self._shortage(self.nodes[node_id])

    def on(self, node_id: str) -> NodeChoice | None:
        """Try this one node, with preemption if that is enabled."""
        if not self.admits(node_id):
            return None
        node = self.nodes[node_id]
        if self.has_room(node_id):
            return NodeChoice(node)
        victims = self._victims(node) if self._preempts else []
        return NodeChoice(node, victims) if victims else None

    def best(self, penalized: Collection[str]) -> NodeChoice | None:
        """The best node with room, or else by preemption. Penalized nodes score lower."""
        while self._stale:
            self._rescore(self._stale.popitem()[0])
        while node_id := self._best_with_room(penalized):
            if self.has_room(node_id):
                return NodeChoice(self.nodes[node_id])
            self._rescore(node_id)  # another plan has taken its room
        node_id = self._best_by_eviction()
        return self.on(node_id) if node_id else None

    def failure(self, pinned: Collection[str]) -> AllocMetric:
        """Explain why the pinned nodes, or all nodes if none is pinned, were not chosen."""
        base = self.metric
        filtered, class_filtered = Counter(base.constraint_filtered), Counter(base.class_filtered)
        exhausted: Counter[str] = Counter()
        class_exhausted: Counter[str] = Counter()
        violating = 0
        for node, alike in [(self.nodes[each], 1) for each in pinned] or self._samples():
            if violation := self._distinct.violation(node):
                violating += 1
                filtered[violation.reason] += 1
                class_filtered[node.node_class] += 1
            elif shortage := self._shortage(node):
                exhausted[shortage] += alike
                class_exhausted[node.node_class] += alike
        del class_filtered[""], class_exhausted[""]
        return replace(
            base,
            nodes_filtered=base.nodes_filtered + violating,
            constraint_filtered=dict(filtered),
            class_filtered=dict(class_filtered),
            nodes_exhausted=exhausted.total(),
            dimension_exhausted=dict(exhausted),
            class_exhausted=dict(class_exhausted),
        )

    def _shortage(self, node: Node) -> str | None:
        builder, shortage = self._builder, self.resources.shortage
        if found := shortage(node, builder.usage(node.id)):
            return found
        reserved = builder.reserved.get(node.id)
        return RESERVED if reserved and any(shortage(node, each) for each in reserved) else None

    def _samples(self) -> Iterator[tuple[Node, int]]:
        """Yield each node with a weight of 1, but for a full bucket only one node and its size."""
        touched, cpu = set(self._builder.touched_nodes()), self.resources.least_cpu
        is_plain = cpu and not self._distinct
        for (spare_cpu, spare_memory_mb, _), bucket in self._node_cache.buckets.items():
            are_full = spare_cpu < cpu or spare_memory_mb < self.resources.memory_mb
            are_alike = is_plain and are_full and (not touched or touched.isdisjoint(bucket))
            for node in filter(None, map(self.nodes.get, bucket[:1] if are_alike else bucket)):
                yield node, len(bucket) if are_alike else 1

    def _add(self, group: str, node_id: str, times: int) -> Node | None:
        if node := self._builder.state.nodes.get(node_id):
            self._distinct.add(group, node, times)
            if group == self._group:
                self.scorer.add(node, times)
        return node

    def _rank_by_room(self) -> Ranking:
        ranking, state = Ranking(self.scorer.spreads.score), self._builder.state
        for _ in self._node_cache.catch_up(state):
            pass  # only the changes made during this plan are left, so do not yield
        for node in filter(None, map(self.nodes.get, self._builder.touched_nodes())):
            self._score_room(ranking, node)
        cpu, memory_mb = self.resources.least_cpu, self.resources.memory_mb
        in_order = self.scorer.fewest_copies_first
        if self._distinct.is_one_per_node:
            in_order = self.scorer.without_copies
        for (spare_cpu, spare_memory_mb, _), bucket in self._node_cache.buckets.items():
            if spare_cpu >= cpu and spare_memory_mb >= memory_mb:
                node = state.nodes[bucket[0]]
                base_score = self.scorer.base_score(node, state.usage[node.id])
                values = self.scorer.spreads.values(node)
                self._advance(ranking, _Queue(in_order(bucket.copy()), values, base_score))
        return ranking

    def _advance(self, ranking: Ranking, queue: _Queue) -> None:
        """Put the bucket's next unscored node into the ranking."""
        for node_id in queue.node_ids:
            if node_id not in self._scored and node_id in self.nodes:
                self._queues[node_id] = queue
                ranking.put(
                    node_id, queue.values, queue.base_score + self.scorer.anti_affinity(node_id)
                )
                return

    def _best_with_room(self, penalized: Collection[str]) -> str | None:
        if not self._with_room:
            self._with_room = self._rank_by_room()
        if not penalized:
            return self._first_admitted(self._with_room)
        for node_id in penalized:
            self._rescore(node_id)
            self._with_room.drop(node_id)
        best_unpenalized = self._first_admitted(self._with_room)
        for node_id in penalized:
            self._rescore(node_id)
        penalties = {best_unpenalized: 0.0} if best_unpenalized else {}
        for node_id in penalized:
            if self.admits(node_id) and self.has_room(node_id):
                penalties[node_id] = RESCHEDULE_PENALTY
        return max(penalties, key=lambda each: self._score(each) + penalties[each], default=None)

    def _best_by_eviction(self) -> str | None:
        if not self._preempts:
            return None
        if not self._by_eviction:
            self._by_eviction = Ranking(lambda _: 0.0)
            for node in self.nodes.values():
                self._score_eviction(self._by_eviction, node)
        return self._first_admitted(self._by_eviction)

    def _first_admitted(self, ranking: Ranking) -> str | None:
        """The top node that breaks no distinct constraint. Bounds become exact on the way."""
        while node_id := ranking.best():
            if node_id in self._queues:
                self._rescore(node_id)
            elif violation := self._distinct.violation(self.nodes[node_id]):
                ranking.drop(node_id)
                self._blocked_nodes[violation.key].append(node_id)
            else:
                break
        return node_id

    def _score(self, node_id: str) -> float:
        return self.scorer.total(self.nodes[node_id], self._builder.usage(node_id))

    def _rescore(self, node_id: str) -> None:
        if node := self.nodes.get(node_id):
            if self._with_room:
                self._score_room(self._with_room, node)
            if self._by_eviction:
                self._score_eviction(self._by_eviction, node)

    def _score_room(self, ranking: Ranking, node: Node) -> None:
        self._scored.add(node.id)
        if queue := self._queues.pop(node.id, None):
            self._advance(ranking, queue)
        if self._shortage(node):
            ranking.drop(node.id)
        else:
            score = self.scorer.node_score(node, self._builder.usage(node.id))
            ranking.put(node.id, self.scorer.spreads.values(node), score)

    def _victims(self, node: Node) -> list[Allocation]:
        is_reserved = node.id in self._builder.reserved
        return [] if is_reserved else find_victims(self._builder, node, self.resources)

    def _score_eviction(self, ranking: Ranking, node: Node) -> None:
        if victims := self._victims(node):
            ranking.put(node.id, (), -eviction_cost(self._builder.state, victims))
        else:
            ranking.drop(node.id)


def settings_for(state: State, job: Job) -> tuple[Algorithm, bool]:
    """The algorithm, and whether memory may be oversubscribed. The pool overrides the cluster."""
    cluster, pool = state.scheduler_configuration, state.node_pools.get(job.node_pool)
    own = (pool.scheduler_configuration if pool else None) or NodePoolScheduling()
    oversubscribe = own.memory_oversubscription_enabled
    return (
        own.scheduler_algorithm or cluster.scheduler_algorithm,
        cluster.memory_oversubscription_enabled if oversubscribe is None else oversubscribe,
    )
