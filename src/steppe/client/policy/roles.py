"""A task's part in its group's lifecycle."""

from enum import Enum

from steppe.model.task import Task


class TaskRole(Enum):
    PRESTART = "prestart", False
    PRESTART_SIDECAR = "prestart", True
    MAIN = "", False
    POSTSTART = "poststart", False
    POSTSTART_SIDECAR = "poststart", True
    POSTSTOP = "poststop", False

    @classmethod
    def of(cls, task: Task) -> "TaskRole":
        if not (lifecycle := task.lifecycle):
            return cls.MAIN
        may_be_sidecar = lifecycle.hook in ("prestart", "poststart")
        return cls((lifecycle.hook, may_be_sidecar and lifecycle.sidecar))

    @property
    def is_sidecar(self) -> bool:
        return self in (TaskRole.PRESTART_SIDECAR, TaskRole.POSTSTART_SIDECAR)


def runs_for_ever(task: Task, job_type: str) -> bool:
    """Whether even a clean exit is a reason to restart it."""
    role = TaskRole.of(task)
    return role.is_sidecar or (role is TaskRole.MAIN and job_type in ("service", "system"))
