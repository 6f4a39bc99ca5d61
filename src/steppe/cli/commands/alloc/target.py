"""Selects the allocation and the task that an `alloc` command acts on."""

from typing import NamedTuple

from steppe.cli.flags import flag_group, option, switch
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import ALLOCATION, JobHandle, choose, find, find_job
from steppe.cli.invocation import UsageError
from steppe.model.errors import NotFound


class AllocSelector(NamedTuple):
    """Finds an allocation by its ID or, with the `-job` flag, by its job's name."""

    by_job: bool = False
    group: str | None = None

    def select(self, client: ApiClient, name: str, task: str | None = None) -> Document:
        if self.by_job:
            return allocation_of(find_job(client, name), self.group, task)
        if self.group:
            raise UsageError("-group needs -job.")
        return find(client, ALLOCATION, name)


selector_flags = flag_group(
    "selector",
    AllocSelector,
    switch("job", "ALLOCATION names a job: use its newest running allocation.", to="by_job"),
    option("group", "With -job, one of this group."),
)


def allocation_of(job: JobHandle, group: str | None, task: str | None) -> Document:
    """The job's best match: one that has the task, is running, is not stopping, and is newest."""

    def rank(each: Document) -> tuple[object, ...]:
        has_task = task in (each["TaskStates"] or ())
        is_running = each["ClientStatus"] == "running"
        return has_task, is_running, each["DesiredStatus"] == "run", each["CreateIndex"], each["ID"]

    candidates = [each for each in job.read("allocations") if group in (None, each["TaskGroup"])]
    if not candidates:
        of_group = f' of a group "{group}"' if group else ""
        raise NotFound(f'job "{job.id}" has no allocations{of_group}')
    return find(job.client, ALLOCATION, max(candidates, key=rank)["ID"])


def tasks_of(allocation: Document) -> list[Document]:
    groups = allocation["Job"]["TaskGroups"]
    return list(next(each["Tasks"] for each in groups if each["Name"] == allocation["TaskGroup"]))


def task_of(allocation: Document, name: str | None) -> str:
    names = [task["Name"] for task in tasks_of(allocation)]
    return choose("task", name, names, "Name one with -task.")
