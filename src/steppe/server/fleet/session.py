"""One node's session: reports and heartbeats in, assignments out."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.errors import Unavailable
from steppe.model.features import Features
from steppe.model.node import Fingerprint
from steppe.protocol.channel import ChannelClosed
from steppe.protocol.lookups import Watch
from steppe.protocol.session import (
    Assignment,
    Assignments,
    CallRequest,
    FromNode,
    Heartbeat,
    NodeChanged,
    Peers,
    Reports,
    ServerSession,
    Unreadable,
)
from steppe.server.fleet import nodes
from steppe.server.fleet.inbox import Inbox
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.node_watches import NodeWatches
from steppe.server.fleet.turns import Turns
from steppe.server.fleet.watches import Watches
from steppe.server.security.access import Access
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Shared(NamedTuple):
    """What all of a server's sessions use."""

    store: Store
    liveness: Liveness
    watches: Watches
    access: Access
    inbox: Inbox
    turns: Turns
    placement_turns: Turns  # new work may wait a little, where a stop or a lookup's answer may not


class Session:
    """Receiving never waits for the disk or for sending, so neither can starve a heartbeat."""

    def __init__(
        self,
        node_id: str,
        channel: ServerSession,
        shared: Shared,
        *,
        missing: Features,
        spares_strangers: bool,
    ) -> None:
        """With `spares_strangers`, the node is not told to stop what this server does not know.

        Nor are its lookups answered: it keeps the services, variables and roots that it has.
        """
        self.node_id, self.spares_strangers = node_id, spares_strangers
        self.missing = missing  # the features that the node lacks
        self._channel, self._shared, self._state = channel, shared, shared.store.state
        self._is_dismissed = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unsent: dict[str, None] = {}  # allocation IDs
        self._outbox: list[Heartbeat | CallRequest | Peers] = []
        self._sendable = asyncio.Event()
        wake = partial(shared.turns.ask, self._sendable.set)
        self._watches = NodeWatches(node_id, self._state, shared.access, shared.watches, wake)
        self._fingerprint: Fingerprint | None = None  # while one is being stored, the newest

    def assign(self, alloc_id: str, *, is_new: bool) -> None:
        self._unsent[alloc_id] = None
        self._watches.reconsider()
        turns = self._shared.placement_turns if is_new else self._shared.turns
        turns.ask(self._sendable.set)

    def post(self, message: Heartbeat | CallRequest | Peers) -> None:
        if message not in self._outbox:
            self._outbox.append(message)
        self._sendable.set()

    def end(self) -> None:
        self._is_dismissed = True
        if not self._ended.done():
            self._ended.set_result(None)

    def speaks_for_node(self) -> bool:
        """Only a full report may speak for a node that was given up."""
        node = self._state.nodes.get(self.node_id)
        return not self._is_dismissed and node is not None and node.status == "ready"

    async def run(self) -> None:
        try:
            with self._shared.access.listening(self._watches.reconsider):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(tasks))
                    tasks.create_task(self._send())
                    await self._ended
                    raise ChannelClosed("the node must join again")
        except* ChannelClosed as closed:
            log.info("session of node %s ended: %s", self.node_id, closed.exceptions[0])
        finally:
            self._watches.close()

    async def _receive(self, tasks: asyncio.TaskGroup) -> NoReturn:
        while True:
            self._take(await self._channel.receive(), tasks)

    def _take(self, message: FromNode | Unreadable, tasks: asyncio.TaskGroup) -> None:
        self._shared.liveness.heard_from(self.node_id)
        match message:
            case Heartbeat():
                self.post(message)
            case Reports(reports=reports):
                for report in reports:
                    self._shared.inbox.hold(self, report)
            case NodeChanged(node=node) if node.id == self.node_id:
                if not self._fingerprint:
                    tasks.create_task(self._store_fingerprint())
                self._fingerprint = node
            case Watch():
                if not self.spares_strangers:
                    self._watches.change(message)
            case Unreadable():
                log.warning("passing over what node %s sent: %s", self.node_id, message.cause)
                if message.rest:
                    self._take(message.rest, tasks)
            case _:
                raise ChannelClosed(f"unexpected {type(message).__name__}")

    async def _store_fingerprint(self) -> None:
        while fingerprint := self._fingerprint:
            try:
                await self._shared.store.transact(partial(self._describe, fingerprint))
            except Unavailable as error:
                log.warning("news of node %s must wait: %s", self.node_id, error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self._fingerprint is fingerprint:
                    self._fingerprint = None

    def _describe(self, fingerprint: Fingerprint, tx: Transaction) -> None:
        if self.speaks_for_node():
            nodes.describe(tx, fingerprint)

    async def _send(self) -> NoReturn:
        self._unsent = dict.fromkeys(a.id for a in self._state.allocations_on_node[self.node_id])
        await self._send_assignments(complete=not self.spares_strangers)
        while True:
            await self._sendable.wait()
            self._sendable.clear()
            while self._outbox:
                await self._channel.send(self._outbox.pop(0))
            # Before assignments: a service leaves its callers before its task hears of the stop.
            for found in self._watches.answers():
                await self._channel.send(found)
            if self._unsent:
                await self._send_assignments(complete=False)

    async def _send_assignments(self, *, complete: bool) -> None:
        unsent, self._unsent = self._unsent, {}
        await self._channel.send(_assignments(self._state, unsent, complete=complete))


def concerns_node(old: Allocation | None, new: Allocation | None) -> bool:
    """Whether a change is more than the echo of the node's own report."""
    return not old or not new or _orders(old) != _orders(new)


def _orders(allocation: Allocation) -> tuple[object, ...]:
    return (
        allocation.desired_status,
        allocation.desired_transition,
        allocation.job_modify_index,
        allocation.deployment_id,
        allocation.is_canary,
        allocation.has_ended,
    )


def _assignments(state: State, alloc_ids: Iterable[str], *, complete: bool) -> Assignments:
    assigned, jobs, removed = [], {}, []
    for alloc_id in alloc_ids:
        if allocation := state.allocations.get(alloc_id):
            deployment = state.deployments.get(allocation.deployment_id)
            paused = deployment is not None and deployment.status == "paused"
            lean = replace(allocation, metrics=None, decisions=(), task_states={})
            assigned.append(Assignment(allocation=lean, paused=paused))
            jobs[allocation.job_key, allocation.job_modify_index] = state.job_of(allocation)
        else:
            removed.append(alloc_id)
    return Assignments(
        complete=complete,
        assigned=tuple(assigned),
        jobs=tuple(jobs.values()),
        removed=tuple(removed),
    )
