"""Turning requests for a copy into allocations on nodes."""

from collections import defaultdict
from collections.abc import Sequence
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
from steppe.scheduler.draft import Draft, Kind
from steppe.scheduler.feasibility import Survey
from steppe.scheduler.pace import ATTEMPT, GLANCE
from steppe.scheduler.picker import Pick, Picker
from steppe.scheduler.slots import Slot
from steppe.scheduler.volumes import is_per_alloc
from steppe.scheduler.wording import counted, named
from steppe.state.consumption import Charge
from steppe.state.steps import Steps

_id = attrgetter("id")


class Request(msgspec.Struct, frozen=True, gc=False):
    slot: Slot
    job: Job  # the version to run
    kind: Kind
    cause: str  # a sentence
    previous: Allocation | None = None
    deployment_id: str = ""
    canary: bool = False
    tracker: RescheduleTracker | None = None

    @property
    def ousted(self) -> Allocation | None:
        """The live copy that stops if this one finds a node, and only then."""
        return self.previous if self.kind == "destructive_update" else None

    @property
    def shunned(self) -> list[str]:
        return [event.prev_node_id for event in self.tracker.events] if self.tracker else []


def place(
    draft: Draft, name: str, requests: Sequence[Request], limit: int | None = None
) -> Steps[None]:
    """Place as many as find a node, up to `limit` of each version."""
    by_version: dict[int, list[Request]] = defaultdict(list)
    for request in requests:
        by_version[request.job.job_modify_index].append(request)
    for batch in by_version.values():
        group = batch[0].job.group(name)
        assert group
        survey = yield from draft.take_survey(batch[0].job, group)
        if survey.nodes:
            yield from _Placer(draft, batch[0].job, group, survey).place(batch, limit or len(batch))
        elif missed := [each for each in batch if not each.slot.node_id][: limit or None]:
            _record_unplaced(draft, name, missed, survey.metric)


def _record_unplaced(
    draft: Draft, name: str, missed: Sequence[Request], metric: AllocMetric
) -> None:
    unplaced = draft.unplaced[name]
    unplaced += [request.kind for request in missed]
    draft.failed[name] = replace(metric, coalesced_failures=len(unplaced) - 1)


class _Placer:
    def __init__(self, draft: Draft, job: Job, group: TaskGroup, survey: Survey) -> None:
        self._draft, self._job, self._group = draft, job, group
        self._picker = Picker(draft, job, group, survey)
        self._is_per_alloc = is_per_alloc(group)
        self._over_quota: list[str] = []  # the limits that first held a copy back

    def place(self, requests: Sequence[Request], limit: int) -> Steps[None]:
        missed = []
        for request in requests:
            if not limit:
                return
            if self._is_per_alloc:
                yield from self._turn_to(request)
            if self._attempt(request):
                limit -= 1
            elif not request.slot.node_id or self._is_entitled(request):
                missed.append(request)
            if self._draft.pace.is_due(ATTEMPT):
                yield
        if missed := missed[:limit]:
            if self._is_per_alloc:
                yield from self._turn_to(missed[0])
            self._explain_misses(missed)

    def _turn_to(self, request: Request) -> Steps[None]:
        """With `per_alloc` volumes, each copy has its own choice of nodes."""
        draft, feasibility = self._draft, self._draft.feasibility(self._job, self._group)
        shortlist = feasibility.shortlist(draft.state, request.slot.number)
        yield from shortlist.catch_up(draft.state)
        self._picker = Picker(draft, self._job, self._group, feasibility.survey(shortlist))
        yield from draft.pace.spend(ATTEMPT * len(draft.state.nodes) + GLANCE * draft.placements)

    def _is_entitled(self, request: Request) -> bool:
        """A node that constraints rule out is not owed a copy of a system job."""
        node_id = request.slot.node_id
        return node_id in self._picker.nodes if request.ousted else self._picker.admits(node_id)

    def _attempt(self, request: Request) -> bool:
        draft, picker, ousted = self._draft, self._picker, request.ousted
        # A copy is not kept away from those whose place it takes.
        copies = request.slot.copies
        replaced = [each for each in map(draft.current, copies) if each.is_live] if copies else ()
        if ousted:
            draft.hold(ousted, -1)
        for each in replaced:
            picker.count(each, -1)
        pick = self._pick(request)
        allocation = self._allocation(request, pick) if pick else None
        if ousted:
            draft.hold(ousted)
        if draft.budget.quota and not self._is_affordable(request, pick, allocation):
            allocation = None
        if pick and allocation:
            self._commit(request, allocation, pick)
            picker.count(allocation)
        for each in replaced:
            picker.count(each, int(draft.current(each).is_live))
        return allocation is not None

    def _is_affordable(
        self, request: Request, pick: Pick | None, allocation: Allocation | None
    ) -> bool:
        budget, picker = self._draft.budget, self._picker
        freed = [request.ousted] if request.ousted else []
        if pick and allocation:
            refusals = budget.refusals([allocation], [*freed, *pick.victims])
        elif node := next(iter(picker.nodes.values()), None):
            # Another node would not help, and the operator should hear of both obstacles at once.
            charge = Charge(cpu=picker.demand.cpu_on(node), memory_mb=picker.demand.memory_mb)
            refusals = budget.forecast(charge, self._job.node_pool, freed)
        else:
            return True
        self._over_quota = self._over_quota or refusals
        return not refusals

    def _pick(self, request: Request) -> Pick | None:
        picker = self._picker
        if request.slot.node_id:
            return picker.on(request.slot.node_id)
        home = self._home(request)
        if home and picker.admits(home) and picker.has_room(home):
            return picker.on(home)
        return picker.best(request.shunned)

    def _home(self, request: Request) -> str:
        """The node that has the data of a sticky disk."""
        disk = self._group.ephemeral_disk
        return (
            request.previous.node_id if request.previous and (disk.sticky or disk.migrate) else ""
        )

    def _allocation(self, request: Request, pick: Pick) -> Allocation:
        draft, picker, job, node = self._draft, self._picker, self._job, pick.node
        usage = draft.usage(node.id)
        if pick.victims:
            usage = usage.copy()
            for victim in pick.victims:
                usage.add(victim.allocated_resources, -1)
        score = picker.scorer.record(node, usage, penalized=node.id in request.shunned)
        reason = f"{request.cause} It was placed on node {node.name}, {self._why(request, pick)}."
        return Allocation(
            id=new_id(draft.rng),
            namespace=job.namespace,
            name=allocation_name(job.id, self._group.name, request.slot.number),
            job_id=job.id,
            task_group=self._group.name,
            node_id=node.id,
            node_name=node.name,
            eval_id=draft.evaluation.id,
            job_version=job.version,
            job_modify_index=job.job_modify_index,
            job_create_index=job.create_index,
            allocated_resources=picker.demand.assign(node, usage, draft.rng),
            metrics=replace(picker.metric, scores=(score,)),
            decisions=(Decision(time=draft.now, reason=reason),),
            deployment_id=request.deployment_id,
            deployment_status=AllocDeploymentStatus(canary=True) if request.canary else None,
            previous_allocation=request.previous.id if request.previous else "",
            reschedule_tracker=request.tracker,
            preempted_allocations=tuple(map(_id, pick.victims)),
        )

    def _why(self, request: Request, pick: Pick) -> str:
        if pick.victims:
            return f"by evicting {counted(len(pick.victims), 'allocation')} of lower priority"
        if request.slot.node_id:
            return "which meets the job's constraints"
        if request.previous and pick.node.id == self._home(request):
            return "to stay with its sticky disk"
        if (feasible := len(self._picker.nodes)) == 1:
            return "the only one that meets the job's constraints"
        return f"the best with room of the {feasible} that meet the job's constraints"

    def _commit(self, request: Request, allocation: Allocation, pick: Pick) -> None:
        draft, previous = self._draft, request.previous
        for victim in pick.victims:
            draft.edit(
                victim,
                f'It was evicted to make room for job "{draft.job.id}", '
                f"which has priority {draft.job.priority}.",
                desired_status="evict",
                desired_description=f"Preempted by alloc ID {allocation.id}",
                preempted_by_allocation=allocation.id,
                returning=False,
            )
        draft.place(allocation, request.kind)
        if not previous:
            return
        if request.ousted:
            reason = f"It was stopped to make way for version {self._job.version}."
            draft.stop(previous, "alloc is being updated due to job update", reason)
        elif previous.is_wanted and previous.has_ended:
            failed = previous.client_status == "failed"
            why = "alloc was rescheduled because it failed" if failed else "alloc was replaced"
            draft.stop(previous, why, "")
        reason = f"It was replaced by {named(allocation)}."
        draft.edit(previous, reason, next_allocation=allocation.id)

    def _explain_misses(self, missed: Sequence[Request]) -> None:
        pinned = [request.slot.node_id for request in missed if request.slot.node_id]
        metric = self._picker.failure(pinned)
        metric = replace(metric, quota_exhausted=tuple(self._over_quota))
        _record_unplaced(self._draft, self._group.name, missed, metric)
