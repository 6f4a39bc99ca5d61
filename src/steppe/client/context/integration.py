"""The interface between the node's core and an integration."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import GroupHook, Hooks, TaskHook
from steppe.client.node.node import LocalNode
from steppe.client.policy.resolved_services import ExternalCatalog
from steppe.model.device import DeviceGroupStats
from steppe.model.task import Task
from steppe.model.time import Duration
from steppe.protocol.calls import Answering


class Integration:
    """Something that a node does for tasks besides running them. A node has one of each kind.

    Every member has a default that does nothing, and most integrations only give hooks. One may
    also publish attributes with `node.set_attributes`, and share an object with `node.provide`.
    """

    group_hooks: Sequence[GroupHook] = ()
    task_hooks: Sequence[TaskHook] = ()
    # The calls from servers that it answers, by the class of the call.
    calls: Mapping[type, Callable[[Any, Answering], Awaitable[None]]] = {}
    # Where services go that Steppe's own discovery does not serve.
    catalog: ExternalCatalog | None = None

    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        self.node, self.allocs = node, allocs

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        """Override it to leave out what the group, or its type of job, has no use for."""
        return Hooks(self.group_hooks, self.task_hooks)

    async def start(self) -> None:
        """Runs before the node restores its allocations and greets a server, so keep it short."""

    async def run(self) -> None:
        """Background work, begun after the restore. It is run again if it raises."""

    async def reload(self) -> None:
        """Runs on SIGHUP, to look again for what an operator may have installed."""

    async def close(self) -> None:
        """Runs when the agent stops. Tasks keep running."""

    def alloc_changed(self, alloc: AllocContext) -> None:
        """Called after each change to an allocation's records."""

    def choose_driver(self, alloc: AllocContext, task: Task) -> str | None:
        """The driver for the task's next launch, if it is not the one that the job names."""
        return None

    async def before_kill(self, alloc: AllocContext) -> Duration:
        """Runs when a task is to be killed. Returns by how much to put off its signal."""
        return 0

    async def measure_devices(self) -> tuple[DeviceGroupStats, ...]:
        return ()

    def retained_allocs(self) -> Collection[str]:
        """The IDs of ended allocations whose files must not be garbage collected yet."""
        return ()
