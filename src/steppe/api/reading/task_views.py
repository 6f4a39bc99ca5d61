"""Tasks' states as the API shows them. Strict clients need every field of Nomad's events."""

from collections.abc import Mapping

from msgspec.structs import asdict, replace

from steppe.model.task_state import TaskEvent, TaskState


class TaskStateView(TaskState, frozen=True, kw_only=True, omit_defaults=False):
    pass


class TaskEventView(TaskEvent, frozen=True, kw_only=True, omit_defaults=False):
    """Not stored, since each is empty or repeats the display message."""

    download_error: str = ""
    driver_message: str = ""
    disk_limit: int = 0
    failed_sibling: str = ""
    generic_source: str = ""
    kill_error: str = ""
    kill_reason: str = ""
    task_signal: str = ""
    task_signal_reason: str = ""
    validation_error: str = ""
    vault_error: str = ""


_REPEATED_IN = {"Failed Artifact Download": "download_error", "Driver": "driver_message"}


def task_state_views(states: Mapping[str, TaskState]) -> dict[str, TaskState]:
    return {
        name: replace(TaskStateView(**asdict(state)), events=tuple(map(_event_view, state.events)))
        for name, state in states.items()
    }


def _event_view(event: TaskEvent) -> TaskEventView:
    fields = asdict(event)
    if name := _REPEATED_IN.get(event.type):
        fields[name] = event.display_message
    return TaskEventView(**fields)
