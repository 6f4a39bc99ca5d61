"""The shape of a preparation step.

No step is ever marked done. Before every launch each one is asked to `prepare`, looks at what is
really there, and mends what is missing. So a first start, a restart and a reboot take one path.
A refusal fails the launch: `Unavailable` leaves it to the restart policy, any other is final.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from steppe.client.node import Node
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.drivers.driver import LaunchSpec


class Scope(Enum):
    """How long a step's result lasts, and so when it is torn down."""

    LAUNCH = auto()  # until the task exits
    BOOT = auto()  # in memory: until the allocation ends, or the power does
    ALLOCATION = auto()  # on disk: until the allocation is collected


class GroupStep:
    """For what a group's tasks share. One task at a time asks it to prepare."""

    scope: ClassVar[Scope]  # BOOT or ALLOCATION

    async def prepare(self, ledger: Ledger) -> None:
        pass

    async def attend(self, ledger: Ledger) -> None:
        """Runs once the allocation may start or is restored, and is cancelled when it ends."""

    async def teardown(self, ledger: Ledger) -> None:
        """Safe to repeat, and to call for what was never prepared."""

    async def sweep(self, node: Node, keep: Collection[str]) -> None:
        """Remove what it once made for allocations not in `keep`. Never called before restore."""


class TaskStep:
    scope: ClassVar[Scope] = Scope.LAUNCH

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        """May wait for as long as it needs: it is cancelled if the task is no longer wanted."""

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        """Add to the spec what `prepare` has left. Changes nothing: `alloc exec` calls it too."""
        return spec

    async def attend(self, site: Site) -> None:
        """Runs beside a launch, started or taken back, and is cancelled when the task exits."""

    async def teardown(self, site: Site) -> None:
        """Safe to repeat, and to call for what was never prepared."""


class Steps(NamedTuple):
    """Prepared in order, the group's first, and torn down in reverse."""

    group: Sequence[GroupStep]
    task: Sequence[TaskStep]
