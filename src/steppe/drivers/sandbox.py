"""Optional driver interfaces: creating a group's network namespace, and depending on a daemon."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol, runtime_checkable

from steppe.model.record import Record


class Sandbox(Record, frozen=True, kw_only=True):
    """The network namespace that an allocation's tasks share."""

    path: Path  # a network namespace, as the agent can open it
    holder: str = ""  # the container that owns it, if a driver made it


@runtime_checkable
class SandboxProvider(Protocol):
    """A driver whose tasks can join only a network namespace that it has created itself.

    Like a `Driver`, it raises `Unavailable` when it cannot tell, which never means "gone".
    """

    async def ensure_sandbox(self, alloc_id: str, hostname: str, env: dict[str, str]) -> Sandbox:
        """Returns the allocation's sandbox, or a new and empty one. `env` is used for labels."""

    async def find_sandbox(self, alloc_id: str) -> Sandbox | None: ...

    async def remove_sandbox(self, alloc_id: str) -> None:
        """Safe to repeat."""

    async def sweep_sandboxes(self, keep: Collection[str]) -> None:
        """Removes this node's sandboxes that belong to no allocation in `keep`."""


@runtime_checkable
class HasEngine(Protocol):
    """A driver that works through a daemon, which may be down while the agent is up."""

    async def outage(self) -> str:
        """Why the engine cannot be reached, or "" if it can. Cheap enough for each launch."""
