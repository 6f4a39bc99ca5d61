"""Why the first job of a lane did not fit, and the room that is kept for it meanwhile."""

from collections import Counter, defaultdict
from functools import cached_property

from steppe.model.evaluation import Evaluation
from steppe.model.time import MINUTE, Instant
from steppe.scheduler import reservations
from steppe.scheduler.lanes import awaits_sibling
from steppe.scheduler.preemption import may_preempt
from steppe.scheduler.reservations import RESERVED, Claim, Demand
from steppe.scheduler.schedule import Turn
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

RESERVING = 3  # of the stalled lanes that want the same nodes
DOUBLES_AFTER = 5 * MINUTE  # a reservation, in case the work on its nodes runs for long
_MOST_DOUBLINGS = 16


class Stall:
    """It tells cheaply whether another attempt could go better than the last."""

    def __init__(
        self, state: State, entry: Evaluation, revision: int, turn: Turn, earlier: "Stall | None"
    ) -> None:
        """`revision` is that of nodes' usage before the attempt."""
        self._state, self.entry, self._revision = state, entry, revision
        self.epoch = 0  # of the queue, when the attempt began
        self._job = state.jobs.get(entry.job_key)
        failures = entry.failed_tg_allocs.values()
        self._awaits_sibling = not failures
        has_yielded = any(RESERVED in each.dimension_exhausted for each in failures)
        self.behind = turn.behind if has_yielded else None  # if reservations kept it out
        is_same = earlier is not None and earlier.entry.id == entry.id
        self._reserves_since: Instant = earlier._reserves_since if earlier and is_same else 0
        self._claims: list[Claim] = []
        self._claims_until: Instant = 0

    @property
    def is_current(self) -> bool:
        return self._state.evaluations.get(self.entry.id) is self.entry

    def holds(self, entry: Evaluation) -> bool:
        """Whether the lane's first job still cannot be placed, if the same jobs keep room."""
        state, job = self._state, self._job
        if entry is not self.entry or not job:
            return False
        if self._awaits_sibling:
            return awaits_sibling(state, job)
        if state.usage.node_record_changed_since(self._revision):
            return False  # other nodes may be feasible now, even within this batch of writes
        changed, revision = state.usage.changed_since(self._revision)
        if changed is None or (changed and self._could_use(changed)):
            return False
        self._revision = revision
        return True

    @cached_property
    def nodes_key(self) -> int:
        """Equal for jobs that want the same nodes, which share one cached dictionary of them."""
        return id(self._demands[0].nodes) if self._demands else 0

    def claims(self, now: Instant) -> list[Claim]:
        """None if it waits for something other than room, or would not fit in any case."""
        if self._awaits_sibling or self.entry.quota_limit_reached or not self._job:
            return []
        if now >= self._claims_until:  # services come and go, and with them the nodes that will do
            self._reserves_since = self._reserves_since or now
            doublings = min(max(now - self._reserves_since, 0) // DOUBLES_AFTER, _MOST_DOUBLINGS)
            self._claims = reservations.claim(self._state, self._job, self._demands, 2**doublings)
            self._claims_until = now + MINUTE
        return self._claims

    @cached_property
    def _demands(self) -> list[Demand]:
        return reservations.demands_of(self._state, self._job, self.entry) if self._job else []

    def _could_use(self, node_ids: list[str]) -> bool:
        state, demands = self._state, self._demands
        assert self._job
        # Then room may come from another node, or from work that it can evict.
        if self.entry.quota_limit_reached or any(each.group.volumes for each in demands):
            return True
        if may_preempt(state, self._job) or state.classified_allocs[self._job.key].live:
            return any(node_id in each.nodes for each in demands for node_id in node_ids)
        return any(each.fits_on(state, node_id) for each in demands for node_id in node_ids)


class StallsAhead:
    """The stalled lanes that a walk has passed. The first few of them reserve room."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.count = 0
        self._unasked: list[Stall] = []  # choosing nodes is costly, so it waits until it matters
        self._reserving: list[Stall] = []
        self._by_nodes: Counter[int] = Counter()

    def add(self, stall: Stall) -> None:
        self.count += 1
        self._unasked.append(stall)

    def reserving(self, now: Instant) -> tuple[str, ...]:
        """The IDs of their evaluations."""
        while self._unasked:
            stall = self._unasked.pop(0)
            if self._by_nodes[stall.nodes_key] < RESERVING and stall.claims(now):
                self._by_nodes[stall.nodes_key] += 1
                self._reserving.append(stall)
        return tuple(each.entry.id for each in self._reserving)

    def turn(self, now: Instant) -> Turn:
        """What they leave to the next job."""
        behind, reserved = self.reserving(now), defaultdict[str, list[NodeUsage]](list)
        for stall in self._reserving:
            usages = reservations.usage_with(self._state, stall.entry, stall.claims(now))
            for node_id, usage in usages.items():
                reserved[node_id].append(usage)
        return Turn(reserved, behind)
