"""Carrying an ephemeral disk over from the allocation that this one replaces.

An heir keeps a directory of its own for this. A disk from another node is put there whole before
any of it is moved into place, and a mark is left when there is nothing more to wait for. An heir
that ends without that mark never had the data, so its own heir looks further back.
"""

import asyncio
import contextlib
import logging
from pathlib import Path

from steppe.client.allocdir.confinement import RESERVED
from steppe.client.allocdir.staging import finish_aside, make_durable, reserved_directory, workspace
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Scope
from steppe.client.context.task import TaskContext
from steppe.client.integrations.disk import layout, predecessors
from steppe.client.integrations.disk.predecessors import Predecessor
from steppe.model.allocation import ENDED
from steppe.model.errors import Conflict, NotFound, SteppeError, Unavailable, os_errors
from steppe.model.ids import short
from steppe.model.time import MINUTE

log = logging.getLogger(__name__)

_INHERITANCE, _RECEIVED, _SETTLED = "inheritance", "received", "settled"
_PATIENCE = 2 * MINUTE  # from the first failure: enough for an agent to restart
_RETRY_SECONDS = 2
_LOOK_SECONDS = 0.1
_MOST_ANCESTORS = 50


class InheritedDisk(GroupHook):
    scope = Scope.ALLOCATION

    async def prepare(self, alloc: AllocContext) -> None:
        if keeps_disk(alloc) and previous_of(alloc) and not alloc.state.directory_used:
            with os_errors("take over the ephemeral disk"):
                await _Inheritance(alloc).settle()


class _Inheritance:
    def __init__(self, alloc: AllocContext) -> None:
        self._alloc, self._node = alloc, alloc.node
        self._directories = alloc.node.host.directories
        self._tree = self._directories.tree(alloc.id)
        self._own = reserved_directory(self._tree, _INHERITANCE)

    async def settle(self) -> None:
        # A poststop task of one that is ending must not keep the data from the next.
        if (self._own / _SETTLED).exists() or self._alloc.state.ending:
            return
        try:
            giver = await self._insist()
        except SteppeError as error:
            previous = short(previous_of(self._alloc))
            self._tell(f"Starting without the data of allocation {previous}: {error}")
            giver = None
        for task in self._alloc.desired.group.tasks:
            self._directories.create_task(self._alloc.id, task.name, task.resources.secrets_mb)
        await finish_aside(lambda: self._take(giver))

    def _take(self, giver: Path | None) -> None:
        if giver:
            layout.move_parts(self._alloc.desired.group, giver, self._tree.root)
        make_durable(self._tree)
        (self._own / _SETTLED).touch()
        make_durable(self._tree)

    async def _insist(self) -> Path:
        deadline = None
        while True:
            try:
                with os_errors("store it"):
                    return await self._find()
            except Unavailable as error:
                if deadline is None:
                    deadline = self._alloc.now() + _PATIENCE
                    self._tell(f"Waiting for the data of the previous allocation: {error}")
                elif self._alloc.now() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _find(self) -> Path:
        """The directory on this node that holds the data. Only Unavailable is worth a retry."""
        if (received := self._own / _RECEIVED).exists():
            return received
        alloc_id = previous_of(self._alloc)
        for _ in range(_MOST_ANCESTORS):
            await self._until_stopped_here(alloc_id)
            if holds_data(root := self._directories.tree(alloc_id).root):
                return root
            ancestor = await predecessors.look_up(self._node, alloc_id)
            if ancestor.node_id != self._node.id:
                with contextlib.suppress(NotFound):
                    await self._migrate(ancestor, received)
                    return received
            if not (alloc_id := ancestor.previous_allocation) or ancestor.has_run:
                break
        raise NotFound("its files are gone")

    async def _until_stopped_here(self, alloc_id: str) -> None:
        reports = self._node.store.reports
        while alloc_id in reports and reports[alloc_id].client_status not in ENDED:
            await asyncio.sleep(_LOOK_SECONDS)

    async def _migrate(self, giver: Predecessor, received: Path) -> None:
        place = f"node {giver.node_name}"
        if not self._alloc.desired.group.ephemeral_disk.migrate:
            raise Conflict(f"it is on {place}, and ephemeral_disk does not set migrate = true")
        if giver.is_stopping:
            self._tell(f"Waiting for allocation {short(giver.id)} on {place} to stop")
        while giver.is_stopping:
            giver = await predecessors.look_up(self._node, giver.id, giver.modify_index)
        async with workspace(self._own) as directory:
            archive, staged = directory / "archive", directory / "staged"
            await predecessors.download_disk(self._node, giver.id, archive)
            await finish_aside(lambda: layout.unpack_parts(archive, staged))
            await finish_aside(lambda: make_durable(self._tree))
            staged.rename(received)

    def _tell(self, message: str) -> None:
        log.info("allocation %s: %s", self._alloc.id, message)
        for name in self._alloc.state.tasks:
            TaskContext(self._alloc, name).tell("Ephemeral Disk", message)


def keeps_disk(alloc: AllocContext) -> bool:
    disk = alloc.desired.group.ephemeral_disk
    return disk.sticky or disk.migrate


def previous_of(alloc: AllocContext) -> str:
    return alloc.desired.allocation.previous_allocation


def holds_data(root: Path) -> bool:
    inheritance = root / RESERVED / _INHERITANCE
    return root.is_dir() and (not inheritance.exists() or (inheritance / _SETTLED).exists())
