"""Validates a canonical job, with the rules in `rules/`. Each problem names its place and cause."""

import re
from collections.abc import Iterable
from itertools import chain, islice

from steppe.hcl.errors import quoted
from steppe.jobspec import cron
from steppe.jobspec.limits import (
    MAX_COUNT_PER_NODE,
    MAX_CRON_LINES,
    MAX_GROUPS,
    MAX_REPORTED,
    MAX_TASKS_PER_GROUP,
    MAX_TOTAL_COUNT,
)
from steppe.jobspec.rules.checks import (
    Problems,
    StricterProblem,
    at_least,
    between,
    duration_at_least,
    one_of,
    parses,
    plain_name,
    unique,
    within,
)
from steppe.jobspec.rules.connect import check_proxies
from steppe.jobspec.rules.dependencies import check_dependencies
from steppe.jobspec.rules.ingress import check_ingress
from steppe.jobspec.rules.networks import check_networks
from steppe.jobspec.rules.placement import check_pattern_cost, check_placement
from steppe.jobspec.rules.policies import check_policies
from steppe.jobspec.rules.services import check_services
from steppe.jobspec.rules.sizes import check_sizes
from steppe.jobspec.rules.tasks import check_environment, check_task
from steppe.jobspec.rules.volumes import check_volumes
from steppe.model.job import Job, ParameterizedJobConfig, PeriodicConfig, TaskGroup


def validate_job(job: Job) -> list[str]:
    """The job's problems. Empty if it is valid."""
    first = chain(_type_and_size(job), check_sizes(job))
    return _reported(first) or _reported(_job(job, job.task_groups))


def validate_count(job: Job, group: TaskGroup) -> list[str]:
    """The problems of a stored job, now that the count of one of its groups has been changed."""
    return _reported(_job(job, [group]))


def _reported(problems: Iterable[str]) -> list[str]:
    return list(islice(problems, MAX_REPORTED))


def _type_and_size(job: Job) -> Problems:
    """Checks the job's type and size first: other rules depend on one, and slow with the other."""
    yield from one_of("type", job.type, "service", "batch", "system", "sysbatch")
    if len(job.task_groups) > MAX_GROUPS:
        yield StricterProblem(
            f"the job has {len(job.task_groups)} groups; the limit is {MAX_GROUPS}"
        )
    for group in job.task_groups:
        if (tasks := len(group.tasks)) > MAX_TASKS_PER_GROUP:
            cause = f"it has {tasks} tasks; the limit is {MAX_TASKS_PER_GROUP}"
            yield from within("group", group.name, [StricterProblem(cause)])
    yield from check_pattern_cost(job)


def _job(job: Job, groups: Iterable[TaskGroup]) -> Problems:
    yield from plain_name("the job's ID", job.id)
    if re.search(r"\s", job.id) or job.id in (".", ".."):
        yield f"the job's ID must not hold a space or be only dots, as {quoted(job.id)} does"
    if job.name != job.id:
        yield from plain_name("the job's name", job.name)
    yield from between(1, 100, priority=job.priority)
    if "" in job.datacenters:
        yield "a datacenter's name must not be empty"
    yield from check_environment("meta", job.meta)
    yield from check_placement(job, job.type)
    yield from _periodic_and_parameterized(job)
    yield from _queueing(job)
    yield from check_dependencies(job)
    yield from check_ingress(job)
    if not job.task_groups:
        yield "the job needs at least one group"
    if (total := sum(group.count for group in job.task_groups)) > MAX_TOTAL_COUNT:
        yield StricterProblem(
            f"the groups' counts add up to {total}; the limit is {MAX_TOTAL_COUNT}"
        )
    yield from unique("group", (group.name for group in job.task_groups))
    for group in groups:
        yield from within("group", group.name, _group(group, job.type))


def _periodic_and_parameterized(job: Job) -> Problems:
    is_periodic = job.periodic and job.periodic.enabled
    for name, used in (("periodic", is_periodic), ("parameterized", job.parameterized_job)):
        if used and job.type not in ("batch", "sysbatch"):
            yield f'a {name} job must have type "batch" or "sysbatch", not "{job.type}"'
    if job.periodic:
        yield from within("periodic", None, _periodic(job.periodic))
    if job.parameterized_job:
        yield from within("parameterized", None, _parameterized(job.parameterized_job))


def _queueing(job: Job) -> Problems:
    most = job.parameterized_job.max_concurrent if job.parameterized_job else 0
    yield from within("parameterized", None, at_least(0, max_concurrent=most))
    for name, used in ("gang", job.gang), ("max_concurrent", most):
        if used and job.type != "batch":
            yield f'{name} needs a job of type "batch", not "{job.type}"'


def _periodic(periodic: PeriodicConfig) -> Problems:
    lines = cron.lines(periodic)
    if periodic.enabled and bool(periodic.spec) == bool(periodic.specs):
        yield "set either crons or cron"
    if len(lines) > MAX_CRON_LINES:
        yield StricterProblem(f"it has {len(lines)} cron lines; the limit is {MAX_CRON_LINES}")
    yield from one_of("SpecType", periodic.spec_type, "cron")
    yield from parses("time zone", periodic.time_zone, cron.time_zone)
    for line in lines[:MAX_CRON_LINES]:
        yield from parses("cron line", line, cron.parse_line)


def _parameterized(rules: ParameterizedJobConfig) -> Problems:
    yield from one_of("payload", rules.payload, "optional", "required", "forbidden")
    for key in sorted(set(rules.meta_required) & set(rules.meta_optional)):
        yield f"meta key {quoted(key)} cannot be both required and optional"


def _group(group: TaskGroup, job_type: str) -> Problems:
    yield from plain_name("its name", group.name)
    yield from at_least(0, count=group.count)
    if job_type == "system" and group.count > 1:
        yield f"count must be 0 or 1 in a system job, which runs on every node, not {group.count}"
    if job_type == "sysbatch" and group.count > MAX_COUNT_PER_NODE:
        yield StricterProblem(
            f"it asks for {group.count} copies on each node; the limit is {MAX_COUNT_PER_NODE}"
        )
    yield from duration_at_least(0, shutdown_delay=group.shutdown_delay)
    yield from duration_at_least(1, max_run_duration=group.max_run_duration)
    if group.max_run_duration and job_type not in ("batch", "sysbatch"):
        yield f'max_run_duration needs a job of type "batch" or "sysbatch", not "{job_type}"'
    yield from within("ephemeral_disk", None, at_least(10, size=group.ephemeral_disk.size_mb))
    yield from check_environment("meta", group.meta)
    yield from check_placement(group, job_type)
    yield from check_policies(group, job_type)
    if group.networks or any(task.resources.networks for task in group.tasks):
        yield from check_networks(group)
    yield from check_volumes(group, job_type)
    if group.services or any(task.services for task in group.tasks):
        yield from check_services(group)
    if group.services or any(task.kind for task in group.tasks):
        yield from check_proxies(group)
    yield from _tasks(group, job_type)


def _tasks(group: TaskGroup, job_type: str) -> Problems:
    if all(task.lifecycle for task in group.tasks):
        problem = "it needs at least one task"
        # a task of the user's, not an injected proxy
        has_own = any(not task.kind for task in group.tasks)
        yield StricterProblem(f"{problem} with no lifecycle block") if has_own else problem
    if sum(task.leader for task in group.tasks) > 1:
        yield "only one task can be the leader"
    yield from unique("task", (task.name for task in group.tasks))
    for task in group.tasks:
        yield from within("task", task.name, check_task(task, group, job_type))
