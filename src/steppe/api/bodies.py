"""Reading a request's body within its size and time limits, and decoding it as JSON."""

import asyncio
import codecs

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from steppe.api.errors import BodyTooLarge
from steppe.api.load import LoadLimit
from steppe.jobspec.limits import MAX_VALUES
from steppe.jobspec.wire import Document
from steppe.model.errors import Invalid

MAX_BODY_BYTES = 16 * 2**20
SMALL_BODY_BYTES = 64 * 2**10
STALL_SECONDS = 60

_COUNTED_AT_ONCE = 2**17


class RequestBody:
    """A request's body, read once. A large one counts against a shared limit until `release`."""

    __slots__ = ("_acquired", "_http", "_limit", "content")

    def __init__(self, http: web.BaseRequest, limit: LoadLimit) -> None:
        self._http, self._limit, self._acquired = http, limit, 0
        self.content: bytes | None = None  # until it has been read

    async def read(self) -> bytes:
        if self.content is None:
            try:
                self.content = await self._receive()
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
                raise Invalid(f"the request body cannot be read: {error}") from error
            except TimeoutError:
                raise Invalid(f"the request body stalled for {STALL_SECONDS} seconds") from None
        return self.content

    def release(self) -> None:
        self._limit.release(self._acquired)
        self._acquired, self.content = 0, b""

    async def _receive(self) -> bytes:
        stream, parts, size = self._http.content, [], 0
        _check_size(self._http.content_length or 0)
        while not stream.at_eof():
            if not (part := stream.read_nowait()):
                async with asyncio.timeout(STALL_SECONDS):
                    part = await stream.readany()
            parts.append(part)
            _check_size(size := size + len(part))  # a chunked or compressed body's true size
            if size > SMALL_BODY_BYTES:
                self._limit.acquire(size - self._acquired)
                self._acquired = size
        return b"".join(parts)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise BodyTooLarge(
            f"the request body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB"
        )


def json_object(content: bytes) -> Document:
    if not (content := content.removeprefix(codecs.BOM_UTF8)):
        raise Invalid("the request body is empty: send a JSON object")
    if len(content) > MAX_VALUES and _count_values(content) > MAX_VALUES:
        raise Invalid(f"the request body passes the limit of {MAX_VALUES:,} values in one document")
    try:
        document = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"the request body is not valid JSON: {error}") from error
    except RecursionError as error:
        raise Invalid("the request body is nested too deeply") from error
    if not isinstance(document, dict):
        raise Invalid("the request body must be a JSON object")
    return document


def _count_values(content: bytes) -> int:
    """Estimate the number of JSON values from the punctuation outside strings.

    It is checked before decoding, as the decoder holds the GIL and so stalls the whole agent.
    """
    count, is_in_string, escape = 0, False, b""
    for start in range(0, len(content), _COUNTED_AT_ONCE):
        text = escape + content[start : start + _COUNTED_AT_ONCE]
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" * text.endswith(b"\\")
        parts = text.split(b'"')
        outside = b"".join(parts[is_in_string::2])
        count += sum(map(outside.count, b",:[{"))
        is_in_string ^= len(parts) % 2 == 0
    return count
