"""The start of a node's session: read its `Hello`, store the node, and answer `Welcome`."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from steppe.model import features
from steppe.model.errors import Conflict, Forbidden, Invalid, SteppeError, Unavailable
from steppe.model.node import Fingerprint
from steppe.model.release import THIS_RELEASE, incompatibility
from steppe.model.time import SECOND
from steppe.protocol.negotiation import without_features
from steppe.protocol.session import (
    FromNode,
    Hello,
    HelloWanted,
    Rejected,
    Resume,
    ServerSession,
    UnreadableMessage,
    Welcome,
)
from steppe.server.config import ServerConfig
from steppe.server.fleet import nodes
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.resumption import ResumePoint, resume_point
from steppe.server.fleet.state_loss import LossDetector
from steppe.state.journal import NotLeader
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

_HELLO_SECONDS = 30
_EXTRA_PATIENCE = 3 * SECOND


class Greeting(NamedTuple):
    """What a session keeps of its `Hello`, whose reports are too large to hold for that long."""

    node_id: str
    missing: features.Features  # that the node lacks
    forgotten: frozenset[str]  # its unfinished allocations of which the node has no record
    unstored: Hello | None  # if the disk had no room for it
    resumes_from: ResumePoint | None


class Handshake:
    """Admits or rejects each node that connects. One instance serves them all."""

    def __init__(
        self, store: Store, config: ServerConfig, liveness: Liveness, losses: LossDetector
    ) -> None:
        self._store, self._config, self._liveness, self._losses = store, config, liveness, losses
        self.peers: tuple[str, ...] = ()  # the servers' RPC addresses; empty for a single server

    async def accept(
        self, channel: ServerSession, may_join: Callable[[Fingerprint], bool]
    ) -> Greeting | None:
        """None if the node was rejected. Raises ChannelClosed or TimeoutError."""
        async with asyncio.timeout(_HELLO_SECONDS):
            first, resumes_from = await self._receive_greeting(channel)
        try:
            hello = self._read_hello(first)
            await self._admit(hello, may_join(hello.node))
            is_stored = await self._store_hello(hello)
        except SteppeError as error:
            log.warning("a node was turned away: %s", error)
            await channel.send(Rejected(reason=str(error)))
            return None
        interval, state = self._liveness.heartbeat_interval(), self._store.state
        enabled = features.names(features.FEATURES - state.disabled_features)
        welcome = Welcome(
            heartbeat_interval=interval,
            patience=max(self._config.min_heartbeat_ttl + _EXTRA_PATIENCE, interval * 3 // 2),
            acl_enabled=self._config.acl.mode == "tokens",
            default_identities=tuple(self._config.identities.defaults),
            peers=self.peers,
            release=replace(THIS_RELEASE, features=enabled, format=state.format),
            loss=state.loss and self._losses.problem,
        )
        await without_features(channel, missing := hello.release.missing).send(welcome)
        forgotten = frozenset(() if resumes_from else _unreported(state, hello))
        unstored = None if is_stored else hello
        return Greeting(hello.node.id, missing, forgotten, unstored, resumes_from)

    async def _receive_greeting(
        self, channel: ServerSession
    ) -> tuple[FromNode | UnreadableMessage, ResumePoint | None]:
        message = await channel.receive()
        while isinstance(message, Resume):
            if point := resume_point(self._store.state, message):
                return message, point
            await channel.send(HelloWanted())
            message = await channel.receive()
        return message, None

    def _read_hello(self, first: FromNode | UnreadableMessage) -> Hello:
        """The `Hello`, less what the cluster cannot store yet. The node rejoins once it can."""
        if isinstance(first, UnreadableMessage):
            if not first.rest or isinstance(first.rest, Resume):
                raise Invalid(f"the node's greeting cannot be read: {first.cause}")
            log.warning("passing over part of a node's greeting: %s", first.cause)
            first = first.rest
        if disabled := self._store.state.disabled_features:
            first = features.without(first, disabled) or first
        if not isinstance(first, Hello):
            raise Invalid("a session must begin with Hello")
        return first

    async def _admit(self, hello: Hello, may_join: bool) -> None:
        if reason := incompatibility(hello.release):
            raise Invalid(f"node {hello.node.name} cannot join: {reason}")
        if hello.region != self._config.region:
            raise Invalid(
                f'node {hello.node.name} is in region "{hello.region}", '
                f'and this server in "{self._config.region}"'
            )
        try:
            nodes.authenticate(self._store.state, hello, may_join)
        except Forbidden:
            self._losses.note_unadmitted(hello)
            raise
        await self._losses.check(hello)

    async def _store_hello(self, hello: Hello) -> bool:
        """False if the disk is full. A node that is still ready gets its session all the same."""
        try:
            await self._store.transact(partial(self._join, hello))
        except Unavailable as error:
            node = self._store.state.nodes.get(hello.node.id)
            if isinstance(error, NotLeader) or not (node and node.status == "ready"):
                raise
            return False
        log.info("node %s (%s) has joined", hello.node.name, hello.node.id)
        return True

    def _join(self, hello: Hello, tx: Transaction) -> None:
        if isinstance(hello, Resume) and nodes.find(tx.state, hello.node.id).status != "ready":
            raise Conflict(f"node {hello.node.name} has just been marked down, and must join anew")
        nodes.join(tx, hello)
        # Here, so that a ready node has a deadline even if its session goes no further.
        self._liveness.heard_from(hello.node.id)


def _unreported(state: State, hello: Hello) -> Iterator[str]:
    told, here = {each.id for each in hello.reports}, state.allocations_on_node[hello.node.id]
    return (each.id for each in here if each.id not in told and not each.is_over)
