"""Turns placement requests into allocations: picks a node, checks the quota, records the reason."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from steppe.model.allocation import (
    Allocation,
    AllocDeploymentStatus,
    Decision,
    RescheduleTracker,
    allocation_name,
)
from steppe.model.ids import new_id
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.model.volume import VolumeKey
from steppe.scheduler.feasibility import CandidateNodes
from steppe.scheduler.gangs import with_their_gangs
from steppe.scheduler.mesh import served_in_mesh
from steppe.scheduler.messages import alloc_label, pluralize
from steppe.scheduler.pacing import PLACEMENT_COST, SCAN_COST
from steppe.scheduler.picker import NodeChoice, NodePicker
from steppe.scheduler.plan_builder import PlacementKind, PlanBuilder
from steppe.scheduler.slots import Slot
from steppe.scheduler.volumes import volume_needs
from steppe.state.consumption import QuotaCharge
from steppe.state.steps import Steps

_id = attrgetter("id")


class PlacementRequest(msgspec.Struct, frozen=True, gc=False):
    """A request for one new allocation in a slot."""

    slot: Slot
    job: Job  # the version to run
    kind: PlacementKind
    cause: str  # a sentence for `job explain`
    previous: Allocation | None = None
    succeeds: Allocation | None = None  # runs on beside the new one, under `start_first`
    deployment_id: str = ""
    canary: bool = False
    tracker: RescheduleTracker | None = None

    @property
    def to_stop(self) -> Allocation | None:
        """The live allocation that a destructive update stops, but only once it has a node."""
        return self.previous if self.kind == "destructive_update" and not self.succeeds else None

    @property
    def destination(self) -> str:
        """The node that a rebalance has chosen, or ""."""
        moved = self.succeeds or self.previous
        return moved.desired_transition.destination if moved else ""

    @property
    def penalized(self) -> list[str]:
        """The nodes on which earlier attempts failed."""
        return [event.prev_node_id for event in self.tracker.events] if self.tracker else []


def place(
    builder: PlanBuilder,
    name: str,
    requests: Sequence[PlacementRequest],
    limit: int | None = None,
    like_last: Iterable[PlacementRequest] = (),
) -> Steps[None]:
    """Place each request that finds a node, up to `limit` for each job version.

    Those in `like_last` fare as the last request does, so none is taken once one has missed.
    """
    if builder.hold and requests:
        builder.unplaced[name] += [request.kind for request in requests[:limit]]
        builder.waiting.append(f'Group "{name}" waits its turn: {builder.hold}.')
        return
    by_version: dict[int, list[PlacementRequest]] = defaultdict(list)
    for request in requests:
        by_version[request.job.job_modify_index].append(request)
    for batch in by_version.values():
        group = batch[0].job.group(name)
        assert group
        candidates = yield from builder.find_candidates(batch[0].job, group)
        if candidates.nodes:
            placer = _Placer(builder, batch[0].job, group, candidates)
            yield from placer.place(batch, limit, like_last if batch[-1] is requests[-1] else ())
        elif missed := [each for each in batch if not each.slot.node_id][: limit or None]:
            _record_unplaced(builder, name, missed, candidates.metric)


def _record_unplaced(
    builder: PlanBuilder, name: str, missed: Sequence[PlacementRequest], metric: AllocMetric
) -> None:
    builder.unplaced[name] += [request.kind for request in missed]
    earlier = (request.previous for request in missed)
    builder.lacks_replacement |= any(each and builder.is_current(each) for each in earlier)
    builder.hinges_on_versions |= any(e.to_stop or e.job is not builder.job for e in missed)
    builder.failed[name] = metric


class _Placer:
    """Places the requests of one version of a group."""

    def __init__(
        self, builder: PlanBuilder, job: Job, group: TaskGroup, candidates: CandidateNodes
    ) -> None:
        self._builder, self._job, self._group = builder, job, group
        self._picker = NodePicker(builder, job, group, candidates)
        self._must_serve = served_in_mesh(builder, group)
        # The limits that the first rejected allocation exceeded.
        self._over_quota: list[str] = []

    def place(
        self,
        requests: Sequence[PlacementRequest],
        limit: int | None,
        like_last: Iterable[PlacementRequest],
    ) -> Steps[None]:
        missed = []
        for number, request in enumerate(chain(requests, like_last), 1):
            if limit == 0:
                return
            if self._group.volumes:
                yield from self._follow_volumes(request)
            if self._attempt(request):
                limit = limit and limit - 1
            elif not request.slot.node_id or self._counts_as_failure(request):
                missed.append(request)
                if number >= len(requests):
                    break
            if self._builder.pacer.should_yield(PLACEMENT_COST):
                yield
        if missed := missed[:limit]:
            if self._group.volumes:
                yield from self._follow_volumes(missed[0])
            self._explain_misses(missed)

    def _follow_volumes(self, request: PlacementRequest) -> Steps[None]:
        """Build another picker if this request's volumes are on other nodes than the last one's."""
        builder, job, group = self._builder, self._job, self._group
        leaving = request.to_stop.id if request.to_stop else ""

        def users(volume: VolumeKey) -> list[Allocation]:
            return [each for each in builder.volume_users(volume) if each.id != leaving]

        volumes = volume_needs(builder.state, job, group, request.slot.number, users)
        if volumes == self._picker.volumes:
            return
        candidates = yield from builder.feasibility(job, group).candidates(builder.state, volumes)
        self._picker = NodePicker(builder, job, group, candidates)
        yield from builder.pacer.spend(
            PLACEMENT_COST * len(builder.state.nodes) + SCAN_COST * builder.placements
        )

    def _counts_as_failure(self, request: PlacementRequest) -> bool:
        """Whether a system job's miss is reported. It is not if constraints rule the node out."""
        node_id = request.slot.node_id
        return node_id in self._picker.nodes if request.to_stop else self._picker.admits(node_id)

    def _attempt(self, request: PlacementRequest) -> bool:
        builder, picker, to_stop = self._builder, self._picker, request.to_stop
        # Distinct constraints and anti-affinity must ignore the allocations being replaced.
        copies = request.slot.copies
        replaced = [each for each in map(builder.current, copies) if each.is_live] if copies else ()
        if to_stop:
            builder.add_usage(to_stop, -1)
        for each in replaced:
            picker.count(each, -1)
        if request.succeeds:
            picker.weigh(request.succeeds, -1)
        pick = self._pick(request)
        allocation = self._allocation(request, pick) if pick else None
        if to_stop:
            builder.add_usage(to_stop)
        if builder.budget.quota and not self._is_affordable(request, pick, allocation):
            allocation = None
        if pick and allocation:
            self._commit(request, allocation, pick)
            picker.count(allocation)
        elif request.succeeds:
            picker.weigh(request.succeeds, 1)
        for each in replaced:
            picker.count(each, int(builder.current(each).is_live))
        return allocation is not None

    def _is_affordable(
        self, request: PlacementRequest, pick: NodeChoice | None, allocation: Allocation | None
    ) -> bool:
        budget, picker = self._builder.budget, self._picker
        freed = [request.to_stop] if request.to_stop else []
        if pick and allocation:
            violations = budget.violations([allocation], [*freed, *pick.victims])
        elif node := next(iter(picker.nodes.values()), None):
            # No node has room. Check the quota too, so that both causes are reported.
            charge = QuotaCharge(
                cpu=picker.resources.cpu_on(node), memory_mb=picker.resources.memory_mb
            )
            violations = budget.forecast_violations(charge, self._job.node_pool, freed)
        else:
            return True
        self._over_quota = self._over_quota or violations
        return not violations

    def _pick(self, request: PlacementRequest) -> NodeChoice | None:
        picker = self._picker
        if request.slot.node_id:
            return picker.on(request.slot.node_id)
        wanted = self._sticky_node(request) or request.destination
        if wanted and picker.admits(wanted) and picker.has_room(wanted):
            return picker.on(wanted)
        return picker.best(request.penalized)

    def _sticky_node(self, request: PlacementRequest) -> str:
        """The node that has the data of a sticky disk, or ""."""
        disk = self._group.ephemeral_disk
        return (
            request.previous.node_id if request.previous and (disk.sticky or disk.migrate) else ""
        )

    def _allocation(self, request: PlacementRequest, pick: NodeChoice) -> Allocation:
        builder, picker, job, node = self._builder, self._picker, self._job, pick.node
        usage = builder.usage(node.id)
        if pick.victims:
            usage = usage.copy()
            for victim in pick.victims:
                usage.add(victim.allocated_resources, -1)
        reason = f"{request.cause} It was placed on node {node.name}, {self._why(request, pick)}."
        return Allocation(
            id=new_id(builder.rng),
            namespace=job.namespace,
            name=allocation_name(job.id, self._group.name, request.slot.number),
            job_id=job.id,
            task_group=self._group.name,
            node_id=node.id,
            node_name=node.name,
            eval_id=builder.evaluation.id,
            job_version=job.version,
            job_modify_index=job.job_modify_index,
            job_create_index=job.create_index,
            allocated_resources=picker.resources.assign(node, usage, builder.rng),
            metrics=picker.metric_on(node, usage, penalized=node.id in request.penalized),
            decisions=(Decision(time=builder.now, reason=reason),),
            deployment_id=request.deployment_id,
            deployment_status=AllocDeploymentStatus(canary=True) if request.canary else None,
            previous_allocation=request.previous.id if request.previous else "",
            succeeds=request.succeeds.id if request.succeeds else "",
            reschedule_tracker=request.tracker,
            preempted_allocations=tuple(map(_id, pick.victims)),
            must_serve=self._must_serve,
            inputs=self._inputs(request) if job.depends_on or self._group.depends_on else None,
        )

    def _inputs(self, request: PlacementRequest) -> dict[str, str] | None:
        """A copy of an earlier version gets what the other copies of that version got."""
        builder, name = self._builder, self._group.name
        if request.job is builder.job and not builder.gate_reason(name):
            return builder.gates[name].inputs or None
        version = request.job.job_modify_index
        alike = (each for each in builder.copies(name) if each.job_modify_index == version)
        model = request.previous or next(alike, None)
        return model.inputs if model else None

    def _why(self, request: PlacementRequest, pick: NodeChoice) -> str:
        if pick.victims:
            return f"by evicting {pluralize(len(pick.victims), 'allocation')} of lower priority"
        if request.slot.node_id:
            return "which meets the job's constraints"
        if request.previous and pick.node.id == self._sticky_node(request):
            return "to stay with its sticky disk"
        if pick.node.id == request.destination:
            return "to restore the job's spread and affinities"
        if (feasible := len(self._picker.nodes)) == 1:
            return "the only one that meets the job's constraints"
        return f"the best with room of the {feasible} that meet the job's constraints"

    def _commit(self, request: PlacementRequest, allocation: Allocation, pick: NodeChoice) -> None:
        builder, previous = self._builder, request.previous
        for victim in with_their_gangs(builder, pick.victims):
            builder.edit(
                victim,
                f'It was evicted to make room for job "{builder.job.id}", '
                f"which has priority {builder.job.priority}.",
                desired_status="evict",
                desired_description=f"Preempted by alloc ID {allocation.id}",
                preempted_by_allocation=allocation.id,
                returning=False,
            )
        builder.place(allocation, request.kind)
        if not previous:
            return
        if request.to_stop:
            reason = f"It was stopped to make way for version {self._job.version}."
            builder.stop(previous, "alloc is being updated due to job update", reason)
        elif previous.is_wanted and previous.has_ended:
            failed = previous.client_status == "failed"
            why = "alloc was rescheduled because it failed" if failed else "alloc was replaced"
            builder.stop(previous, why, "")
        reason = f"It was replaced by {alloc_label(allocation)}."
        builder.edit(previous, reason, next_allocation=allocation.id)

    def _explain_misses(self, missed: Sequence[PlacementRequest]) -> None:
        pinned = [request.slot.node_id for request in missed if request.slot.node_id]
        metric = self._picker.failure(pinned)
        metric = replace(metric, quota_exhausted=tuple(self._over_quota))
        _record_unplaced(self._builder, self._group.name, missed, metric)
