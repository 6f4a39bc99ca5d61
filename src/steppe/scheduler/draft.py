"""A plan in the making, and the cluster as it would be if that plan were committed."""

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
from steppe.scheduler.budget import Budget
from steppe.scheduler.feasibility import Feasibility, Survey
from steppe.scheduler.pace import GLANCE, Pace
from steppe.scheduler.plan import DesiredUpdates, Plan
from steppe.scheduler.settled import sift
from steppe.state.counts import shift
from steppe.state.steps import Steps, slices
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

Kind: TypeAlias = Literal["place", "migrate", "canary", "destructive_update"]


class Draft:
    def __init__(
        self,
        state: State,
        job: Job,
        evaluation: Evaluation,
        now: Instant,
        rng: Random,
        *,
        sifts: bool,
    ) -> None:
        self.state, self.job, self.evaluation, self.now, self.rng = state, job, evaluation, now, rng
        self.per_node = job.type in ("system", "sysbatch")
        self.runs_once = job.type in ("batch", "sysbatch")
        # A purged namesake's are among the stored.
        sifted = sift(state, job) if sifts else None
        self.stored, self.settled = sifted or (list(state.allocations_of_job[job.key]), {})
        self.deployment: Deployment | None = None  # of the job's current version
        self.cancelled: list[Deployment] = []
        self.budget = Budget(state, job.namespace)
        self.edits = self.placements = 0  # in this round
        self.pace = Pace()

        # What remains undone. Each round finds it anew.
        self.failed: dict[str, AllocMetric] = {}
        self.unplaced: dict[str, list[Kind]] = defaultdict(list)
        self.waiting: list[str] = []

        self._versions = {each.job_modify_index: each for each in state.versions_of_job[job.key]}
        self._versions[job.job_modify_index] = job
        self._groups: dict[str, dict[str, Allocation]] = defaultdict(dict)
        self._edited: dict[str, Allocation] = {}
        self._placed: dict[str, Allocation] = {}
        self._placed_kinds: dict[str, list[Kind]] = defaultdict(list)
        self._preemptions: dict[str, int] = defaultdict(int)
        self._usage: dict[str, NodeUsage] = {}
        self._follow_ups: list[Evaluation] = []
        self._alarms = {each.wait_until: each.id for each in state.pending_evaluations[job.key]}
        self._feasibility: dict[tuple[int, str], Feasibility] = {}
        self._surveys: dict[tuple[int, str], Survey] = {}
        self._differences: dict[tuple[int, str], bool] = {}

    def gather(self) -> Steps[None]:
        """Before anything else."""
        for part in slices(self.stored):
            for each in filter(self.owns, part):
                self._groups[each.task_group][each.id] = each
            yield from self.pace.spend(GLANCE * len(part))

    def owns(self, allocation: Allocation) -> bool:
        job = self.job
        return allocation.job_create_index == job.create_index and allocation.job_key == job.key

    def own(self) -> Iterator[Allocation]:
        return (each for group in self._groups.values() for each in group.values())

    def copies(self, group: str) -> list[Allocation]:
        """But for the settled ones."""
        return list(self._groups[group].values())

    def group_names(self) -> list[str]:
        return list(self._groups | self.settled)

    def live_by_node(self, group: str) -> dict[str, int]:
        """How many copies each node has, settled ones included."""
        settled = self.settled.get(group)
        counts = settled.on_node.copy() if settled else {}
        for each in self._groups[group].values():
            if each.is_live:
                shift(counts, each.node_id, 1)
        return counts

    def current(self, allocation: Allocation) -> Allocation:
        return self._edited.get(allocation.id) or self._placed.get(allocation.id) or allocation

    def usage(self, node_id: str) -> NodeUsage:
        return self._usage.get(node_id) or self.state.usage[node_id]

    def touched_nodes(self) -> list[str]:
        return list(self._usage)

    def version_of(self, allocation: Allocation) -> Job:
        return self._versions[allocation.job_modify_index]

    def is_current(self, allocation: Allocation) -> bool:
        return allocation.job_modify_index == self.job.job_modify_index

    def runs_other_tasks(self, allocation: Allocation) -> bool:
        """Whether the job has since changed in a way that only a new allocation can follow."""
        if self.is_current(allocation):
            return False
        key = allocation.job_modify_index, allocation.task_group
        if key not in self._differences:
            old = self.version_of(allocation)
            self._differences[key] = needs_replacement(old, self.job, allocation.task_group)
        return self._differences[key]

    def feasibility(self, job: Job, group: TaskGroup) -> Feasibility:
        key = job.job_modify_index, group.name
        if key not in self._feasibility:
            self._feasibility[key] = Feasibility(job, group)
        return self._feasibility[key]

    def take_survey(self, job: Job, group: TaskGroup) -> Steps[Survey]:
        """Once for the whole plan."""
        key = job.job_modify_index, group.name
        if key not in self._surveys:
            feasibility = self.feasibility(job, group)
            shortlist = feasibility.shortlist(self.state)
            yield from shortlist.catch_up(self.state)
            self._surveys[key] = feasibility.survey(shortlist)
        return self._surveys[key]

    def survey(self, group: TaskGroup) -> Survey:
        """Of a system job, whose surveys are taken at the start."""
        return self._surveys[self.job.job_modify_index, group.name]

    def place(self, allocation: Allocation, kind: Kind) -> None:
        self._placed[allocation.id] = self._groups[allocation.task_group][allocation.id] = (
            allocation
        )
        self._placed_kinds[allocation.task_group].append(kind)
        if allocation.preempted_allocations:
            self._preemptions[allocation.task_group] += len(allocation.preempted_allocations)
        self.hold(allocation)
        self.placements += 1

    def edit(self, allocation: Allocation, reason: str = "", **changes: object) -> None:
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
            self.hold(old, -1)
        self.edits += 1

    def stop(self, allocation: Allocation, description: str, reason: str) -> None:
        """One that has ended needs no reason: it only gives up its claim to the slot."""
        self.edit(
            allocation,
            "" if allocation.has_ended else reason,
            desired_status="stop",
            desired_description=description,
            returning=False,
        )

    def hold(self, allocation: Allocation, times: int = 1) -> None:
        """Count its resources against its node and its quota. With `times=-1`, release them."""
        node_id = allocation.node_id
        if node_id not in self._usage:
            self._usage[node_id] = self.state.usage[node_id].copy()
        self._usage[node_id].add(allocation.allocated_resources, times)
        if self.budget.quota:
            self.budget.hold(allocation, times)

    def follow_up(self, due: Instant) -> str:
        """The ID of an evaluation for then. Those that fall in the same second are one."""
        wait_until = to_datetime(-(-due // SECOND) * SECOND)
        if wait_until not in self._alarms:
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
            self._alarms[wait_until] = follow_up.id
        return self._alarms[wait_until]

    def begin_round(self) -> None:
        self.edits = self.placements = 0
        self.failed.clear()
        self.unplaced.clear()
        self.waiting.clear()

    @property
    def may_go_further(self) -> bool:
        """One round can open the way for another, as when it frees room that a group had lacked."""
        return bool(self.edits or (self.placements and self.waiting))

    def plan(self) -> Steps[Plan]:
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
            updates=updates,
            waiting=tuple(self.waiting),
        )

    def _updates(self) -> Steps[dict[str, DesiredUpdates]]:
        counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for group in self.job.task_groups:
            name, of_group = group.name, counts[group.name]
            for kind in self._placed_kinds[name] + self.unplaced[name]:
                of_group[kind] += 1
            of_group["preemptions"] = self._preemptions[name]
        for name, settled in self.settled.items():
            counts[name]["ignore"] = sum(settled.on_node.values())
        for part in slices(self.stored):
            for old in part:
                if old.is_live and (fate := self._fate(old)):
                    counts[old.task_group][fate] += 1
            yield from self.pace.spend(GLANCE * len(part))
        return {name: DesiredUpdates(**count) for name, count in counts.items()}

    def _fate(self, old: Allocation) -> str | None:
        """None for one that is counted along with its replacement."""
        new = self.current(old)
        if new.is_live:
            return "ignore" if new.job_modify_index == old.job_modify_index else "in_place_update"
        return None if new.next_allocation in self._placed else "stop"
