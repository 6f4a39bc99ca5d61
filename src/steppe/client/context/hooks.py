"""Hooks: the steps that prepare a task for its launch, run beside it, and clean up after it.

No hook is ever marked done. Before every launch each one is asked to `prepare`, checks what is
really there, and makes what is missing. So a first start, a restart and a reboot take one path.
An error fails the launch: `Unavailable` leaves it to the restart policy, and any other is final.
"""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import ClassVar, NamedTuple

from steppe.client.context.alloc import AllocContext
from steppe.client.context.task import TaskContext
from steppe.drivers.driver import LaunchSpec


class Scope(Enum):
    """How long a hook's result lasts, and so when it is torn down."""

    LAUNCH = auto()  # until the task exits
    BOOT = auto()  # in memory: until the allocation ends, or the machine loses power
    ALLOCATION = auto()  # on disk: until the allocation is garbage collected


class Phase(IntEnum):
    """When a task hook prepares. Within a phase, hooks keep the order of the integrations."""

    DIRECTORY = auto()  # the task's directories are made
    CREDENTIALS = auto()  # tokens, to which the task's `env` block may refer
    ENVIRONMENT = auto()  # variables, networks and mounts
    FILES = auto()  # artifacts and templates, which may use all of the above
    SERVICES = auto()  # what needs the final environment
    CONFIG = auto()  # the driver's config is interpolated


class GroupHook:
    """A hook for what a group's tasks share. Only one task at a time calls `prepare`."""

    scope: ClassVar[Scope] = Scope.BOOT  # or ALLOCATION

    async def prepare(self, alloc: AllocContext) -> None:
        """Runs before every launch of every task of the group."""

    async def run(self, alloc: AllocContext) -> None:
        """Runs once the allocation may start or is restored, and is cancelled when it ends."""

    async def teardown(self, alloc: AllocContext) -> None:
        """Must be safe to repeat, and to call for what was never prepared."""


class TaskHook:
    """A hook for one task at a time. One instance serves all tasks of the node."""

    scope: ClassVar[Scope] = Scope.LAUNCH
    phase: ClassVar[Phase] = Phase.ENVIRONMENT

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        """May wait for as long as it needs: it is cancelled if the task is no longer wanted."""

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        """Add what `prepare` has made to the spec. No side effects: `alloc exec` calls it too."""
        return spec

    async def run(self, ctx: TaskContext) -> None:
        """Runs beside a launch, new or restored, and is cancelled when the task exits."""

    async def teardown(self, ctx: TaskContext) -> None:
        """Must be safe to repeat, and to call for what was never prepared."""


class Hooks(NamedTuple):
    """They prepare in order, the group's first, and tear down in reverse."""

    group: Sequence[GroupHook] = ()
    task: Sequence[TaskHook] = ()
