"""Decodes Docker's multiplexed stream, where each frame's header gives its stream and length."""

import struct

_HEADER = struct.Struct(">BxxxI")
STDOUT, STDERR = 1, 2


class Frames:
    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """Returns the stream number and data of each frame that is now complete."""
        data, start, frames = self._pending + data, 0, []
        while (body := start + _HEADER.size) <= len(data):
            stream, length = _HEADER.unpack_from(data, start)
            if body + length > len(data):
                break
            frames.append((stream, data[body : (start := body + length)]))
        self._pending = data[start:]
        return frames
