"""One node's session: reports and heartbeats in, assignments out."""

import asyncio
import logging
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.errors import Unavailable
from steppe.model.node import Fingerprint
from steppe.protocol.channel import ChannelClosed
from steppe.protocol.lookups import Watch
from steppe.protocol.negotiation import without_features
from steppe.protocol.session import (
    Assignment,
    Assignments,
    CallRequest,
    FromNode,
    Heartbeat,
    Hello,
    NodeChanged,
    Peers,
    Reports,
    ServerSession,
    UnreadableMessage,
)
from steppe.server import history
from steppe.server.fleet import nodes
from steppe.server.fleet.handshake import Greeting
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.report_queue import ReportQueue
from steppe.server.fleet.send_pacer import SendPacer
from steppe.server.fleet.subscriptions import NodeSubscriptions
from steppe.server.fleet.watches import LookupWatches
from steppe.server.security.access import AccessResolver
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class SessionDeps(NamedTuple):
    """The parts of the server that all sessions use."""

    store: Store
    liveness: Liveness
    watches: LookupWatches
    access: AccessResolver
    report_queue: ReportQueue
    pacer: SendPacer  # for stops, updates and answers to lookups, which may not wait
    placement_pacer: SendPacer  # for new allocations, which may wait a little


class Session:
    """The server's end of one node's session.

    Receiving never waits for the disk or for sending, so neither can delay a heartbeat.
    """

    def __init__(self, greeting: Greeting, channel: ServerSession, deps: SessionDeps) -> None:
        self.node_id = node_id = greeting.node_id
        self.missing, self._forgotten = greeting.missing, greeting.forgotten
        self._resumes_from = greeting.resumes_from
        self._channel = without_features(channel, self.missing)
        self._deps, self._state = deps, deps.store.state
        self._is_ended = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unsent: dict[str, None] = {}  # allocation IDs
        self._outbox: list[Heartbeat | CallRequest | Peers] = []
        self._sendable = asyncio.Event()
        wake = partial(deps.pacer.enqueue, self._sendable.set)
        self._watches = NodeSubscriptions(node_id, self._state, deps.access, deps.watches, wake)
        self._fingerprint: Fingerprint | None = None  # the newest one that is not yet stored

    def assign(self, alloc_id: str, *, is_new: bool) -> None:
        """Queue the allocation's current record to be sent."""
        self._unsent[alloc_id] = None
        self._watches.reconsider()
        pacer = self._deps.placement_pacer if is_new else self._deps.pacer
        pacer.enqueue(self._sendable.set)

    def post(self, message: Heartbeat | CallRequest | Peers) -> None:
        if message not in self._outbox:
            self._outbox.append(message)
        self._sendable.set()

    def end(self) -> None:
        self._is_ended = True
        if not self._ended.done():
            self._ended.set_result(None)

    def may_report(self) -> bool:
        """Whether its reports count. A node that was marked down must send a new `Hello` first."""
        node = self._state.nodes.get(self.node_id)
        return not self._is_ended and node is not None and node.status == "ready"

    async def run(self, unstored: Hello | None) -> None:
        """`unstored` is the node's greeting, if the disk had no room for it."""
        try:
            with self._deps.access.listening(self._watches.reconsider):
                async with asyncio.TaskGroup() as tasks:
                    if unstored:
                        self._take(NodeChanged(node=unstored.node), tasks)
                        self._take(Reports(reports=unstored.reports), tasks)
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

    def _take(self, message: FromNode | UnreadableMessage, tasks: asyncio.TaskGroup) -> None:
        self._deps.liveness.heard_from(self.node_id)
        match message:
            case Heartbeat():
                own = self._state.nodes.get(self.node_id)
                self.post(Heartbeat(eligible=not own or own.scheduling_eligibility == "eligible"))
            case Reports(reports=reports):
                for report in reports:
                    self._deps.report_queue.put(self, report)
            case NodeChanged(node=node) if node.id == self.node_id:
                if not self._fingerprint:
                    tasks.create_task(self._store_fingerprint())
                self._fingerprint = node
            case Watch():
                self._watches.change(message)
            case UnreadableMessage():
                log.warning("passing over what node %s sent: %s", self.node_id, message.cause)
                if message.rest:
                    self._take(message.rest, tasks)
            case _:
                raise ChannelClosed(f"unexpected {type(message).__name__}")

    async def _store_fingerprint(self) -> None:
        while fingerprint := self._fingerprint:
            try:
                await self._deps.store.transact(partial(self._describe, fingerprint))
            except Unavailable as error:
                log.warning("news of node %s must wait: %s", self.node_id, error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self._fingerprint is fingerprint:
                    self._fingerprint = None

    def _describe(self, fingerprint: Fingerprint, tx: Transaction) -> None:
        if self.may_report():
            nodes.describe(tx, fingerprint)

    async def _send(self) -> NoReturn:
        """After a loss of state, the node keeps its tasks and the last answers to its lookups."""
        if gives_orders := not self._state.loss:  # the session ends when that changes
            await self._send_first_assignments()
        while True:
            await self._sendable.wait()
            self._sendable.clear()
            while self._outbox:
                await self._channel.send(self._outbox.pop(0))
            if gives_orders:
                await self._send_changes()

    async def _send_changes(self) -> None:
        # Lookups go first, so that callers drop a service before its task is told to stop.
        has_answered = False
        for found in self._watches.answers():
            await self._channel.send(found)
            has_answered = True
        if self._unsent or has_answered:  # even an empty one gives the node its new position
            await self._channel.send(self._take_unsent())

    async def _send_first_assignments(self) -> None:
        state, node_id = self._state, self.node_id
        if self._resumes_from:
            self._unsent |= dict.fromkeys(self._resumes_from.changes(state, node_id))
            await self._channel.send(replace(self._take_unsent(), resumes=True))
        else:
            self._unsent = dict.fromkeys(each.id for each in state.allocations_on_node[node_id])
            await self._channel.send(replace(self._take_unsent(), complete=True))

    def _take_unsent(self) -> Assignments:
        unsent, self._unsent = self._unsent, {}
        return _assignments(self._state, unsent, self._forgotten)


def is_news_for_node(old: Allocation | None, new: Allocation | None) -> bool:
    """Whether the node must be told of a change. The result of its own report is no news."""
    return not old or not new or _assigned_fields(old) != _assigned_fields(new)


def _assigned_fields(allocation: Allocation) -> tuple[object, ...]:
    return (
        allocation.desired_status,
        allocation.desired_transition,
        allocation.job_modify_index,
        allocation.deployment_id,
        allocation.is_canary,
        allocation.restart_granted,
        allocation.has_ended,
    )


def _assignments(state: State, alloc_ids: Iterable[str], forgotten: Container[str]) -> Assignments:
    assigned, jobs, removed = [], {}, []
    for alloc_id in alloc_ids:
        if allocation := state.allocations.get(alloc_id):
            deployment = state.deployments.get(allocation.deployment_id)
            paused = deployment is not None and deployment.status == "paused"
            tasks = dict(allocation.task_states) if alloc_id in forgotten else {}
            lean = replace(allocation, metrics=None, decisions=(), task_states=tasks)
            assigned.append(Assignment(allocation=lean, paused=paused))
            jobs[allocation.job_key, allocation.job_modify_index] = state.job_of(allocation)
        else:
            removed.append(alloc_id)
    return Assignments(
        complete=False,
        assigned=tuple(assigned),
        jobs=tuple(jobs.values()),
        removed=tuple(removed),
        position=history.position(state),
    )
