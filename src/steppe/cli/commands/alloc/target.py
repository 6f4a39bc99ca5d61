"""Which allocation, and which of its tasks, a command means."""

from typing import NamedTuple

import click

from steppe.cli.flags import bundle, option, switch
from steppe.cli.http.client import Client, Document
from steppe.cli.http.lookup import ALLOCATION, JobHandle, choose, find, find_job
from steppe.model.errors import NotFound


class Picker(NamedTuple):
    """The flags that let a job's name stand for one of its allocations."""

    by_job: bool = False
    group: str | None = None

    def pick(self, client: Client, name: str, task: str | None = None) -> Document:
        if self.by_job:
            return allocation_of(find_job(client, name), self.group, task)
        if self.group:
            raise click.UsageError("-group needs -job.")
        return find(client, ALLOCATION, name)


picks_allocation = bundle(
    "picker",
    Picker,
    switch("job", "ALLOCATION names a job: use its newest running allocation.", to="by_job"),
    option("group", "With -job, one of this group."),
)


def allocation_of(job: JobHandle, group: str | None, task: str | None) -> Document:
    def fitness(each: Document) -> tuple[object, ...]:
        has_task = task in (each["TaskStates"] or ())
        is_running = each["ClientStatus"] == "running"
        return has_task, is_running, each["DesiredStatus"] == "run", each["CreateIndex"], each["ID"]

    candidates = [each for each in job.read("allocations") if group in (None, each["TaskGroup"])]
    if not candidates:
        of_group = f' of a group "{group}"' if group else ""
        raise NotFound(f'job "{job.id}" has no allocations{of_group}')
    return find(job.client, ALLOCATION, max(candidates, key=fitness)["ID"])


def tasks_of(allocation: Document) -> list[Document]:
    groups = allocation["Job"]["TaskGroups"]
    return list(next(each["Tasks"] for each in groups if each["Name"] == allocation["TaskGroup"]))


def task_of(allocation: Document, name: str | None) -> str:
    names = [task["Name"] for task in tasks_of(allocation)]
    return choose("task", name, names, "Name one with -task.")
