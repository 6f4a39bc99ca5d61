"""The shape of a preparation step.

No step is ever marked done. Before every launch each one is asked to `prepare`, looks at what is
really there, and mends what is missing. So a first start, a restart and a reboot take one path.
A refusal fails the launch: `Unavailable` leaves it to the restart policy, any other is final.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from steppe.client.context.alloc import AllocContext
from steppe.client.context.task import TaskContext
from steppe.client.node.node import LocalNode
from steppe.drivers.driver import LaunchSpec


class Scope(Enum):
    """How long a step's result lasts, and so when it is torn down."""

    LAUNCH = auto()  # until the task exits
    BOOT = auto()  # in memory: until the allocation ends, or the power does
    ALLOCATION = auto()  # on disk: until the allocation is collected


class GroupHook:
    """For what a group's tasks share. One task at a time asks it to prepare."""

    scope: ClassVar[Scope]  # BOOT or ALLOCATION

    async def prepare(self, alloc: AllocContext) -> None:
        pass

    async def run(self, alloc: AllocContext) -> None:
        """Runs once the allocation may start or is restored, and is cancelled when it ends."""

    async def teardown(self, alloc: AllocContext) -> None:
        """Safe to repeat, and to call for what was never prepared."""

    async def sweep(self, node: LocalNode, keep: Collection[str]) -> None:
        """Remove what it once made for allocations not in `keep`. Never called before restore."""


class TaskHook:
    scope: ClassVar[Scope] = Scope.LAUNCH

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        """May wait for as long as it needs: it is cancelled if the task is no longer wanted."""

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        """Add to the spec what `prepare` has left. Changes nothing: `alloc exec` calls it too."""
        return spec

    async def run(self, ctx: TaskContext) -> None:
        """Runs beside a launch, started or taken back, and is cancelled when the task exits."""

    async def teardown(self, ctx: TaskContext) -> None:
        """Safe to repeat, and to call for what was never prepared."""


class Hooks(NamedTuple):
    """Prepared in order, the group's first, and torn down in reverse."""

    group: Sequence[GroupHook]
    task: Sequence[TaskHook]
