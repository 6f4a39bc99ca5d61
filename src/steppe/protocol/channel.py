"""A two-way stream of messages: over a WebSocket, or within one process."""

import asyncio
from collections import deque
from typing import Generic, Protocol, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")
In_co = TypeVar("In_co", covariant=True)
Out_contra = TypeVar("Out_contra", contravariant=True)


class ChannelClosed(Exception):
    """The other side is gone, or could not be reached."""


class Channel(Protocol[In_co, Out_contra]):
    async def receive(self) -> In_co:
        """The next message. Raises ChannelClosed after the last one that was sent."""

    async def send(self, message: Out_contra) -> None:
        """Send a message, waiting while the other side is behind. Raises ChannelClosed."""

    async def close(self) -> None:
        """Close the channel. Safe to repeat, and quick even when the other side is silent."""


class _Pipe(Generic[In]):
    CAPACITY = 4

    def __init__(self) -> None:
        self.messages: deque[In] = deque()
        self.closed = False
        self.changed = asyncio.Condition()


class LocalChannel(Generic[In, Out]):
    """One end of a channel within a process."""

    def __init__(self, incoming: _Pipe[In], outgoing: _Pipe[Out]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    async def receive(self) -> In:
        pipe = self._incoming
        async with pipe.changed:
            await pipe.changed.wait_for(lambda: pipe.messages or pipe.closed)
            if not pipe.messages:
                raise ChannelClosed("the other side has closed")
            pipe.changed.notify_all()
            return pipe.messages.popleft()

    async def send(self, message: Out) -> None:
        pipe = self._outgoing
        async with pipe.changed:
            await pipe.changed.wait_for(lambda: len(pipe.messages) < pipe.CAPACITY or pipe.closed)
            if pipe.closed:
                raise ChannelClosed("the other side has closed")
            pipe.messages.append(message)
            pipe.changed.notify_all()

    async def close(self) -> None:
        for pipe in (self._incoming, self._outgoing):
            async with pipe.changed:
                pipe.closed = True
                pipe.changed.notify_all()


def local_pair() -> tuple[LocalChannel[In, Out], LocalChannel[Out, In]]:
    there: _Pipe[Out] = _Pipe()
    back: _Pipe[In] = _Pipe()
    return LocalChannel(back, there), LocalChannel(there, back)
