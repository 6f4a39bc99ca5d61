"""Carrying an ephemeral disk over from the allocation that this one replaces.

An heir keeps a directory of its own for this. A disk from another node is put there whole before
any of it is moved into place, and a mark is left when there is nothing more to wait for. An heir
that ends without that mark never had the data, so its own heir looks further back.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path

from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope
from steppe.client.storage import disks
from steppe.client.storage.confinement import RESERVED
from steppe.client.storage.files import send_stream
from steppe.client.storage.staging import finish_aside, make_durable, reserved_directory, workspace
from steppe.client.uplink import predecessors
from steppe.client.uplink.predecessors import Predecessor
from steppe.model.allocation import ENDED
from steppe.model.errors import Conflict, NotFound, Refusal, Unavailable, os_errors
from steppe.model.ids import short
from steppe.model.time import MINUTE
from steppe.protocol.calls import Answering, Chunk

log = logging.getLogger(__name__)

_INHERITANCE, _RECEIVED, _SETTLED = "inheritance", "received", "settled"
_PATIENCE = 2 * MINUTE  # from the first failure: enough for an agent to restart
_RETRY_SECONDS = 2
_LOOK_SECONDS = 0.1
_MOST_ANCESTORS = 50


class InheritedDisk(GroupStep):
    scope = Scope.ALLOCATION

    async def prepare(self, ledger: Ledger) -> None:
        if _keeps_disk(ledger) and _previous(ledger) and not ledger.progress.directory_used:
            with os_errors("take over the ephemeral disk"):
                await _Inheritance(ledger).settle()


class _Inheritance:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._node = ledger, ledger.node
        self._directories = ledger.node.machine.directories
        self._tree = self._directories.tree(ledger.id)
        self._own = reserved_directory(self._tree, _INHERITANCE)

    async def settle(self) -> None:
        # A poststop task of one that is ending must not keep the data from the next.
        if (self._own / _SETTLED).exists() or self._ledger.progress.ending:
            return
        try:
            giver = await self._insist()
        except Refusal as refusal:
            previous = short(_previous(self._ledger))
            self._tell(f"Starting without the data of allocation {previous}: {refusal}")
            giver = None
        for task in self._ledger.orders.group.tasks:
            self._directories.create_task(self._ledger.id, task.name, task.resources.secrets_mb)
        await finish_aside(lambda: self._take(giver))

    def _take(self, giver: Path | None) -> None:
        if giver:
            disks.move_parts(self._ledger.orders.group, giver, self._tree.root)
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
                    deadline = self._ledger.now() + _PATIENCE
                    self._tell(f"Waiting for the data of the previous allocation: {error}")
                elif self._ledger.now() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _find(self) -> Path:
        """The directory on this node that holds the data. Only Unavailable is worth a retry."""
        if (received := self._own / _RECEIVED).exists():
            return received
        alloc_id = _previous(self._ledger)
        for _ in range(_MOST_ANCESTORS):
            await self._until_stopped_here(alloc_id)
            if _holds_data(root := self._directories.tree(alloc_id).root):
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
        if not self._ledger.orders.group.ephemeral_disk.migrate:
            raise Conflict(f"it is on {place}, and ephemeral_disk does not set migrate = true")
        if giver.is_stopping:
            self._tell(f"Waiting for allocation {short(giver.id)} on {place} to stop")
        while giver.is_stopping:
            giver = await predecessors.look_up(self._node, giver.id, giver.modify_index)
        async with workspace(self._own) as directory:
            archive, staged = directory / "archive", directory / "staged"
            await predecessors.download_disk(self._node, giver.id, archive)
            await finish_aside(lambda: disks.unpack_parts(archive, staged))
            await finish_aside(lambda: make_durable(self._tree))
            staged.rename(received)

    def _tell(self, message: str) -> None:
        log.info("allocation %s: %s", self._ledger.id, message)
        for name in self._ledger.progress.tasks:
            Site(self._ledger, name).tell("Ephemeral Disk", message)


def awaited_disks(ledgers: Iterable[Ledger]) -> set[str]:
    """The allocations whose data an heir may yet ask for, here or on another node."""
    kept, taken = set(), set()
    for ledger in ledgers:
        if _keeps_disk(ledger):
            kept.add(ledger.id)
            if ledger.progress.directory_used:
                taken.add(_previous(ledger))
            else:
                kept.add(_previous(ledger))
    return kept - taken


async def answer_export(ledger: Ledger, channel: Answering) -> None:
    root = ledger.node.machine.directories.tree(ledger.id).root
    if not ledger.progress.has_ended:
        raise Unavailable(f"allocation {ledger.id} has not stopped, so its data may yet change")
    if ledger.progress.collected or not _holds_data(root):
        raise NotFound(f"allocation {ledger.id} has no data to hand on")

    async def chunks() -> AsyncGenerator[Chunk, None]:
        archive, offset = disks.archive_parts(ledger.orders.group, root), 0
        while data := await asyncio.to_thread(next, archive, b""):
            offset += len(data)
            yield Chunk(file="", offset=offset, data=data)

    await send_stream(chunks(), channel)


def _keeps_disk(ledger: Ledger) -> bool:
    disk = ledger.orders.group.ephemeral_disk
    return disk.sticky or disk.migrate


def _previous(ledger: Ledger) -> str:
    return ledger.orders.allocation.previous_allocation


def _holds_data(root: Path) -> bool:
    inheritance = root / RESERVED / _INHERITANCE
    return root.is_dir() and (not inheritance.exists() or (inheritance / _SETTLED).exists())
