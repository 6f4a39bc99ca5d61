"""The registry of the nodes that are connected to this server, and what commits send to them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.base.loops import report_fault, retry_forever
from steppe.base.waiting import Changes
from steppe.model.allocation import Allocation
from steppe.model.errors import Unavailable
from steppe.model.node import Fingerprint
from steppe.protocol.calls import A, Call, Calling, expect
from steppe.protocol.channel import ChannelClosed
from steppe.protocol.session import Peers, ServerSession
from steppe.server.config import ServerConfig
from steppe.server.fleet import nodes
from steppe.server.fleet.calls import CallTickets
from steppe.server.fleet.handshake import Greeting, Handshake
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.report_queue import ReportQueue
from steppe.server.fleet.send_pacer import SendPacer
from steppe.server.fleet.session import Session, SessionDeps, is_news_for_node
from steppe.server.fleet.state_loss import LossDetector
from steppe.server.fleet.watches import LookupWatches
from steppe.server.security.access import AccessResolver
from steppe.state.store import Store
from steppe.state.transaction import Commit

_LOOK_SECONDS, _LONGEST_CALL_SECONDS = 1, 300
_MOVE_SECONDS = 5  # for a node to come back through another server
_PAUSE_SECONDS_PER_NODE = 0.002  # the pause after a round of new allocations


class SessionRegistry:
    """Holds a session for each connected node. Only the leader has any."""

    def __init__(
        self,
        store: Store,
        config: ServerConfig,
        liveness: Liveness,
        watches: LookupWatches,
        access: AccessResolver,
        losses: LossDetector,
    ) -> None:
        self._store = store
        self._deps = SessionDeps(
            store,
            liveness,
            watches,
            access,
            ReportQueue(store),
            SendPacer(),
            SendPacer(_PAUSE_SECONDS_PER_NODE),
        )
        self._sessions: dict[str, Session] = {}
        self._handshake = Handshake(store, config, liveness, losses)
        self.tickets = CallTickets()
        self._is_open = False
        self._arrivals = Changes()
        self._generation = 0  # rises when every node must join again
        store.subscribe(self._on_commit, resync=self.end_all)

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._sessions

    @property
    def peers(self) -> tuple[str, ...]:
        return self._handshake.peers

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Accept sessions for one term. At its end, end them so that nodes find the next leader."""
        self._is_open = True
        try:
            yield
        finally:
            self._is_open = False
            self.end_all()

    def end_all(self) -> None:
        """Make every node join again, with a full report and a new `Welcome`."""
        self._generation += 1
        while self._sessions:
            self._sessions.popitem()[1].end()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._deps.report_queue.run())
            tasks.create_task(retry_forever("node sessions", self._deps.pacer.run))
            tasks.create_task(retry_forever("node sessions", self._deps.placement_pacer.run))

    def announce_peers(self, peers: tuple[str, ...]) -> None:
        self._handshake.peers = peers
        for session in self._sessions.values():
            session.post(Peers(addresses=peers))

    async def serve(
        self,
        channel: ServerSession,
        *,
        may_join: Callable[[Fingerprint], bool] = lambda _: True,
        on_joined: Callable[[], None] = lambda: None,
    ) -> None:
        """Hold one node's session until it ends. `may_join` is asked about one that is new."""
        generation = self._generation
        try:
            with contextlib.suppress(ChannelClosed, TimeoutError):
                if greeting := await self._handshake.accept(channel, may_join):
                    on_joined()
                    if self._generation == generation:  # or else the node must join again
                        await self._hold(channel, greeting)
        finally:
            await channel.close()

    @contextlib.asynccontextmanager
    async def call(self, node_id: str, call: Call) -> AsyncIterator[Calling]:
        """Open a call to the node, waiting briefly if it is reconnecting. Raises SteppeError."""
        node = nodes.find(self._store.state, node_id)
        if self.peers and node.status == "ready":
            await self._await_arrival(node_id)
        if not (session := self._sessions.get(node_id)):
            raise Unavailable(f"node {node.name} is not connected")
        async with self.tickets.call(session, node.name, call) as channel:
            yield channel

    async def ask(self, node_id: str, call: Call, kind: type[A]) -> A:
        """Make a call that has a single answer. Raises SteppeError, also if the session ends."""

        async def until_gone() -> NoReturn:
            while node_id in self._sessions:
                await asyncio.sleep(_LOOK_SECONDS)
            raise Unavailable("the node stopped answering")

        async with self.call(node_id, call) as channel:
            try:
                async with asyncio.timeout(_LONGEST_CALL_SECONDS):
                    return await first(expect(channel, kind), until_gone())
            except TimeoutError:
                raise Unavailable("the node has not answered in time") from None

    async def _await_arrival(self, node_id: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MOVE_SECONDS):
                await self._arrivals.until(lambda: node_id in self._sessions)

    async def _hold(self, channel: ServerSession, greeting: Greeting) -> None:
        node = self._store.state.nodes.get(node_id := greeting.node_id)
        if not self._is_open or not node or node.status != "ready":
            return
        if earlier := self._sessions.get(node_id):
            earlier.end()
        session = self._sessions[node_id] = Session(greeting, channel, self._deps)
        self._arrivals.announce()
        try:
            await session.run(greeting.unstored)
        except Exception as error:  # the node will dial again
            report_fault("node sessions", error, f"node {node_id}")
        finally:
            if self._sessions.get(node_id) is session:
                del self._sessions[node_id]

    def _on_commit(self, commit: Commit) -> None:
        state, sessions = self._store.state, self._sessions
        losses = {each.loss if each else "" for pair in commit.of(state.histories) for each in pair}
        if commit.is_restore or len(losses) > 1:
            self.end_all()
        for old, new in commit.of(state.nodes):
            if old and not (new and new.status == "ready") and old.id in sessions:
                sessions.pop(old.id).end()
        for before, after in commit.of(state.allocations):
            if is_news_for_node(before, after) and (allocation := after or before):
                self._assign(allocation, is_new=not before)
        for earlier, later in commit.of(state.deployments):
            if earlier and later and (earlier.status == "paused") != (later.status == "paused"):
                of_job = state.allocations_of_job[later.job_key]
                for allocation in (each for each in of_job if each.deployment_id == later.id):
                    self._assign(allocation, is_new=False)

    def _assign(self, allocation: Allocation, *, is_new: bool) -> None:
        if session := self._sessions.get(allocation.node_id):
            session.assign(allocation.id, is_new=is_new)
