"""Collects the scheduler's decisions for one evaluation, and turns them into a `Plan`."""

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Literal, TypeAlias

from msgspec.structs import replace

from steppe.jobspec.changes import needs_replacement
from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.evaluation import Evaluation
from steppe.model.ids import new_id
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.model.time import SECOND, Instant, to_datetime
from steppe.model.volume import VolumeKey
from steppe.scheduler.feasibility import CandidateNodes, Feasibility, feasibility_of
from steppe.scheduler.gates import decide_gates, workflow_record
from steppe.scheduler.pacing import SCAN_COST, YieldPacer
from steppe.scheduler.plan import DesiredUpdates, Plan
from steppe.scheduler.quota import QuotaBudget
from steppe.scheduler.reservations import Reserved
from steppe.scheduler.skipping import SkippedSlots, split_steady, split_steady_system
from steppe.scheduler.volumes import volume_needs
from steppe.state.counts import add_count
from steppe.state.steps import Steps, slices
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

PlacementKind: TypeAlias = Literal["place", "migrate", "canary", "destructive_update"]


class PlanBuilder:
    """A plan under construction, and a view of the cluster as if that plan were committed.

    Every stage of the scheduler reads and writes through it. It never changes the state.
    """

    def __init__(
        self,
        state: State,
        job: Job,
        evaluation: Evaluation,
        now: Instant,
        rng: Random,
        *,
        skip_steady: bool,
        hold: str = "",
        reserved: Reserved | None = None,
    ) -> None:
        """`hold` is a clause that says why nothing may be placed."""
        self.state, self.job, self.evaluation, self.now, self.rng = state, job, evaluation, now, rng
        self.is_system = job.type in ("system", "sysbatch")
        self.is_batch, self.hold = job.is_batch, hold
        self.releases_gang = False
        self.gates = decide_gates(state, job)
        self.reserved = {
            node_id: [each.copy() for each in usages]
            for node_id, usages in (reserved or {}).items()
        }
        self._skips_steady = skip_steady
        self.stored: list[Allocation] = []  # may include those of a purged job with the same ID
        self.skipped: dict[str, SkippedSlots] = {}
        self.deployment: Deployment | None = None  # of the job's current version
        self.cancelled: list[Deployment] = []
        self.budget = QuotaBudget(state, job.namespace)
        self.edits = self.placements = 0  # in this round
        self.pacer = YieldPacer()

        # What could not be done. Each round clears these and fills them again.
        self.failed: dict[str, AllocMetric] = {}
        self.unplaced: dict[str, list[PlacementKind]] = defaultdict(list)
        self.waiting: list[str] = []
        self.lacks_replacement = False  # for a copy of the current version
        self.hinges_on_versions = False
        self.has_delayed = False  # some copy is to be replaced later

        self._versions = {each.job_modify_index: each for each in state.versions_of_job[job.key]}
        self._versions[job.job_modify_index] = job
        self._groups: dict[str, dict[str, Allocation]] = defaultdict(dict)
        self._edited: dict[str, Allocation] = {}
        self._placed: dict[str, Allocation] = {}
        self._placed_kinds: dict[str, list[PlacementKind]] = defaultdict(list)
        self._placed_on_volume: dict[VolumeKey, list[Allocation]] = defaultdict(list)
        self._preemptions: dict[str, int] = defaultdict(int)
        self._usage: dict[str, NodeUsage] = {}
        self._follow_ups: list[Evaluation] = []
        self._follow_up_ids = {
            each.wait_until: each.id for each in state.pending_evaluations[job.key]
        }
        self._feasibility: dict[tuple[int, str], Feasibility] = {}
        self._candidates: dict[tuple[int, str], CandidateNodes] = {}
        self._needs_replacement: dict[tuple[int, str], bool] = {}

    def gather(self) -> Steps[None]:
        """Index the job's stored allocations by group. Call this first."""
        state, job, split = self.state, self.job, None
        if self.is_system and not (job.stop or job.is_template):
            for group in job.task_groups:
                yield from self.find_candidates(job, group)
        if self._skips_steady and job.type == "system":
            split = split_steady_system(state, job, self.candidates)
        elif self._skips_steady and not self.is_system:
            split = split_steady(state, job)
        self.stored, self.skipped = split or (list(state.allocations_of_job[job.key]), {})
        for part in slices(self.stored):
            for each in filter(self.owns, part):
                self._groups[each.task_group][each.id] = each
            yield from self.pacer.spend(SCAN_COST * len(part))

    def owns(self, allocation: Allocation) -> bool:
        """Whether the allocation belongs to this job, and not to a purged one of the same ID."""
        job = self.job
        return allocation.job_create_index == job.create_index and allocation.job_key == job.key

    def own_allocations(self) -> Iterator[Allocation]:
        return (each for group in self._groups.values() for each in group.values())

    def copies(self, group: str) -> list[Allocation]:
        """The group's allocations in any status, except those in skipped slots."""
        return list(self._groups[group].values())

    def group_names(self) -> list[str]:
        return list(self._groups | self.skipped)

    def live_by_node(self, group: str) -> dict[str, int]:
        """How many live allocations of the group each node has, with `SkippedSlots.on_node`."""
        skipped = self.skipped.get(group)
        counts = skipped.on_node.copy() if skipped else {}
        for each in self._groups[group].values():
            if each.is_live:
                add_count(counts, each.node_id, 1)
        return counts

    def current(self, allocation: Allocation) -> Allocation:
        """The allocation with this plan's edits applied."""
        return self._edited.get(allocation.id) or self._placed.get(allocation.id) or allocation

    def usage(self, node_id: str) -> NodeUsage:
        return self._usage.get(node_id) or self.state.usage[node_id]

    def volume_users(self, volume: VolumeKey) -> list[Allocation]:
        """The live allocations that have the volume."""
        known = *self.state.volume_users[volume], *self._placed_on_volume[volume]
        return [each for each in map(self.current, known) if each.is_live]

    def touched_nodes(self) -> list[str]:
        """The IDs of the nodes whose usage this plan changes."""
        return list(self._usage)

    def version_of(self, allocation: Allocation) -> Job:
        return self._versions[allocation.job_modify_index]

    def is_current(self, allocation: Allocation) -> bool:
        """Whether the allocation runs the job's current version."""
        return allocation.job_modify_index == self.job.job_modify_index

    def must_replace(self, allocation: Allocation) -> bool:
        """Whether the job has changed so much that the allocation must be replaced."""
        if self.is_current(allocation):
            return False
        key = allocation.job_modify_index, allocation.task_group
        if key not in self._needs_replacement:
            old = self.version_of(allocation)
            self._needs_replacement[key] = needs_replacement(old, self.job, allocation.task_group)
        return self._needs_replacement[key]

    def gate_reason(self, group: str) -> str:
        """A clause that says why the group's current version may not start. Empty if it may."""
        return gate.reason if (gate := self.gates.get(group)) else ""

    def feasibility(self, job: Job, group: TaskGroup) -> Feasibility:
        key = job.job_modify_index, group.name
        if key not in self._feasibility:
            self._feasibility[key] = feasibility_of(job, group)
        return self._feasibility[key]

    def find_candidates(self, job: Job, group: TaskGroup) -> Steps[CandidateNodes]:
        """Find the group's feasible nodes. The result is reused for the whole plan."""
        key = job.job_modify_index, group.name
        if key not in self._candidates:
            feasibility, volumes = (
                self.feasibility(job, group),
                volume_needs(self.state, job, group),
            )
            self._candidates[key] = yield from feasibility.candidates(self.state, volumes)
        return self._candidates[key]

    def candidates(self, group: TaskGroup) -> CandidateNodes:
        """The feasible nodes of a system job's group, which `gather` finds."""
        return self._candidates[self.job.job_modify_index, group.name]

    def place(self, allocation: Allocation, kind: PlacementKind) -> None:
        self._placed[allocation.id] = self._groups[allocation.task_group][allocation.id] = (
            allocation
        )
        self._placed_kinds[allocation.task_group].append(kind)
        if allocation.preempted_allocations:
            self._preemptions[allocation.task_group] += len(allocation.preempted_allocations)
        for use in allocation.allocated_resources.shared.volumes:
            self._placed_on_volume[allocation.namespace, use.id].append(allocation)
        self.add_usage(allocation)
        for usage in self.reserved.get(allocation.node_id, ()):
            usage.add(allocation.allocated_resources)
        self.placements += 1

    def edit(self, allocation: Allocation, reason: str = "", **changes: object) -> None:
        """Change fields of an allocation. `reason` is added to its decisions, for `job explain`."""
        old = self.current(allocation)
        new = replace(old, **changes)
        if reason:
            new = new.because(reason, self.now)
        if old.id in self._placed:
            self._placed[old.id] = new
        else:
            self._edited[old.id] = new
        if self.owns(old):
            self._groups[old.task_group][old.id] = new
        if old.is_live and not new.is_live:
            self.add_usage(old, -1)
        self.edits += 1

    def stop(self, allocation: Allocation, description: str, reason: str) -> None:
        """Set the desired status to "stop". If it has already ended, `reason` is not recorded."""
        self.edit(
            allocation,
            "" if allocation.has_ended else reason,
            desired_status="stop",
            desired_description=description,
            returning=False,
        )

    def add_usage(self, allocation: Allocation, times: int = 1) -> None:
        """Add the allocation to its node's and its quota's usage. With `times=-1`, subtract it."""
        node_id = allocation.node_id
        if node_id not in self._usage:
            self._usage[node_id] = self.state.usage[node_id].copy()
        self._usage[node_id].add(allocation.allocated_resources, times)
        if self.budget.quota:
            self.budget.add_usage(allocation, times)

    def follow_up(self, due: Instant) -> str:
        """The ID of a follow-up evaluation at `due`. Times within one second share one."""
        self.has_delayed = True
        wait_until = to_datetime(-(-due // SECOND) * SECOND)
        if wait_until not in self._follow_up_ids:
            follow_up = Evaluation(
                id=new_id(self.rng),
                namespace=self.job.namespace,
                job_id=self.job.id,
                type=self.job.type,
                priority=self.job.priority,
                job_modify_index=self.job.job_modify_index,
                triggered_by="alloc-failure",
                status_description="created for delayed rescheduling",
                previous_eval=self.evaluation.id,
                wait_until=wait_until,
            )
            self._follow_ups.append(follow_up)
            self._follow_up_ids[wait_until] = follow_up.id
        return self._follow_up_ids[wait_until]

    def begin_round(self) -> None:
        self.edits = self.placements = 0
        self.failed.clear()
        self.unplaced.clear()
        self.waiting.clear()
        self.lacks_replacement = self.hinges_on_versions = self.has_delayed = False

    @property
    def needs_another_round(self) -> bool:
        """Whether another round could do more, as when this one freed room for another group."""
        return bool(self.edits or (self.placements and self.waiting))

    def build(self) -> Steps[Plan]:
        updates = yield from self._updates()
        deployments, deployment = list(self.cancelled), self.deployment
        if deployment and deployment != self.state.deployments.get(deployment.id):
            deployments.append(deployment)
        is_held = any(each.quota_exhausted for each in self.failed.values())
        return Plan(
            placed=tuple(self._placed.values()),
            changed=tuple(self._edited.values()),
            deployments=tuple(deployments),
            follow_ups=tuple(self._follow_ups),
            deployment_id=deployment.id if deployment and deployment.is_active else "",
            failed=self.failed,
            held_by_quota=self.budget.quota if is_held else "",
            queued={each.name: len(self.unplaced[each.name]) for each in self.job.task_groups},
            hinges_on_versions=self.hinges_on_versions,
            updates=updates,
            hold=self.hold,
            workflow=workflow_record(self.job, self.gates),
            waiting=tuple(self.waiting),
        )

    def _updates(self) -> Steps[dict[str, DesiredUpdates]]:
        """Count each group's changes, for `job plan`."""
        counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for group in self.job.task_groups:
            name, of_group = group.name, counts[group.name]
            kinds = self._placed_kinds[name] + self.unplaced[name]
            of_group |= {kind: kinds.count(kind) for kind in set(kinds)}
            of_group["preemptions"] = self._preemptions[name]
        for name, skipped in self.skipped.items():
            counts[name]["ignore"] = skipped.total
        for part in slices(self.stored):
            for old in part:
                if old.is_live and (change := self._change_kind(old)):
                    counts[old.task_group][change] += 1
            yield from self.pacer.spend(SCAN_COST * len(part))
        return {name: DesiredUpdates(**count) for name, count in counts.items()}

    def _change_kind(self, old: Allocation) -> str | None:
        """The field of `DesiredUpdates` that counts it. None if its replacement is counted."""
        new = self.current(old)
        if new.is_live:
            return "ignore" if new.job_modify_index == old.job_modify_index else "in_place_update"
        return None if new.next_allocation in self._placed else "stop"
