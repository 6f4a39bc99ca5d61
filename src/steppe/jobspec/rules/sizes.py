"""Limits on the parts of a job that the scheduler goes through for each node or allocation."""

from collections.abc import Iterator

from steppe.jobspec import limits
from steppe.jobspec.rules.checks import Problems, StricterProblem, within
from steppe.jobspec.rules.placement import Placeable, has_rules
from steppe.model.job import Job, TaskGroup


def check_sizes(job: Job) -> Problems:
    own = list(_of_job(job))
    yield from own
    for group in () if own else job.task_groups:  # or each group would repeat the job's problem
        yield from within("group", group.name, _of_group(job, group))


def _of_job(job: Job) -> Problems:
    for noun, count, most in (
        ("datacenters", len(job.datacenters), limits.MAX_DATACENTERS),
        ("constraints", len(job.constraints), limits.MAX_CONSTRAINTS),
        ("affinities", len(job.affinities), limits.MAX_AFFINITIES),
        ("spreads", len(job.spreads), limits.MAX_SPREADS),
    ):
        if count > most:
            yield StricterProblem(f"the job has {count} {noun}; the limit is {most}")
    if max(map(len, job.datacenters), default=0) > (most := limits.MAX_NAME_LENGTH):
        yield StricterProblem(f"a datacenter's name passes the limit of {most} characters")
    if has_rules(job):
        yield from _lengths(job)


def _of_group(job: Job, group: TaskGroup) -> Problems:
    devices: list[Placeable] = []
    networks = list(group.networks)
    for task in group.tasks:
        devices += task.resources.devices
        networks += task.resources.networks
    parts = list(filter(has_rules, (group, *group.tasks, *devices)))
    constraints, affinities, ports = len(job.constraints), len(job.affinities), 0
    for part in parts:
        constraints += len(part.constraints)
        affinities += len(part.affinities)
    for network in networks:
        ports += len(network.reserved_ports) + len(network.dynamic_ports)
    for noun, count, most in (
        ("constraints, with those of its job and tasks", constraints, limits.MAX_CONSTRAINTS),
        ("affinities, with those of its job and tasks", affinities, limits.MAX_AFFINITIES),
        ("spreads, with its job's", len(job.spreads) + len(group.spreads), limits.MAX_SPREADS),
        ("ports", ports, limits.MAX_PORTS),
        ("device blocks", len(devices), limits.MAX_DEVICES),
        ("volumes", len(group.volumes), limits.MAX_VOLUMES),
    ):
        if count > most:
            yield StricterProblem(f"it has {count} {noun}; the limit is {most}")
    for part in parts:
        yield from _lengths(part)


def _lengths(part: Placeable) -> Problems:
    for spread in part.spreads if isinstance(part, Job | TaskGroup) else ():
        if (count := len(spread.spread_target)) > (most := limits.MAX_SPREAD_TARGETS):
            yield StricterProblem(f"a spread has {count} targets; the limit is {most}")
    for noun, text in _texts(part):
        if len(text) > (most := limits.MAX_RULE_LENGTH):
            yield StricterProblem(f"{noun} has {len(text)} characters; the limit is {most}")


def _texts(part: Placeable) -> Iterator[tuple[str, str]]:
    for noun, rules in ("a constraint", part.constraints), ("an affinity", part.affinities):
        for rule in rules:
            yield f"{noun}'s attribute", rule.l_target
            yield f"{noun}'s value", rule.r_target
    for spread in part.spreads if isinstance(part, Job | TaskGroup) else ():
        yield "a spread's attribute", spread.attribute
