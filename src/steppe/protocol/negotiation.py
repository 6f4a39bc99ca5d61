"""Keeping a channel from sending what its peer's release does not support."""

from typing import Generic

from steppe.model.features import Features, without
from steppe.protocol.channel import Channel, In, Out


def without_features(channel: Channel[In, Out], missing: Features) -> Channel[In, Out]:
    """Wrap the channel so that it strips the `missing` features from all that it sends."""
    return _LimitedChannel(channel, missing) if missing else channel


class _LimitedChannel(Generic[In, Out]):
    def __init__(self, channel: Channel[In, Out], missing: Features) -> None:
        self._channel, self._missing = channel, missing

    async def receive(self) -> In:
        return await self._channel.receive()

    async def send(self, message: Out) -> None:
        if (understood := without(message, self._missing)) is not None:
            await self._channel.send(understood)

    async def close(self) -> None:
        await self._channel.close()
