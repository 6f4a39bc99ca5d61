"""Taking a node back without its reports and assignments, as thousands ask after a restart."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from steppe.model.features import RESUMPTION
from steppe.protocol.session import Resume, digest_of
from steppe.server import history
from steppe.state.tables import State

_silent_since, _sequence = attrgetter("silent_since"), attrgetter("id", "report_sequence")


class ResumePoint(NamedTuple):
    """The node has these allocations, as they were assigned at this index."""

    alloc_ids: tuple[str, ...]
    obeyed_index: int

    def changes(self, state: State, node_id: str) -> Iterator[str]:
        """The IDs of the allocations whose assignment may be different now."""
        yield from (each for each in self.alloc_ids if each not in state.allocations)
        for each in state.allocations_on_node[node_id]:
            deployment = state.deployments.get(each.deployment_id)  # which may have been paused
            if max(each.modify_index, (deployment or each).modify_index) > self.obeyed_index:
                yield each.id


def resume_point(state: State, resume: Resume) -> ResumePoint | None:
    """None if the node's reports might change something, or it has obeyed another state."""
    node, obeyed = state.nodes.get(resume.node.id), resume.obeyed
    if RESUMPTION in state.disabled_features or state.loss:
        return None
    if not (node and node.status == "ready" and obeyed and history.leads_from(state, obeyed)):
        return None
    sequences = dict(map(_sequence, here := state.allocations_on_node[node.id]))
    if any(map(_silent_since, here)) or digest_of(sequences) != resume.digest:
        return None
    return ResumePoint(tuple(sequences), obeyed.index)
