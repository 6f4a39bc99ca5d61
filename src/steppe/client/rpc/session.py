"""The node's end of its session with a server: see `steppe.protocol.session`."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.base.loops import retry_forever
from steppe.base.retry import Backoff
from steppe.base.waiting import Changes
from steppe.client.node.node import LocalNode
from steppe.client.runner.allocations import AllocManager
from steppe.model.features import RESUMPTION
from steppe.model.release import THIS_RELEASE, Release, incompatibility
from steppe.model.time import SECOND, Duration, Instant
from steppe.protocol.calls import Answering, Call
from steppe.protocol.channel import ChannelClosed
from steppe.protocol.lookups import Found
from steppe.protocol.negotiation import without_features
from steppe.protocol.session import (
    AllocReport,
    Assignments,
    CallRequest,
    FromServer,
    Heartbeat,
    Hello,
    HelloWanted,
    NodeChanged,
    NodeSession,
    Peers,
    Rejected,
    Reports,
    Resume,
    UnreadableMessage,
    Welcome,
)

log = logging.getLogger(__name__)

_WELCOME_PATIENCE = 15 * SECOND
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0
_START_SECONDS = 0.05  # a task that starts this soon costs the servers one report, not two


class ServerConnection:
    """Holds a session with one of the servers, and dials the next when it ends."""

    def __init__(
        self,
        node: LocalNode,
        allocations: AllocManager,
        serve: Callable[[Call, Answering], Awaitable[None]],
    ) -> None:
        self._node, self._allocations, self._serve = node, allocations, serve
        self._clock = node.host.clock
        self._calls = asyncio.TaskGroup()  # a call outlives the session that brought it
        self._last_errors: dict[str, str] = {}
        self._loss = ""  # as the last `Welcome` had it
        self._may_resume = False  # it has applied every assignment, and the servers had a `Hello`
        self._unsent: dict[str, AllocReport] = {}
        self._node_changed = False
        self._changed = Changes()
        self._silent_since: Instant | None = None
        self._silence = Changes()
        node.store.subscribe(self._queue_report)
        node.on_fingerprint(self._queue_fingerprint)

    @property
    def problem(self) -> str:
        """Why the node takes no orders. Empty if it does."""
        if self._node.server_address:
            return self._loss
        return ": ".join(["not connected to a server", *list(self._last_errors.values())[-1:]])

    async def run(self) -> NoReturn:
        self._silent_since = self._node.store.node.silent_since
        self._note_silence()
        async with self._calls:
            await first(
                retry_forever("server session", self._keep_dialling),
                retry_forever("stop_on_client_after", self._keep_fencing),
            )

    async def _keep_dialling(self) -> NoReturn:
        rng = self._node.host.rng
        if self._node.is_new:
            await self._node.store.durable()  # no server may know an ID that a crash could lose
        backoff, last = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS), ""
        while True:
            # The server that it has just lost comes last: a frozen one is slow to fail.
            for address in sorted(self._addresses(), key=last.__eq__):
                if await self._try(address):
                    backoff.reset()
                    last = address
                    break
            self._allocations.note_servers_unreachable()
            await asyncio.sleep(backoff.next() * rng.uniform(0.5, 1))

    def _addresses(self) -> list[str]:
        """The configured servers, and then any others that the node has learned of."""
        rng, given = self._node.host.rng, self._node.servers
        learned = [each for each in self._node.store.node.peers if each not in given]
        return [*rng.sample(given, len(given)), *rng.sample(learned, len(learned))]

    async def _try(self, address: str) -> bool:
        """Hold a session with that server until it ends. False if none came about."""
        try:
            channel = await self._node.host.dialer.session(address)
            try:
                await self._run_session(address, channel)
            finally:
                await channel.close()
        except ChannelClosed as error:
            if self._last_errors.get(address) != (cause := str(error)):
                log.warning("no session with the server at %s: %s", address, cause)
                self._last_errors[address] = cause
        finally:
            joined, self._node.server_address = self._node.server_address is not None, None
        self._note_silence()
        return joined

    async def _run_session(self, address: str, channel: NodeSession) -> NoReturn:
        welcome = await first(self._handshake(channel), _give_up_after(_WELCOME_PATIENCE))
        self._adopt(welcome.release)
        channel = without_features(channel, self._node.missing_on_servers)
        self._node.store.update_node(
            acl_enabled=welcome.acl_enabled,
            default_identities=welcome.default_identities,
            peers=welcome.peers,
        )
        log.info("joined the server at %s", address)
        self._node.server_address = address
        self._last_errors.clear()
        if loss := welcome.loss:
            log.error("all tasks are left as they are, since %s", loss)
            self._allocations.note_servers_unreachable()
            self._end_silence()
        self._loss = loss
        await first(
            self._listen(address, channel, welcome.patience),
            self._send_changes(channel),
            self._keep_watching(channel),
            self._send_heartbeats(channel, welcome.heartbeat_interval),
        )

    async def _handshake(self, channel: NodeSession) -> Welcome:
        may_resume = self._may_resume and RESUMPTION not in self._node.missing_on_servers
        answer = await self._greet(channel, resumes=may_resume)
        if isinstance(answer, HelloWanted):
            answer = await self._greet(channel, resumes=False)
        if not isinstance(answer, Welcome):
            self._may_resume = False
            raise _unexpected(answer)
        return answer

    async def _greet(
        self, channel: NodeSession, *, resumes: bool
    ) -> FromServer | UnreadableMessage:
        node = self._node
        await node.store.attempted()
        self._unsent, self._node_changed = {}, False
        hello = Hello(
            node=node.fingerprint,
            secret=node.secret,
            region=node.config.region,
            reports=tuple(node.store.reports.values()),
            release=THIS_RELEASE,
            obeyed=node.store.node.obeyed,
            has_strays=self._allocations.has_strays and not node.has_new_identity,
        )
        channel = without_features(channel, node.missing_on_servers)
        await channel.send(Resume.of(hello) if resumes else hello)
        return await channel.receive()

    def _adopt(self, of_servers: Release) -> None:
        node = self._node
        if reason := incompatibility(of_servers):
            raise ChannelClosed(reason)
        if of_servers.missing != node.missing_on_servers:  # `Hello` may have left something out
            self._unsent, self._node_changed = dict(node.store.reports), True
        node.store.update_node(server_features=of_servers.features)
        node.store.follow_format(of_servers.format)

    async def _listen(self, address: str, channel: NodeSession, patience: Duration) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(patience / SECOND):
                    message = await channel.receive()
            except TimeoutError:
                raise ChannelClosed("it has stopped answering") from None
            self._take(address, message)

    def _take(
        self, address: str, message: FromServer | UnreadableMessage, spoiled: Collection[str] = ()
    ) -> None:
        match message:
            case Heartbeat():
                self._node.is_eligible = message.eligible
                self._set_silence(None)
            case Assignments():
                self._node.store.update_node(obeyed=message.position)
                self._allocations.apply(message, spoiled)
                self._may_resume = (self._may_resume or message.complete) and not spoiled
                if message.complete or message.resumes:
                    self._end_silence()
            case Peers():
                self._node.store.update_node(peers=message.addresses)
            case Found():
                self._node.subscriptions.take(message)
            case CallRequest():
                self._calls.create_task(self._answer(address, message))
            case UnreadableMessage():
                log.warning("passing over what the server sent: %s", message.cause)
                for header in message.allocations:
                    if report := self._allocations.take_unreadable(header, message.cause):
                        self._queue_report(report)
                if message.rest:
                    self._take(address, message.rest, {each.id for each in message.allocations})
            case _:
                raise _unexpected(message)

    async def _send_changes(self, channel: NodeSession) -> NoReturn:
        while True:
            await self._changed.until(lambda: self._unsent or self._node_changed)
            if not self._is_urgent():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_START_SECONDS):
                        await self._changed.until(self._is_urgent)
            if self._node_changed:
                self._node_changed = False
                await channel.send(NodeChanged(node=self._node.fingerprint))
            if self._unsent:
                unsent, self._unsent = self._unsent, {}
                await channel.send(Reports(reports=tuple(unsent.values())))

    def _is_urgent(self) -> bool:
        """False if the only news is that allocations have arrived, which are about to start."""
        return self._node_changed or any(map(_has_begun, self._unsent.values()))

    async def _keep_watching(self, channel: NodeSession) -> NoReturn:
        self._node.subscriptions.start_over()
        while True:
            await channel.send(await self._node.subscriptions.next_change())

    async def _send_heartbeats(self, channel: NodeSession, interval: Duration) -> NoReturn:
        while True:
            await asyncio.sleep(interval / SECOND)
            self._set_silence(self._silent_since or self._clock())
            await channel.send(Heartbeat())

    async def _answer(self, address: str, request: CallRequest) -> None:
        with contextlib.suppress(ChannelClosed):
            channel = await self._node.host.dialer.call(address, request.ticket)
            try:
                await self._serve(
                    request.call, without_features(channel, self._node.missing_on_servers)
                )
            finally:
                await channel.close()

    async def _keep_fencing(self) -> NoReturn:
        while True:
            await self._silence.until_due(self._next_fence, self._clock)
            self._allocations.fence(self._clock() - (self._silent_since or 0))

    def _next_fence(self) -> Instant | None:
        if self._silent_since is None or (limit := self._allocations.shortest_fence()) is None:
            return None
        return self._silent_since + limit

    def _note_silence(self) -> None:
        """Store when the silence began, so that an agent restart does not reset the count."""
        self._set_silence(self._silent_since or self._clock())
        self._node.store.update_node(silent_since=self._silent_since)

    def _end_silence(self) -> None:
        self._set_silence(None)
        self._node.store.update_node(silent_since=None)

    def _set_silence(self, since: Instant | None) -> None:
        self._silent_since = since
        self._silence.announce()

    def _queue_report(self, report: AllocReport) -> None:
        self._unsent[report.id] = report
        self._changed.announce()

    def _queue_fingerprint(self) -> None:
        self._node_changed = True
        self._changed.announce()


def _has_begun(report: AllocReport) -> bool:
    tasks = report.task_states.values()
    return report.client_status != "pending" or any(each.started_at for each in tasks)


async def _give_up_after(patience: Duration) -> NoReturn:
    await asyncio.sleep(patience / SECOND)
    raise ChannelClosed("it has not answered")


def _unexpected(message: FromServer | UnreadableMessage) -> ChannelClosed:
    if isinstance(message, UnreadableMessage):
        return ChannelClosed(f"unreadable message: {message.cause}")
    if isinstance(message, Rejected):
        return ChannelClosed(f"it turns this node away: {message.reason}")
    return ChannelClosed(f"unexpected {type(message).__name__}")
