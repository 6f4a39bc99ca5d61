"""Sends one HTTP request on an open socket, and parses the response.

`http.client` would do, but importing it takes a quarter of a short command's time.
"""

import socket
from collections.abc import Iterator, Mapping

import httptools

_READ_BYTES = 64 * 2**10
_MAX_HEAD_BYTES = 2**20


class TruncatedResponse(ConnectionError):
    """The connection closed in the middle of the response's body."""


def send(
    connection: socket.socket, line: str, headers: Mapping[str, str], body: bytes | None = None
) -> "HttpResponse":
    """Send a request. `line` is the method and the target.

    Raises OSError, also for a response that is not HTTP.
    """
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if not all(map(str.isprintable, lines)):
        raise ValueError("the request would hold a control character")
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    connection.sendall("\r\n".join([*lines, "", ""]).encode("ascii") + (body or b""))
    return HttpResponse(connection)


class HttpResponse:
    """A response whose status and headers have been read. The `on_…` methods are for httptools."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._parser = connection, httptools.HttpResponseParser(self)
        self.status, self.reason = 0, ""
        self.headers: dict[str, str] = {}  # by name in lower case
        self._parts: list[bytes] = []
        self._has_ended = False
        received = 0
        while not self.status:
            if not (size := self._receive()):
                raise ConnectionError("it hung up without an answer")
            if (received := received + size) > _MAX_HEAD_BYTES:
                raise ConnectionError("its answer's headers do not end")

    def __iter__(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        while self._parts or not self._has_ended:
            if self._parts:
                parts, self._parts = self._parts, []
                yield b"".join(parts)
            elif not self._receive():
                if "content-length" in self.headers or "transfer-encoding" in self.headers:
                    raise TruncatedResponse("its answer was cut short")
                return

    def read(self) -> bytes:
        return b"".join(self)

    def _receive(self) -> int:
        data = self._connection.recv(_READ_BYTES)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ConnectionError(f"its answer is not HTTP ({error})") from None
        return len(data)

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # 1xx is only interim
            self.status = status

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self._has_ended = bool(self.status)
