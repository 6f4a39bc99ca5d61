"""Task events, under the types and details by which Nomad's tools know them."""

from msgspec.structs import replace

from steppe.drivers.driver import Finished
from steppe.model.task_state import OUTCOME_UNKNOWN, RESOLVED, TaskEvent, TaskState
from steppe.model.time import Duration, Instant, format_duration


def open_problem(task: TaskState, kind: str) -> str:
    """The message of the task's last event, if that tells of a problem of this kind. Or ""."""
    if not task.events or task.events[-1].type != kind:
        return ""
    message = task.events[-1].display_message
    return "" if message.startswith(RESOLVED) else message


def basic(kind: str, message: str, now: Instant, **details: str) -> TaskEvent:
    return TaskEvent(type=kind, time=now, display_message=message, details=details)


def with_message(kind: str, message: str, now: Instant) -> TaskEvent:
    """An event whose message is also in its details, as for types that Nomad does not word."""
    return TaskEvent(
        type=kind, time=now, display_message=message, message=message, details={"message": message}
    )


def setup_failure(cause: str, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Setup Failure",
        time=now,
        display_message=cause,
        setup_error=cause,
        details={"setup_error": cause},
    )


def driver_failure(cause: str, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Driver Failure",
        time=now,
        display_message=cause,
        driver_error=cause,
        details={"driver_error": cause},
    )


def terminated(result: Finished) -> TaskEvent:
    parts = [f"Exit Code: {'unknown' if result.exit_unknown else result.exit_code}"]
    details = {
        "exit_code": str(result.exit_code),
        "signal": str(result.signal),
        "oom_killed": str(result.oom_killed).lower(),
    }
    if result.signal:
        parts.append(f"Signal: {result.signal}")
    if result.message:
        parts.append(f'Exit Message: "{result.message}"')
        details["exit_message"] = result.message
    return TaskEvent(
        type="Terminated",
        time=result.finished_at,
        display_message=", ".join(parts),
        message=result.message,
        exit_code=result.exit_code,
        signal=result.signal,
        details=details,
    )


def restart_signaled(reason: str, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Restart Signaled",
        time=now,
        display_message=reason,
        restart_reason=reason,
        details={"restart_reason": reason},
    )


def restarting(reason: str, delay: Duration, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Restarting",
        time=now,
        display_message=f"Task restarting in {format_duration(delay)}",
        restart_reason=reason,
        start_delay=delay,
        details={"restart_reason": reason, "start_delay": str(delay)},
    )


def not_restarting(reason: str, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Not Restarting",
        time=now,
        display_message=reason,
        restart_reason=reason,
        fails_task=True,
        details={"restart_reason": reason, "fails_task": "true"},
    )


def outcome_unknown(now: Instant) -> TaskEvent:
    """Fails a task, and keeps the scheduler from replacing its allocation."""
    event = not_restarting("The exit code is unknown, so the work may have been done", now)
    return replace(event, details=event.details | {OUTCOME_UNKNOWN: "true"})


def killing(timeout: Duration, now: Instant) -> TaskEvent:
    return TaskEvent(
        type="Killing",
        time=now,
        display_message=f"Sent interrupt. Waiting {format_duration(timeout)} before force killing",
        kill_timeout=timeout,
        details={"kill_timeout": format_duration(timeout)},
    )


def shutdown_delay(delay: Duration, now: Instant) -> TaskEvent:
    message = f"Waiting for shutdown_delay of {format_duration(delay)} before killing the task."
    return basic("Waiting for shutdown delay", message, now)
