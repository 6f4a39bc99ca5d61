"""A slot with no copy that answers: whether to fill it, when, and with which version."""

from msgspec.structs import replace

from steppe.model.allocation import Allocation, allocation_name
from steppe.model.job import Job, TaskGroup
from steppe.model.policies import ReschedulePolicy
from steppe.model.time import Instant, to_instant
from steppe.scheduler.draft import Draft, Kind
from steppe.scheduler.placement import Request
from steppe.scheduler.reschedule import next_retry
from steppe.scheduler.rollout import Rollout
from steppe.scheduler.slots import Slot
from steppe.scheduler.wording import moment, named

# A system job has no `reschedule` block. Its failed copies come back, but ever more slowly.
_SYSTEM_POLICY = ReschedulePolicy()
_NEVER = ReschedulePolicy(unlimited=False)

_FATES = {"failed": "failed", "unknown": "is out of reach", "lost": "was lost", "complete": "ended"}


class Vacancies:
    def __init__(self, draft: Draft, group: TaskGroup, rollout: Rollout) -> None:
        self._draft, self._group, self._rollout = draft, group, rollout

    def request(self, slot: Slot) -> Request | None:
        """None if it stays empty for now. The draft is then told what it waits for."""
        draft, rollout = self._draft, self._rollout
        previous = _predecessor(slot) if slot.copies else None
        if self._has_had_its_run(slot) or self._is_off_limits(slot, previous):
            return None
        if slot.canary:
            job = None if rollout.halt and not previous else draft.job
        else:
            job = rollout.version_for(slot.number, previous)
        if not job:
            self._wait(slot, f"is not placed while {rollout.hold}")
            return None
        request = self._request(slot, job, previous)
        if previous and _follows_policy(previous, job):
            return self._rescheduled(request, previous)
        return self._when_due(request, 0) if slot.copies else request

    def _has_had_its_run(self, slot: Slot) -> bool:
        draft = self._draft
        ends = ("complete", "failed") if draft.per_node else ("complete",)
        return draft.runs_once and any(
            each.is_wanted
            and each.client_status in ends
            and draft.is_current(each)
            and not each.desired_transition.force_reschedule
            for each in slot.copies
        )

    def _is_off_limits(self, slot: Slot, previous: Allocation | None) -> bool:
        """A system job's copy is replaced on its own node or not at all."""
        if not slot.node_id:
            return False
        if previous and previous.is_live:
            self._wait(slot, f"waits for node {previous.node_name} to answer again")
            return True
        return slot.node_id not in self._draft.survey(self._group).nodes

    def _request(self, slot: Slot, job: Job, previous: Allocation | None) -> Request:
        rollout, current = self._rollout, job is self._draft.job
        inherited = bool(previous and previous.is_canary and current and rollout.canaries)
        moved = previous and previous.desired_transition.migrate and not previous.has_ended
        kind: Kind = "migrate" if moved else "canary" if slot.canary else "place"
        cause = self._cause(slot, previous)
        if not current:
            cause += f" It runs version {job.version} because {rollout.hold}."
        return Request(
            slot=slot,
            job=job,
            kind=kind,
            cause=cause,
            previous=previous,
            deployment_id=rollout.joins if current else "",
            canary=slot.canary or inherited,
        )

    def _cause(self, slot: Slot, previous: Allocation | None) -> str:
        if previous:
            return f"It replaces {named(previous)}, which {_fate(previous)}."
        if slot.canary:
            return f"It is a canary for version {self._draft.job.version}."
        if slot.node_id:
            return "The job runs on every node that suits it."
        return f"It is copy {slot.number + 1} of the {self._group.count} that its group asks for."

    def _rescheduled(self, request: Request, previous: Allocation) -> Request | None:
        draft, group, rollout = self._draft, self._group, self._rollout
        policy = _SYSTEM_POLICY if draft.per_node else group.reschedule_policy or _NEVER
        retry = next_retry(policy, previous, draft.now)
        request = replace(request, tracker=retry.tracker)
        if previous.desired_transition.force_reschedule:
            return self._when_due(request, 0)
        if previous.is_live and group.disconnect and not group.disconnect.replace:
            obstacle = "its disconnect block has replace = false"
        elif previous.has_ended and rollout.halt and rollout.is_unproven(previous):
            obstacle = rollout.halt
        elif not retry.allowed:
            obstacle = "its reschedule policy allows no more attempts"
        else:
            return self._when_due(request, self._promised(previous) or retry.due)
        trouble = f"{named(previous)} {_fate(previous)}"
        self._wait(request.slot, f"gets no replacement, although {trouble}: {obstacle}")
        return None

    def _promised(self, previous: Allocation) -> Instant | None:
        """The time already set for a failed copy. Storing it must not put it off again."""
        follow_up = self._draft.state.evaluations.get(previous.followup_eval_id)
        if previous.has_ended and follow_up and follow_up.wait_until:
            return to_instant(follow_up.wait_until)
        return None

    def _when_due(self, request: Request, due: Instant) -> Request | None:
        draft, previous = self._draft, request.previous
        fenced_until = max(map(self._fenced_until, request.slot.copies), default=0)
        if (until := max(due, fenced_until)) <= draft.now:
            return request
        why = "as its reschedule policy asks"
        if fenced_until > due:
            why = "when the silent node will have stopped its copy (stop_on_client_after)"
        self._wait(request.slot, f"is to be replaced at {moment(until)}, {why}")
        follow_up = draft.follow_up(until)
        if previous and previous.followup_eval_id != follow_up:
            reason = f"Its replacement was set for {moment(until)}, {why}."
            draft.edit(previous, reason, followup_eval_id=follow_up)
        return None

    def _fenced_until(self, allocation: Allocation) -> Instant:
        """When a silent node will have stopped it unasked, by the version that the node knows."""
        if not allocation.silent_since:
            return 0
        group = self._draft.version_of(allocation).group(allocation.task_group)
        if not (group and group.disconnect and group.disconnect.stop_on_client_after):
            return 0
        slowest = max(task.shutdown_delay + task.kill_timeout for task in group.tasks)
        stopping = (group.shutdown_delay or 0) + slowest
        return allocation.silent_since + group.disconnect.stop_on_client_after + stopping

    def _wait(self, slot: Slot, predicate: str) -> None:
        draft = self._draft
        name = allocation_name(draft.job.id, self._group.name, slot.number)
        node = draft.state.nodes.get(slot.node_id)
        where = f" on node {node.name}" if node else ""
        draft.waiting.append(f"{'Canary' if slot.canary else 'Copy'} {name}{where} {predicate}.")


def _predecessor(slot: Slot) -> Allocation | None:
    """The end of the slot's chain. One that was stopped as surplus has no heir."""
    ends = [
        each
        for each in slot.copies
        if not each.next_allocation and (each.is_wanted or _was_displaced(each))
    ]
    return max(ends, key=lambda each: (each.is_wanted, each.create_index, each.id), default=None)


def _was_displaced(allocation: Allocation) -> bool:
    return (
        allocation.client_status == "lost"
        or allocation.desired_status == "evict"
        or allocation.desired_transition.migrate
    )


def _follows_policy(previous: Allocation, job: Job) -> bool:
    """A new version wipes out a failure, and a lost or displaced copy is replaced at once."""
    if not previous.is_wanted or previous.desired_transition.migrate:
        return False
    same_version = previous.job_modify_index == job.job_modify_index
    return previous.is_live or (previous.client_status == "failed" and same_version)


def _fate(previous: Allocation) -> str:
    if previous.desired_status == "evict":
        return "was evicted"
    return "had to leave" if previous.desired_transition.migrate else _FATES[previous.client_status]
