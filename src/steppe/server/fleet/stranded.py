"""The work that has nowhere to go when a node is drained: a forecast, and what came of it."""

from collections import Counter
from random import Random

from steppe.model.job import Job, TaskGroup
from steppe.model.record import Record
from steppe.scheduler.distinct import DistinctConstraints
from steppe.scheduler.feasibility import Feasibility
from steppe.scheduler.resources import GroupResources
from steppe.scheduler.volumes import volume_needs
from steppe.state.steps import Steps, slices
from steppe.state.tables import State
from steppe.state.usage import NodeUsage


class StrandedGroup(Record, frozen=True, kw_only=True):
    namespace: str
    job_id: str
    group: str
    copies: int


def at_risk(state: State, node_id: str) -> Steps[list[StrandedGroup]]:
    """The node's service copies for which no other node has room now, without preemption."""
    live = (each for each in state.allocations_on_node[node_id] if each.is_live)
    found, usages = [], dict[str, NodeUsage]()
    for (key, name), copies in Counter((each.job_key, each.task_group) for each in live).items():
        job = state.jobs.get(key)
        if not (job and job.type == "service" and (group := job.group(name))):
            continue
        if left := (yield from _left_over(state, job, group, copies, node_id, usages)):
            found.append(StrandedGroup(namespace=key[0], job_id=key[1], group=name, copies=left))
    return found


def _left_over(
    state: State,
    job: Job,
    group: TaskGroup,
    copies: int,
    leaving: str,
    usages: dict[str, NodeUsage],
) -> Steps[int]:
    """Fit copies on the first nodes that have room, adding them to `usages`."""
    volumes = volume_needs(state, job, group)
    nodes = dict((yield from Feasibility(job, group).candidates(state, volumes)).nodes)
    nodes.pop(leaving, None)
    resources = GroupResources(group, volumes, oversubscribe=False)
    distinct, rng = DistinctConstraints(job, group), Random(0)
    for each in state.allocations_of_job[job.key]:
        if each.is_live and each.node_id != leaving and (host := state.nodes.get(each.node_id)):
            distinct.add(each.task_group, host)
    for part in slices(nodes.values()):
        for node in part:
            usage = usages.get(node.id) or state.usage[node.id]
            while not (distinct.violation(node) or resources.shortage(node, usage)):
                usage = usages[node.id] = usage.copy()
                usage.add(resources.assign(node, usage, rng))
                distinct.add(group.name, node)
                if not (copies := copies - 1):
                    return 0
        yield
    return copies


def unplaced(state: State, node_id: str) -> list[StrandedGroup]:
    """The copies that had to leave the node, and still wait for another."""
    left = Counter(
        (each.job_key, each.task_group)
        for each in state.allocations_on_node[node_id]
        if each.desired_transition.migrate and not each.next_allocation
    )
    return [
        StrandedGroup(namespace=key[0], job_id=key[1], group=name, copies=min(copies, queued))
        for (key, name), copies in left.items()
        for entry in state.blocked_evaluations[key]
        if (queued := entry.queued_allocations.get(name))
    ]
