"""The report on an allocation that the node sends to the servers."""

from steppe.client.policy import proxies, restarts
from steppe.client.policy.records import AllocState
from steppe.model.allocation import ENDED, AllocResult, ClientStatus
from steppe.protocol.session import AllocationHeader, AllocReport


def report(alloc_id: str, state: AllocState) -> AllocReport:
    status, description = _status(state)
    has_ended = state.has_ended
    was_stopped = has_ended and bool(state.ending and state.ending.cause == "stopped")
    return AllocReport(
        id=alloc_id,
        sequence=state.sequence,
        client_status=status,
        client_description=description,
        task_states={name: record.state for name, record in state.tasks.items()},
        network=state.network,
        services=proxies.published(state),
        health=state.health.verdict if state.health else None,
        condition=state.condition,
        restart_asked=restarts.asked_at(state),
        was_stopped=was_stopped,
        result=_result(state, was_stopped) if has_ended else None,
    )


def unstarted(header: AllocationHeader, problem: str) -> AllocReport | None:
    """The final report on an allocation that the node cannot start. None if it has ended."""
    if header.client_status in ENDED:
        return None
    return AllocReport(
        id=header.id,
        sequence=header.report_sequence + 1,
        client_status="failed" if problem else "complete",
        client_description=problem,
    )


def _result(state: AllocState, was_stopped: bool) -> AllocResult | None:
    """None unless it is batch work. Its peak is at most the sum of its tasks' peaks."""
    records = state.tasks.values()
    if all(each.outputs is None for each in records):
        return None
    return AllocResult(
        outputs={key: value for each in records for key, value in (each.outputs or {}).items()},
        peak_memory_bytes=sum(each.peak_memory_bytes for each in records),
        was_stopped=was_stopped,
        timed_out=state.timed_out,
    )


def _status(state: AllocState) -> tuple[ClientStatus, str]:
    states, has_ended = [record.state for record in state.tasks.values()], state.has_ended
    if has_ended and state.ending and state.ending.cause == "silence":
        return "lost", "The node stopped it, having heard no server within stop_on_client_after"
    # Report a failure at once, while other tasks are still stopping, so that it is replaced.
    if any(state.failed for state in states):
        return "failed", "Failed tasks"
    if has_ended and state.timed_out:
        return "complete", "allocation exceeded max_run_duration"
    if has_ended:
        return "complete", "All tasks have completed"
    if any(state.state == "running" for state in states):
        return "running", "Tasks are running"
    return "pending", "No tasks have started"
