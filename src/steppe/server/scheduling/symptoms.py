"""What is wrong with one allocation, as far as its record and its tasks' events tell."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.node import Node
from steppe.model.release import missing_on
from steppe.model.task_state import RESOLVED, TaskEvent, TaskState
from steppe.model.time import MINUTE, SECOND, Duration, Instant, format_duration, to_instant
from steppe.state.tables import State

RECENT = 10 * MINUTE  # for which trouble that may be over is still worth telling

_USUAL_START = 5 * SECOND
_FIRST_CHECKS = MINUTE  # for which a check that has never passed is no failure yet
_BY_POLICY = "Restart within policy", "Exceeded allowed attempts"
_START_FAILURES = "Driver Failure", "Setup Failure", "Failed Artifact Download"
_ROUTINE = "Received", "Task Setup", "Restarting", "Network"
# A running task's events that tell of a problem. Any but an outage counts only while recent.
_OUTAGES = "Credentials", "Consul", "Mesh", "Service Not Registered", "Template"
_WARNINGS = *_OUTAGES, "Task hook failed", "Update Failed"
_RECOVERIES = RESOLVED, "Consul has", "Got "  # the last is from nodes of 0.1.0


class Now:
    """The time of a diagnosis. It notes when the passing of time alone could first change that."""

    __slots__ = ("next_change", "time")

    def __init__(self, time: Instant) -> None:
        self.time = time
        self.next_change: Instant | None = None

    def is_before(self, moment: Instant) -> bool:
        if self.time < moment:
            self.next_change = min(moment, self.next_change or moment)
        return self.time < moment


class Symptom(NamedTuple):
    headline: str  # a sentence that is the same for all allocations with this symptom
    detail: str = ""  # sentences about this one
    task: str = ""
    evidence: Literal["", "stderr", "checks"] = ""  # what its node can add
    is_wait: bool = False  # nothing has failed, but something has yet to happen

    @property
    def blamed_check(self) -> str:
        """The check that the headline names as the reason for a restart or a verdict."""
        return (
            found[1] if (found := re.search(r'[Cc]heck "(.+)" (?:un|not)', self.headline)) else ""
        )


ASK_NODE = Symptom("", evidence="checks")  # only its node knows how its checks in Consul stand


def symptoms(state: State, allocation: Allocation, now: Now) -> list[Symptom]:
    if allocation.client_status == "unknown":
        return [Symptom(f"Node {allocation.node_name} is disconnected.")]
    tasks = allocation.task_states
    found = [each for name in tasks for each in _of_task(state, allocation, name, now)]
    found = found or list(_of_whole(state, allocation, now))
    # While a task is down its checks fail too, which tells nothing more.
    is_up = allocation.is_live and tasks and all(each.state != "pending" for each in tasks.values())
    if is_up and all(each.evidence != "checks" for each in found):
        found += _of_checks(state, allocation, now)
    return found


def _of_task(state: State, allocation: Allocation, name: str, now: Now) -> Iterator[Symptom]:
    task = allocation.task_states[name]
    events = [each for each in task.events if each.type != "Alloc Unhealthy"]
    if not events or (task.state == "dead" and allocation.is_live and not task.failed):
        return
    if failure := _failure(allocation, name, task, events, now):
        yield failure
    last, node = events[-1], state.nodes.get(allocation.node_id)
    if allocation.is_live and (verb := _trouble_in(last, task, node, now)):
        headline = f'Task "{name}" {verb}: {_sentence(last)}'
        yield Symptom(headline, _since(last, now), name, is_wait=verb != "reports")


def _is_outage(event: TaskEvent, node: Node | None) -> bool:
    """Whether the node will report its end. One of 0.1.0 often does not."""
    return event.type in _OUTAGES and not (node and missing_on(node))


def _trouble_in(last: TaskEvent, task: TaskState, node: Node | None, now: Now) -> str:
    """How to introduce a live task's last event. Empty if it tells of nothing wrong."""
    if last.type in _ROUTINE or last.display_message.startswith(_RECOVERIES):
        return ""
    if last.type == "Waiting":
        return "is held back"
    if task.state == "pending":
        return "has not started"
    is_warning = last.type in _WARNINGS and now.is_before(last.time + RECENT)
    return "reports" if is_warning or _is_outage(last, node) else ""


def _failure(
    allocation: Allocation, name: str, task: TaskState, events: Sequence[TaskEvent], now: Now
) -> Symptom | None:
    """The task's latest failure, unless it has long since recovered."""
    verdicts = [at for at, each in enumerate(events) if each.fails_task or _is_retry(each)]
    if not verdicts:
        return None
    verdict = events[verdicts[-1]]
    reason, has_run = _reason(events[: verdicts[-1]], verdict)
    restarts = f"Restarts so far: {task.restarts}."
    if verdict.fails_task:
        what, detail = "failed", _sentence(verdict) if verdict.type == "Not Restarting" else ""
    elif not allocation.is_live:
        what, detail = "kept failing", restarts
    elif task.state == "pending":
        wait = _span(verdict.time + verdict.start_delay - now.time)
        what = "keeps failing" if len(verdicts) > 1 else "failed and will be restarted"
        detail = f"{restarts} The next try is in {wait}."
    elif now.is_before(verdict.time + verdict.start_delay + RECENT):
        what = "keeps failing" if len(verdicts) > 1 else "failed and was restarted"
        detail = f"{restarts} It last failed {_span(now.time - verdict.time)} ago."
    else:
        return None
    return Symptom(f'Task "{name}" {what}: {reason}', detail, name, "stderr" if has_run else "")


def _is_retry(event: TaskEvent) -> bool:
    return event.type == "Restarting" and event.restart_reason.startswith(_BY_POLICY)


def _reason(before: Sequence[TaskEvent], verdict: TaskEvent) -> tuple[str, bool]:
    """What ended the launch that `verdict` is about, and whether it had started."""
    launch = takewhile(lambda each: each.type not in ("Started", "Restarting"), reversed(before))
    events = {each.type: each for each in launch}
    for kind in _START_FAILURES:
        if kind in events:
            return _sentence(events[kind]), False
    if verdict.type == "Killing" or "Terminated" not in events:
        return _sentence(verdict), True
    if asked := events.get("Restart Signaled"):  # by `check_restart`, so the exit says nothing
        return _sentence(asked), True
    return _exit(events["Terminated"]), True


def _exit(event: TaskEvent) -> str:
    if event.details.get("oom_killed") == "true":
        return f"it ran out of memory and was killed (exit code {event.exit_code})."
    if event.signal:
        return f"it was killed by signal {event.signal} (exit code {event.exit_code})."
    if event.message or "unknown" in event.display_message:
        return _sentence(event)
    return f"it exited with code {event.exit_code}."


def _of_whole(state: State, allocation: Allocation, now: Now) -> Iterator[Symptom]:
    """The symptoms of an allocation whose tasks show none."""
    if allocation.client_status == "lost":
        yield Symptom(f"An allocation was lost with node {allocation.node_name}.")
    elif allocation.client_status == "failed":
        yield Symptom(f"An allocation failed: {allocation.client_description.rstrip('.')}.")
    elif allocation.timed_out:
        yield Symptom("An allocation was ended because it exceeded max_run_duration.")
    elif allocation.is_live and (held := _held_start(state, allocation, now)):
        yield held
    elif allocation.healthy is False and _decides_rollout(state, allocation):
        events = (each for task in allocation.task_states.values() for each in task.events)
        verdict = next((each for each in events if each.type == "Alloc Unhealthy"), None)
        headline = _sentence(verdict) if verdict else "An allocation was marked unhealthy."
        yield Symptom(headline, evidence="checks")


def _of_checks(state: State, allocation: Allocation, now: Now) -> Iterator[Symptom]:
    instances = state.instances_of_allocation[allocation.id]
    if failing := next((each for each in instances if each.health == "critical"), None):
        headline = f'Service "{failing.service_name}" is not passing its checks.'
    elif not _has_consul_checks(_group(state, allocation)):
        return
    elif allocation.condition == "failing":
        headline = "A service in Consul is not passing its checks."
    else:
        yield ASK_NODE
        return
    yield Symptom(headline, evidence="checks", is_wait=_has_just_started(allocation, now))


def _has_just_started(allocation: Allocation, now: Now) -> bool:
    """Whether its checks may simply not have had the time to pass."""
    starts = [each.started_at for each in allocation.task_states.values() if each.started_at]
    started = max(map(to_instant, starts), default=allocation.create_time)
    return allocation.healthy is None and now.is_before(started + _FIRST_CHECKS)


def _held_start(state: State, allocation: Allocation, now: Now) -> Symptom | None:
    tasks = allocation.task_states
    has_started = tasks and all(each.state != "pending" for each in tasks.values())
    if has_started or now.is_before(allocation.create_time + _USUAL_START):
        return None
    if not tasks:
        headline = f"Node {allocation.node_name} has not yet reported on an allocation."
        return Symptom(headline, is_wait=True)
    for task in _group(state, allocation).tasks:
        is_init = (
            task.lifecycle and task.lifecycle.hook == "prestart" and not task.lifecycle.sidecar
        )
        if is_init and (own := tasks.get(task.name)) and own.state == "running":
            headline = f'The main tasks are waiting for prestart task "{task.name}" to finish.'
            return Symptom(headline, _since(own.events[-1], now), task.name, "stderr", is_wait=True)
    return None


def _decides_rollout(state: State, allocation: Allocation) -> bool:
    deployment = state.deployments.get(allocation.deployment_id)
    return deployment is not None and (deployment.is_active or deployment.status == "failed")


def _has_consul_checks(group: TaskGroup) -> bool:
    services = (*group.services, *(each for task in group.tasks for each in task.services))
    return any(each.checks and each.provider == "consul" for each in services)


def _group(state: State, allocation: Allocation) -> TaskGroup:
    group = state.job_of(allocation).group(allocation.task_group)
    assert group
    return group


def _sentence(event: TaskEvent) -> str:
    return f"{event.display_message.rstrip('.')}."


def _since(event: TaskEvent, now: Now) -> str:
    return f"That began {_span(now.time - event.time)} ago."


def _span(duration: Duration) -> str:
    return format_duration(max(duration, 0) // SECOND * SECOND)
