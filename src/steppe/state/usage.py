"""Running totals of the resources that each node's live allocations hold."""

from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation
from steppe.model.device import DeviceKey
from steppe.model.node import Node
from steppe.state.counts import add_count
from steppe.state.table import Table


@dataclass(slots=True)
class NodeUsage:
    allocations: int = 0
    cpu: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    ports: dict[tuple[str, int], int] = field(default_factory=dict)  # holders by address and port
    cores: dict[int, int] = field(default_factory=dict)
    devices: dict[DeviceKey, int] = field(default_factory=dict)
    volumes: dict[tuple[str, str], int] = field(default_factory=dict)  # by plugin and ID

    def add(self, held: AllocatedResources, times: int = 1) -> None:
        """Count the resources as held or, with `times=-1`, as released."""
        self.allocations += times
        self.cpu += times * held.peak_cpu
        self.memory_mb += times * held.peak_memory_mb
        self.disk_mb += times * held.shared.disk_mb
        for port in held.shared.ports:
            add_count(self.ports, (port.host_ip, port.value), times)
        for use in held.shared.volumes:
            add_count(self.volumes, (use.plugin_id, use.id), times)
        for task in held.tasks.values():
            for core in task.cpu.reserved_cores:
                add_count(self.cores, core, times)
            for devices in task.devices:
                for key in devices.keys:
                    add_count(self.devices, key, times)

    def copy(self) -> "NodeUsage":
        totals = self.allocations, self.cpu, self.memory_mb, self.disk_mb
        held = self.ports.copy(), self.cores.copy(), self.devices.copy(), self.volumes.copy()
        return NodeUsage(*totals, *held)


_IDLE = NodeUsage()


class NodeUsageIndex:
    """An index of `NodeUsage` by node ID, which also tracks the nodes that have changed."""

    def __init__(self, nodes: Table[str, Node], allocations: Table[str, Allocation]) -> None:
        self._nodes: dict[str, NodeUsage] = {}
        self._revision = 0
        self._revisions: dict[str, int] = {}  # of each node's last change, in order
        self._forgotten = 0  # the revision of the last rebuild, or of the last deletion of a node
        self._node_record_revision = 0
        self._of_nodes = nodes.observe(self._note_node, partial(self._reset, self._revisions))
        self._of_allocations = allocations.observe(self._update, partial(self._reset, self._nodes))

    def __getitem__(self, node_id: str) -> NodeUsage:
        """The index's own object: copy it before adding to it."""
        self._of_allocations.catch_up()
        return self._nodes.get(node_id, _IDLE)

    @property
    def revision(self) -> int:
        """For a later call to `changed_since`."""
        return self.changed_since(self._revision)[1]

    def changed_since(self, revision: int) -> tuple[list[str] | None, int]:
        """The nodes whose record or usage changed after `revision`, and the current revision.

        In place of the nodes, None means that any of them may have changed.
        """
        self._of_nodes.catch_up()
        self._of_allocations.catch_up()
        if revision <= self._forgotten:
            return None, self._advance()
        revisions = self._revisions
        recent = takewhile(lambda each: revisions[each] > revision, reversed(revisions))
        return list(recent), self._revision

    def node_record_changed_since(self, revision: int) -> bool:
        self._of_nodes.catch_up()
        return self._node_record_revision > revision

    def _reset(self, by_node: dict[str, Any]) -> None:
        by_node.clear()
        self._forgotten = self._advance()

    def _advance(self) -> int:
        self._revision += 1
        return self._revision

    def _touch(self, node_id: str) -> None:
        self._revisions.pop(node_id, None)
        self._revisions[node_id] = self._advance()

    def _note_node(self, node_id: str, _: Node | None, new: Node | None) -> None:
        self._touch(node_id)
        self._node_record_revision = self._revision
        if new is None:
            self._forgotten = self._revisions.pop(node_id)

    def _update(self, _: str, old: Allocation | None, new: Allocation | None) -> None:
        if old and new and holds_the_same(old, new):
            return
        if new is not None and new.is_live:
            self._add(new, 1)
        if old is not None and old.is_live:
            self._add(old, -1)

    def _add(self, allocation: Allocation, times: int) -> None:
        node_id = allocation.node_id
        if not (usage := self._nodes.get(node_id)):
            usage = self._nodes[node_id] = NodeUsage()
        usage.add(allocation.allocated_resources, times)
        if not usage.allocations:
            del self._nodes[node_id]
        if node_id in self._revisions:
            self._touch(node_id)


def holds_the_same(old: Allocation, new: Allocation) -> bool:
    """Whether a change leaves the held resources as they were, as nearly every report does."""
    return old.allocated_resources is new.allocated_resources and old.is_live == new.is_live
