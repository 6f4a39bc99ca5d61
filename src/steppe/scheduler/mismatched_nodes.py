"""Finds the nodes that lack a system job's allocation, or have one that may have to go.

Only the first plan compares every node. A later one looks at the nodes that were in doubt then,
and at those whose record or usage has changed since.
"""

from steppe.model.job import Job
from steppe.scheduler.feasibility import CandidateNodes, Feasibility
from steppe.state.classified_allocs import NodeComparison, SteadyAllocs
from steppe.state.tables import State


def mismatched_nodes(
    state: State,
    job: Job,
    feasibility: Feasibility,
    candidates: CandidateNodes,
    steady: SteadyAllocs[str],
    unsettled: set[str],
) -> set[str]:
    """`unsettled` has the nodes with an allocation of the group that is not steady.

    Such an allocation can become steady with no change to its node, so they stay in doubt.
    """
    is_at_rest = _is_at_rest(state, job)

    def is_mismatched(node_id: str) -> bool:
        held = steady.by_slot.get(node_id)
        if (held is not None) == (node_id in candidates.nodes):
            return False
        # A node that only takes no new work, as in a drain, keeps what it has.
        is_current = held and held.job_modify_index == job.job_modify_index
        node = state.nodes.get(node_id)
        return not (is_at_rest and is_current and node and feasibility.allows(node))

    basis = feasibility.cache_key(candidates.volumes), job.job_modify_index, is_at_rest
    suspects = _suspects(state, steady.comparison, basis)
    if suspects is None:
        suspects = steady.by_slot.keys() ^ candidates.nodes.keys()
    found = set(filter(is_mismatched, suspects))
    steady.comparison = NodeComparison(basis, candidates.revision, found | unsettled)
    return found


def _suspects(state: State, last: NodeComparison | None, basis: object) -> set[str] | None:
    """The nodes that may be mismatched now. None if any may be."""
    if not last or last.basis != basis:
        return None
    changed, _ = state.usage.changed_since(last.revision)
    return None if changed is None else last.in_doubt.union(changed)


def _is_at_rest(state: State, job: Job) -> bool:
    """Whether the job's current version has finished its rollout, or needs none."""
    if deployment := state.current_deployment(job):
        return not deployment.is_active
    return not any(each.update and each.update.max_parallel for each in job.task_groups)
