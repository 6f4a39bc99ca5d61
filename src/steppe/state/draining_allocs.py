"""An index of the allocations on draining nodes that have yet to be asked to move."""

from collections.abc import Mapping
from typing import TypeAlias

from steppe.model.allocation import Allocation
from steppe.model.job import JobKey
from steppe.model.node import Node
from steppe.state.table import Index, IndexFeed, Table

GroupKey: TypeAlias = tuple[JobKey, str]


class DrainingAllocs:
    """It follows allocations only from the first drain on."""

    def __init__(
        self,
        nodes: Table[str, Node],
        allocations: Table[str, Allocation],
        on_node: Index[str, Allocation],
    ) -> None:
        self._allocations, self._on_node = allocations, on_node
        self._draining: set[str] = set()
        self._waiting: dict[GroupKey, dict[str, Allocation]] = {}
        self._of_nodes = nodes.observe(self._note_node, self._reset)
        self._of_allocations: IndexFeed[str, Allocation] | None = None

    def __getitem__(self, group: GroupKey) -> Mapping[str, Allocation]:
        """By ID, in the order in which their drains began."""
        self._of_nodes.catch_up()
        if self._of_allocations:
            self._of_allocations.catch_up()
        return self._waiting.get(group, {})

    def _reset(self) -> None:
        self._draining.clear()
        self._waiting.clear()

    def _note_node(self, node_id: str, _: Node | None, new: Node | None) -> None:
        if bool(new and new.drain) == (node_id in self._draining):
            return
        if not self._of_allocations:
            self._of_allocations = self._allocations.observe(self._update, self._waiting.clear)
        self._of_allocations.catch_up()
        self._draining ^= {node_id}
        for each in self._on_node[node_id]:
            self._update(each.id, each, each)

    def _update(self, alloc_id: str, old: Allocation | None, new: Allocation | None) -> None:
        is_unmarked = new and new.is_live and not new.desired_transition.migrate
        if new and is_unmarked and new.node_id in self._draining:
            self._waiting.setdefault((new.job_key, new.task_group), {})[alloc_id] = new
        elif old and (waiting := self._waiting.get(key := (old.job_key, old.task_group))):
            waiting.pop(alloc_id, None)
            if not waiting:
                del self._waiting[key]
