"""Calls from the server to a node, for logs, files, exec and the like.

A node has no open port. The server sends it a random ticket over its session, the node dials a new
connection with that ticket, and that connection carries the call.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import NamedTuple

from steppe.model import features
from steppe.model.errors import Conflict, Unavailable
from steppe.protocol.calls import Call, Calling
from steppe.protocol.negotiation import without_features
from steppe.protocol.session import CallRequest
from steppe.server.fleet.session import Session

_ANSWER_SECONDS = 10


class _Ticket(NamedTuple):
    answered: asyncio.Future[Calling]
    finished: asyncio.Event


class CallTickets:
    """Matches each connection that a node dials with the call that asked for it."""

    def __init__(self) -> None:
        self._tickets: dict[str, _Ticket] = {}

    @contextlib.asynccontextmanager
    async def call(self, session: Session, node_name: str, call: Call) -> AsyncIterator[Calling]:
        """Have the session's node dial in to answer `call`. Raises SteppeError."""
        for feature in features.used(call, session.missing):
            raise Conflict(f'node {node_name} lacks the feature "{feature.name}": upgrade it')
        name = secrets.token_urlsafe()
        ticket = _Ticket(asyncio.get_running_loop().create_future(), asyncio.Event())
        self._tickets[name] = ticket
        try:
            session.post(CallRequest(ticket=name, call=call))
            await asyncio.wait([ticket.answered], timeout=_ANSWER_SECONDS)
            if not ticket.answered.done():
                raise Unavailable(f"node {node_name} did not answer in {_ANSWER_SECONDS} seconds")
            yield without_features(ticket.answered.result(), session.missing)
        finally:
            self._tickets.pop(name, None)
            ticket.finished.set()

    async def redeem(self, name: str, channel: Calling) -> None:
        """Hand a node's new connection to the caller with that ticket, until the call ends."""
        try:
            if ticket := self._tickets.pop(name, None):
                ticket.answered.set_result(channel)
                await ticket.finished.wait()
        finally:
            await channel.close()
