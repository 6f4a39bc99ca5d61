"""Choosing nodes for one version of a group. Only a node whose load changes is scored again.

Of a set of peers, one at a time is ranked, with the most that any of them could score. A node is
scored for itself only when it comes to the top.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.cluster import Algorithm, NodePoolScheduling
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.model.node import Node
from steppe.scheduler.demand import Demand
from steppe.scheduler.distinct import Distinct, Share
from steppe.scheduler.draft import Draft
from steppe.scheduler.feasibility import Survey
from steppe.scheduler.preemption import find_victims, harm, may_preempt
from steppe.scheduler.ranking import Ranking
from steppe.scheduler.scoring import RESCHEDULE_PENALTY, Scorer
from steppe.scheduler.spread import Values
from steppe.state.tables import State


class Pick(msgspec.Struct, frozen=True, gc=False):
    node: Node
    victims: Sequence[Allocation] = ()


class _Queue(NamedTuple):
    """Peers that wait behind the one of them that is ranked."""

    node_ids: Iterator[str]
    values: Values
    ceiling: float


class Picker:
    """While it is in use, it must hear through `count` of every copy that comes or goes."""

    def __init__(self, draft: Draft, job: Job, group: TaskGroup, survey: Survey) -> None:
        self._draft, self._group = draft, group.name
        self._preempts = may_preempt(draft)
        self.nodes, self.metric, self._shortlist = survey
        algorithm, oversubscribe = _settings(draft.state, job)
        self.demand = Demand(group, oversubscribe=oversubscribe)
        samples = (self.nodes.get(each[0]) for each in self._shortlist.peers.values())
        self.scorer = Scorer(job, group, self.demand, algorithm, filter(None, samples))
        self._distinct = Distinct(job, group)
        self._with_room: Ranking | None = None  # each is built when it is first needed
        self._by_eviction: Ranking | None = None
        self._refused: dict[Share, list[str]] = defaultdict(list)
        self._queues: dict[str, _Queue] = {}  # by the node that stands for them
        self._rated: set[str] = set()
        self._unrated: dict[str, None] = {}  # whose load has changed since the last choice
        for name in draft.group_names() if self._distinct else [group.name]:
            for node_id, copies in draft.live_by_node(name).items():
                self._add(name, node_id, copies)

    def count(self, allocation: Allocation, times: int = 1) -> None:
        """With `times=-1`, forget it. The draft's usage must already be up to date."""
        if not (node := self._add(allocation.task_group, allocation.node_id, times)):
            return
        self._unrated[node.id] = None
        if times < 0:
            for share in self._distinct.shares(node):
                for node_id in self._refused.pop(share, ()):
                    self._rate(node_id)
            if self._with_room:
                self._with_room.reconsider(self.scorer.spreads.values(node))

    def admits(self, node_id: str) -> bool:
        """Whether the constraints allow another copy there."""
        return node_id in self.nodes and not self._distinct.refusal(self.nodes[node_id])

    def has_room(self, node_id: str) -> bool:
        return not self.demand.shortage(self.nodes[node_id], self._draft.usage(node_id))

    def on(self, node_id: str) -> Pick | None:
        if not self.admits(node_id):
            return None
        node = self.nodes[node_id]
        if self.has_room(node_id):
            return Pick(node)
        victims = find_victims(self._draft, node, self.demand) if self._preempts else []
        return Pick(node, victims) if victims else None

    def best(self, shunned: Collection[str]) -> Pick | None:
        """A shunned node is chosen only if it is the best in spite of its penalty."""
        while self._unrated:
            self._rate(self._unrated.popitem()[0])
        while node_id := self._best_with_room(shunned):
            if self.has_room(node_id):
                return Pick(self.nodes[node_id])
            self._rate(node_id)  # another plan has taken its room
        node_id = self._best_by_eviction()
        return self.on(node_id) if node_id else None

    def failure(self, pinned: Collection[str]) -> AllocMetric:
        """Why none of these nodes would do, or with none named, why no node would."""
        base = self.metric
        filtered, class_filtered = Counter(base.constraint_filtered), Counter(base.class_filtered)
        exhausted: Counter[str] = Counter()
        class_exhausted: Counter[str] = Counter()
        refused = 0
        for node, alike in [(self.nodes[each], 1) for each in pinned] or self._samples():
            if refusal := self._distinct.refusal(node):
                refused += 1
                filtered[refusal.reason] += 1
                class_filtered[node.node_class] += 1
            elif shortage := self.demand.shortage(node, self._draft.usage(node.id)):
                exhausted[shortage] += alike
                class_exhausted[node.node_class] += alike
        del class_filtered[""], class_exhausted[""]
        return replace(
            base,
            nodes_filtered=base.nodes_filtered + refused,
            constraint_filtered=dict(filtered),
            class_filtered=dict(class_filtered),
            nodes_exhausted=exhausted.total(),
            dimension_exhausted=dict(exhausted),
            class_exhausted=dict(class_exhausted),
        )

    def _samples(self) -> Iterator[tuple[Node, int]]:
        """Each node and 1, but for peers that all lack CPU or memory: one, and their number."""
        touched, cpu = set(self._draft.touched_nodes()), self.demand.least_cpu
        is_plain = cpu and not self._distinct
        for (spare_cpu, spare_memory_mb, _), peers in self._shortlist.peers.items():
            are_full = spare_cpu < cpu or spare_memory_mb < self.demand.memory_mb
            are_alike = is_plain and are_full and (not touched or touched.isdisjoint(peers))
            for node in filter(None, map(self.nodes.get, peers[:1] if are_alike else peers)):
                yield node, len(peers) if are_alike else 1

    def _add(self, group: str, node_id: str, times: int) -> Node | None:
        if node := self._draft.state.nodes.get(node_id):
            self._distinct.add(group, node, times)
            if group == self._group:
                self.scorer.add(node, times)
        return node

    def _rank_by_room(self) -> Ranking:
        ranking, state = Ranking(self.scorer.spreads.score), self._draft.state
        for _ in self._shortlist.catch_up(state):
            pass  # it is behind only by what has changed during this plan
        for node in filter(None, map(self.nodes.get, self._draft.touched_nodes())):
            self._rate_room(ranking, node)
        cpu, memory_mb = self.demand.least_cpu, self.demand.memory_mb
        for (spare_cpu, spare_memory_mb, _), peers in self._shortlist.peers.items():
            if spare_cpu >= cpu and spare_memory_mb >= memory_mb:
                node = state.nodes[peers[0]]
                ceiling = self.scorer.ceiling(node, state.usage[node.id])
                values = self.scorer.spreads.values(node)
                self._advance(ranking, _Queue(iter(peers.copy()), values, ceiling))
        return ranking

    def _advance(self, ranking: Ranking, queue: _Queue) -> None:
        for node_id in queue.node_ids:
            if node_id not in self._rated and node_id in self.nodes:
                self._queues[node_id] = queue
                ranking.put(node_id, queue.values, queue.ceiling)
                return

    def _best_with_room(self, shunned: Collection[str]) -> str | None:
        if not self._with_room:
            self._with_room = self._rank_by_room()
        if not shunned:
            return self._first_admitted(self._with_room)
        for node_id in shunned:
            self._rate(node_id)
            self._with_room.drop(node_id)
        favourite = self._first_admitted(self._with_room)
        for node_id in shunned:
            self._rate(node_id)
        penalties = {favourite: 0.0} if favourite else {}
        for node_id in shunned:
            if self.admits(node_id) and self.has_room(node_id):
                penalties[node_id] = RESCHEDULE_PENALTY
        return max(penalties, key=lambda each: self._score(each) + penalties[each], default=None)

    def _best_by_eviction(self) -> str | None:
        if not self._preempts:
            return None
        if not self._by_eviction:
            self._by_eviction = Ranking(lambda _: 0.0)
            for node in self.nodes.values():
                self._rate_eviction(self._by_eviction, node)
        return self._first_admitted(self._by_eviction)

    def _first_admitted(self, ranking: Ranking) -> str | None:
        while node_id := ranking.best():
            if node_id in self._queues:
                self._rate(node_id)
            elif refusal := self._distinct.refusal(self.nodes[node_id]):
                ranking.drop(node_id)
                self._refused[refusal.share].append(node_id)
            else:
                break
        return node_id

    def _score(self, node_id: str) -> float:
        return self.scorer.total(self.nodes[node_id], self._draft.usage(node_id))

    def _rate(self, node_id: str) -> None:
        if node := self.nodes.get(node_id):
            if self._with_room:
                self._rate_room(self._with_room, node)
            if self._by_eviction:
                self._rate_eviction(self._by_eviction, node)

    def _rate_room(self, ranking: Ranking, node: Node) -> None:
        self._rated.add(node.id)
        if queue := self._queues.pop(node.id, None):
            self._advance(ranking, queue)
        usage = self._draft.usage(node.id)
        if self.demand.shortage(node, usage):
            ranking.drop(node.id)
        else:
            ranking.put(node.id, self.scorer.spreads.values(node), self.scorer.own(node, usage))

    def _rate_eviction(self, ranking: Ranking, node: Node) -> None:
        if victims := find_victims(self._draft, node, self.demand):
            ranking.put(node.id, (), -harm(self._draft.state, victims))
        else:
            ranking.drop(node.id)


def _settings(state: State, job: Job) -> tuple[Algorithm, bool]:
    """The algorithm, and whether memory may be oversubscribed. The job's pool has the last word."""
    cluster, pool = state.scheduler_configuration, state.node_pools.get(job.node_pool)
    own = (pool.scheduler_configuration if pool else None) or NodePoolScheduling()
    oversubscribe = own.memory_oversubscription_enabled
    return (
        own.scheduler_algorithm or cluster.scheduler_algorithm,
        cluster.memory_oversubscription_enabled if oversubscribe is None else oversubscribe,
    )
