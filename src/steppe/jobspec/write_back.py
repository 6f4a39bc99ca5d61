"""Keeps the fields that Nomad lacks when one of its clients reads a job and sends it back.

Such a client decodes the job into its own types, which drops them. `nomad job start` does that.
"""

from typing import TypeVar

from msgspec.structs import replace

from steppe.model.job import Job, TaskGroup
from steppe.model.record import Record
from steppe.model.service import Service

R = TypeVar("R", bound=Record)


def is_written_back(document: object) -> bool:
    """Whether it was read from a server, by a client that knows nothing of those fields."""
    if not isinstance(document, dict) or "jobmodifyindex" not in map(str.lower, document):
        return False
    fields = {key.lower(): value for key, value in document.items()}
    return bool(fields.get("jobmodifyindex")) and not {"dependson", "gang"} & fields.keys()


def with_dropped_fields(job: Job, stored: Job) -> Job:
    rules, groups = job.parameterized_job, job.task_groups
    return replace(
        _restored(job, stored, "depends_on", "gang"),
        parameterized_job=rules and _restored(rules, stored.parameterized_job, "max_concurrent"),
        task_groups=tuple(_group(each, stored.group(each.name) or each) for each in groups),
    )


def _group(group: TaskGroup, old: TaskGroup) -> TaskGroup:
    update, migrate = group.update, group.migrate
    tasks = (
        replace(each, services=_services(each.services, (old.task(each.name) or each).services))
        for each in group.tasks
    )
    return replace(
        _restored(group, old, "depends_on", "max_run_duration"),
        update=update and _restored(update, old.update, "start_first", "canary_weight"),
        migrate=migrate and _restored(migrate, old.migrate, "start_first", "rebalance"),
        services=_services(group.services, old.services),
        tasks=tuple(tasks),
    )


def _services(services: tuple[Service, ...], old: tuple[Service, ...]) -> tuple[Service, ...]:
    known = {(each.name, each.port_label): each for each in old}
    return tuple(_restored(e, known.get((e.name, e.port_label)), "ingress") for e in services)


def _restored(new: R, old: R | None, *names: str) -> R:
    return replace(new, **{it: getattr(new, it) or getattr(old or new, it) for it in names})
