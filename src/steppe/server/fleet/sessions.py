"""The nodes that are connected to this server, and calls to them."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator

from steppe.base.loops import report_fault, retry_forever
from steppe.model.allocation import Allocation
from steppe.model.errors import Unavailable
from steppe.protocol.calls import Call, Calling
from steppe.protocol.channel import ChannelClosed
from steppe.protocol.negotiation import limited
from steppe.protocol.session import (
    Hello,
    Peers,
    ServerSession,
)
from steppe.server.config import ServerConfig
from steppe.server.fleet import nodes
from steppe.server.fleet.calls import CallTickets
from steppe.server.fleet.handshake import Handshake
from steppe.server.fleet.inbox import Inbox
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.session import Session, Shared, concerns_node
from steppe.server.fleet.turns import Turns
from steppe.server.fleet.watches import Watches
from steppe.server.security.access import Access
from steppe.state.store import Store
from steppe.state.transaction import Commit

log = logging.getLogger(__name__)

_MOVE_SECONDS = 5  # for a node to come back through another server
_REST_SECONDS_PER_NODE = 0.002  # after telling nodes of new work


class Sessions:
    def __init__(
        self,
        store: Store,
        config: ServerConfig,
        liveness: Liveness,
        watches: Watches,
        access: Access,
    ) -> None:
        self._store = store
        self._shared = Shared(
            store, liveness, watches, access, Inbox(store), Turns(), Turns(_REST_SECONDS_PER_NODE)
        )
        self._sessions: dict[str, Session] = {}
        self._handshake = Handshake(store, config, liveness)
        self.tickets = CallTickets()
        self._is_open = False
        self._arrived = asyncio.Event()
        self._is_unused = not store.state.index  # it began with no state, and has had no job
        self._generation = 0  # rises when every node must join again
        store.subscribe(self._notice, resync=self.end_all)

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._sessions

    @property
    def peers(self) -> tuple[str, ...]:
        return self._handshake.peers

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """For a term. At its end the nodes are sent off to find the next leader."""
        self._is_open = True
        try:
            yield
        finally:
            self._is_open = False
            self.end_all()

    def end_all(self) -> None:
        """Every node joins again, with a full report and a new `Welcome`."""
        self._generation += 1
        while self._sessions:
            self._sessions.popitem()[1].end()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._shared.inbox.run())
            tasks.create_task(retry_forever("node sessions", self._shared.turns.run))
            tasks.create_task(retry_forever("node sessions", self._shared.placement_turns.run))

    def tell_of(self, peers: tuple[str, ...]) -> None:
        self._handshake.peers = peers
        for session in self._sessions.values():
            session.post(Peers(addresses=peers))

    async def serve(
        self, channel: ServerSession, on_joined: Callable[[], None] = lambda: None
    ) -> None:
        """Hold one node's session until it ends."""
        generation = self._generation
        try:
            with contextlib.suppress(ChannelClosed, TimeoutError):
                if session := await self._open(channel):
                    on_joined()
                    if self._generation == generation:  # or it has joined too soon
                        await self._hold(session)
        except Exception as error:  # the node will dial again
            report_fault("node sessions", error)
        finally:
            await channel.close()

    @contextlib.asynccontextmanager
    async def call(self, node_id: str, call: Call) -> AsyncIterator[Calling]:
        """Have the node dial in to answer `call`. Raises a refusal."""
        node = nodes.find(self._store.state, node_id)
        if self.peers and node.status == "ready":
            await self._await_arrival(node_id)
        if not (session := self._sessions.get(node_id)):
            raise Unavailable(f"node {node.name} is not connected")
        async with self.tickets.call(session, node.name, call) as channel:
            yield channel

    async def _await_arrival(self, node_id: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MOVE_SECONDS):
                while node_id not in self._sessions:
                    await self._arrived.wait()

    async def _open(self, channel: ServerSession) -> Session | None:
        if not (hello := await self._handshake.accept(channel)):
            return None
        missing = hello.release.missing
        return Session(
            hello.node.id,
            limited(channel, missing),
            self._shared,
            missing=missing,
            spares_strangers=self._awaits_restore(hello),
        )

    def _awaits_restore(self, hello: Hello) -> bool:
        """A server that has never had a job may be new, in place of the one that placed these."""
        is_running = any(each.client_status == "running" for each in hello.reports)
        if awaits := is_running and self._is_unused:
            log.warning(
                "node %s runs tasks that this server does not know. They are left running until "
                "a snapshot is restored, a job is registered or the server is restarted",
                hello.node.name,
            )
        return awaits

    async def _hold(self, session: Session) -> None:
        node = self._store.state.nodes.get(node_id := session.node_id)
        if not self._is_open or not node or node.status != "ready":
            return
        if earlier := self._sessions.get(node_id):
            earlier.end()
        self._sessions[node_id] = session
        self._arrived.set()
        self._arrived = asyncio.Event()
        try:
            await session.run()
        finally:
            if self._sessions.get(node_id) is session:
                del self._sessions[node_id]

    def _start_over(self, commit: Commit) -> None:
        """A new session begins with a full report, and with complete assignments."""
        self._is_unused = False
        if commit.is_restore:
            self.end_all()
        for session in list(self._sessions.values()):
            if session.spares_strangers:
                self._sessions.pop(session.node_id).end()

    def _notice(self, commit: Commit) -> None:
        state, sessions = self._store.state, self._sessions
        if commit.is_restore or (self._is_unused and state.jobs.index):
            self._start_over(commit)
        for old, new in commit.of(state.nodes):
            if old and not (new and new.status == "ready") and old.id in sessions:
                sessions.pop(old.id).end()
        for before, after in commit.of(state.allocations):
            if concerns_node(before, after) and (allocation := after or before):
                self._assign(allocation, is_new=not before)
        for earlier, later in commit.of(state.deployments):
            if earlier and later and (earlier.status == "paused") != (later.status == "paused"):
                of_job = state.allocations_of_job[later.job_key]
                for allocation in (each for each in of_job if each.deployment_id == later.id):
                    self._assign(allocation, is_new=False)

    def _assign(self, allocation: Allocation, *, is_new: bool) -> None:
        if session := self._sessions.get(allocation.node_id):
            session.assign(allocation.id, is_new=is_new)
