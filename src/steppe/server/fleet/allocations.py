"""Changes to allocations outside the scheduler: reports, missed heartbeats and `alloc stop`."""

from collections.abc import Iterable

from msgspec.structs import replace

from steppe.model.allocation import ENDED, Allocation, AllocDeploymentStatus, DesiredTransition
from steppe.model.errors import Conflict, NotFound
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.model.policies import DisconnectStrategy
from steppe.model.reschedule import next_retry
from steppe.model.task_state import packed
from steppe.model.time import Instant
from steppe.protocol.session import AllocReport
from steppe.server import evaluations
from steppe.state import registrations
from steppe.state.tables import State
from steppe.state.transaction import Transaction


def stop(
    tx: Transaction, alloc_id: str, *, no_shutdown_delay: bool = False, reschedule: bool = False
) -> Evaluation:
    """Have the scheduler stop the allocation and place another.

    With `reschedule`, batch work gets another only if its reschedule policy has an attempt left.
    """
    if not (allocation := tx.state.allocations.get(alloc_id)):
        raise NotFound("alloc not found")
    if allocation.job_key not in tx.state.jobs:
        raise Conflict("the allocation's job has been purged")
    if allocation.is_wanted:
        job = tx.state.jobs[allocation.job_key]
        runs_again = job.type == "batch" and (not reschedule or _has_attempt(tx, job, allocation))
        transition = DesiredTransition(
            migrate=True, force_reschedule=runs_again, no_shutdown_delay=no_shutdown_delay
        )
        marked = replace(allocation, desired_transition=transition)
        tx.put(tx.state.allocations, marked.because("An operator asked for it to stop.", tx.now))
    return evaluations.request(tx, allocation.job_key, "alloc-stop")


def _has_attempt(tx: Transaction, job: Job, allocation: Allocation) -> bool:
    group = job.group(allocation.task_group)
    policy = group.reschedule_policy if group else None
    return policy is not None and next_retry(policy, allocation, tx.now).allowed


def take_reports(tx: Transaction, node_id: str, reports: Iterable[AllocReport]) -> None:
    take_reports_of_many(tx, [(node_id, report) for report in reports])


def take_reports_of_many(tx: Transaction, reports: Iterable[tuple[str, AllocReport]]) -> None:
    """Store reports, each paired with the ID of the node that sent it."""
    state, to_evaluate = tx.state, []
    for node_id, report in reports:
        old = state.allocations.get(report.id)
        if not old or old.node_id != node_id:
            continue
        new = reported(old, report)
        if report.was_stopped and old.is_live and new.client_status == "complete":
            new = lost(new, "An order that the servers have since lost stopped it", tx.now)
            to_evaluate.append(new)
        if new.is_live and report.sequence >= old.report_sequence:
            registrations.register(tx, new, report.services)
        if new == old:
            continue
        tx.put(state.allocations, new)
        if _needs_evaluation(state, old, new):
            to_evaluate.append(new)
    request_evaluations(tx, to_evaluate, "alloc-failure")


def request_evaluations(tx: Transaction, allocations: Iterable[Allocation], cause: str) -> None:
    """Request one evaluation for each of the allocations' jobs, naming one of their nodes."""
    for key, node_id in {each.job_key: each.node_id for each in allocations}.items():
        evaluations.request(tx, key, cause, node_id=node_id)


def reported(allocation: Allocation, report: AllocReport) -> Allocation:
    """The allocation with the report applied. A stale one is ignored, and none undoes an end."""
    if report.sequence < allocation.report_sequence:
        return allocation
    allocation = replace(
        allocation,
        task_states=packed(report.task_states),
        network_status=report.network,
        result=report.result or allocation.result,
        report_sequence=report.sequence,
        condition=report.condition,
        restart_asked=report.restart_asked,
    )
    if allocation.has_ended:
        # Until a lost allocation is known to have stopped, its replacement may have to wait.
        return replace(allocation, silent_since=0) if report.client_status in ENDED else allocation
    health = report.health
    if health and health.deployment_id == allocation.deployment_id and allocation.healthy is None:
        status = AllocDeploymentStatus(
            healthy=health.healthy, timestamp=health.time, canary=allocation.is_canary
        )
        allocation = replace(allocation, deployment_status=status)
    return replace(
        allocation,
        client_status=report.client_status,
        client_description=report.client_description,
        silent_since=0,
        returning=allocation.returning
        or (allocation.client_status == "unknown" and allocation.is_wanted),
    )


def implied_report(allocation: Allocation) -> AllocReport:
    """The report implied when a `Hello` omits an allocation: the node has no record of it."""
    return AllocReport(
        id=allocation.id,
        sequence=allocation.report_sequence,
        client_status="pending" if allocation.is_live else "complete",
        task_states=dict(allocation.task_states),
    )


def disconnect_strategy(state: State, allocation: Allocation) -> DisconnectStrategy | None:
    group = state.job_of(allocation).group(allocation.task_group)
    return group.disconnect if group else None


def silenced(state: State, allocation: Allocation, now: Instant) -> Allocation:
    """An unfinished allocation as `unknown` or `lost`, now that its node has stopped answering."""
    strategy = disconnect_strategy(state, allocation)
    allocation = replace(allocation, silent_since=now, returning=False)
    if not (allocation.is_wanted and strategy and (strategy.lost_after or not strategy.replace)):
        return lost(allocation, f"Node {allocation.node_name} stopped answering", now)
    reason = f"Node {allocation.node_name} stopped answering, so it may or may not be running."
    unknown = replace(
        allocation, client_status="unknown", client_description="node is disconnected"
    )
    return unknown.because(reason, now)


def lost(allocation: Allocation, cause: str, now: Instant) -> Allocation:
    if allocation.is_wanted:
        description = "alloc is lost since its node is down"
        allocation = replace(allocation, desired_status="stop", desired_description=description)
    ended = replace(allocation, client_status="lost", client_description=cause, returning=False)
    return ended.because(f"{cause}, so it is lost.", now)


def _needs_evaluation(state: State, old: Allocation, new: Allocation) -> bool:
    """Whether a report may call for a replacement, or let a rollout go on."""
    if new.succeeds and (old.healthy, old.condition) != (new.healthy, new.condition):
        return True
    if old.has_relapsed and not new.has_relapsed:
        deployment = state.deployments.get(new.deployment_id)
        return deployment is not None and deployment.is_active
    if old.has_ended:
        return old.silent_since != new.silent_since
    if not (new.has_ended and new.is_wanted):
        return False
    return new.client_status != "complete" or state.job_of(new).type in ("service", "system")
