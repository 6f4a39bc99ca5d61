"""Keeps room for the queued jobs ahead, so that smaller work fills gaps but cannot starve them.

Nothing says how long batch work runs. So on a reserved node, later work is placed only if the job
ahead would still fit beside it once the earlier work has ended.
"""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple, TypeAlias

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job, TaskGroup
from steppe.model.node import Node
from steppe.scheduler.distinct import DistinctConstraints
from steppe.scheduler.feasibility import feasibility_of
from steppe.scheduler.resources import GroupResources
from steppe.scheduler.volumes import volume_needs
from steppe.state.steps import run_at_once
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

RESERVED = "room not reserved for the queue"  # as the dimension that a node has run out of

# By node: for each job that reserves it, its usage once that job has started there.
Reserved: TypeAlias = Mapping[str, Sequence[NodeUsage]]

_MOST_COPIES = 64  # for which a job reserves room at first, unless it is a gang
_NO_ROOM_MB = 2**62


class Demand(NamedTuple):
    """What one group of a queued job has yet to place."""

    group: TaskGroup
    copies: int
    nodes: Mapping[str, Node]  # the feasible ones
    resources: GroupResources

    def fits_on(self, state: State, node_id: str) -> bool:
        node = self.nodes.get(node_id)
        return node is not None and not self.resources.shortage(node, state.usage[node_id])


Claim: TypeAlias = tuple[Node, Demand]  # room for one copy


def demands_of(state: State, job: Job, entry: Evaluation) -> list[Demand]:
    found = []
    for group in job.task_groups:
        if copies := entry.queued_allocations.get(group.name):
            volumes = volume_needs(state, job, group)
            nodes = run_at_once(feasibility_of(job, group).candidates(state, volumes)).nodes
            resources = GroupResources(group, volumes, oversubscribe=False)
            found.append(Demand(group, copies, nodes, resources))
    return sorted(found, key=lambda each: -each.resources.memory_mb)


def claim(state: State, job: Job, demands: Sequence[Demand], factor: int) -> list[Claim]:
    """Choose the nodes on which the job will fit when their batch work has ended.

    It takes `factor` times as many as it needs, in case that work runs for long. A gang that
    could never start gets none.
    """
    lasting: dict[str, NodeUsage] = {}
    claims: list[Claim] = []
    for demand in demands:
        copies = demand.copies if job.gang else min(demand.copies, _MOST_COPIES)
        found = list(_claim_copies(state, job, demand, copies, lasting))
        if job.gang and len(found) < copies:
            return []
        claims += found
    for demand in demands if claims and factor > 1 else ():
        spare = min(demand.copies, _MOST_COPIES) * (factor - 1)
        claims += _claim_copies(state, job, demand, spare, lasting)
    return claims


def usage_with(state: State, entry: Evaluation, claims: Sequence[Claim]) -> dict[str, NodeUsage]:
    """What each claimed node will hold once the job starts: services, later work and the job."""
    usages: dict[str, NodeUsage] = {}
    rng = Random(0)  # which dynamic ports it would get does not matter
    for node, demand in claims:
        if not (usage := usages.get(node.id)):
            usage = usages[node.id] = NodeUsage()
            for each in state.allocations_on_node[node.id]:
                if each.is_live and (_is_lasting(state, each) or _is_later(state, each, entry)):
                    usage.add(each.allocated_resources)
        if demand.resources.shortage(node, usage):
            usage.memory_mb = _NO_ROOM_MB
        else:
            usage.add(demand.resources.assign(node, usage, rng))
    return usages


def _claim_copies(
    state: State, job: Job, demand: Demand, copies: int, lasting: dict[str, NodeUsage]
) -> Iterator[Claim]:
    """The emptiest nodes first, and a second copy on one only when all the others have one."""
    nodes = sorted(demand.nodes.values(), key=lambda each: (-_free_share(state, each), each.id))
    distinct, rng = DistinctConstraints(job, demand.group), Random(0)
    while nodes:
        with_room = []
        for node in nodes:
            if not copies:
                return
            usage = lasting.get(node.id) or lasting.setdefault(node.id, _lasting_usage(state, node))
            if not (distinct.violation(node) or demand.resources.shortage(node, usage)):
                usage.add(demand.resources.assign(node, usage, rng))
                distinct.add(demand.group.name, node)
                with_room.append(node)
                copies -= 1
                yield node, demand
        nodes = with_room


def _free_share(state: State, node: Node) -> float:
    usage = state.usage[node.id]
    cpu = usage.cpu / max(node.usable_cpu, 1)
    return 1 - max(cpu, usage.memory_mb / max(node.usable_memory_mb, 1))


def _lasting_usage(state: State, node: Node) -> NodeUsage:
    usage = NodeUsage()
    for each in state.allocations_on_node[node.id]:
        if each.is_live and _is_lasting(state, each):
            usage.add(each.allocated_resources)
    return usage


def _is_lasting(state: State, allocation: Allocation) -> bool:
    return not state.job_of(allocation).is_batch


def _is_later(state: State, allocation: Allocation, entry: Evaluation) -> bool:
    """Whether it may have passed the entry in the queue."""
    if allocation.create_index < entry.create_index or allocation.job_key == entry.job_key:
        return False
    is_older = allocation.job_modify_index < entry.job_modify_index
    is_as_urgent = state.job_of(allocation).priority >= entry.priority
    return not (is_older and is_as_urgent and allocation.namespace == entry.namespace)
