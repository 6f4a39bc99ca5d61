"""An allocation's files and logs."""

from aiohttp import web
from msgspec import UNSET, UnsetType

from steppe.api.relaying.node_calls import ask, calling, expect, node_of_allocation, receive
from steppe.api.replies import JSON, encode, reply, stream_of, streaming
from steppe.api.request import Request
from steppe.model.record import Record
from steppe.protocol.calls import (
    Chunk,
    Files,
    ListFiles,
    Origin,
    ReadFile,
    ReadLogs,
    Started,
    StatFile,
)

_ORIGINS: tuple[Origin, ...] = ("start", "end")


class Frame(Record, frozen=True, kw_only=True):
    file: str
    offset: int
    data: bytes | UnsetType
    file_event: str | UnsetType


async def list_files(request: Request) -> web.Response:
    call = ListFiles(alloc_id=request.path["id"], path=request.query.get("path") or "/")
    files = await ask(request, node_of_allocation(request, call.alloc_id), call, Files)
    return reply(request, files.entries)


async def stat(request: Request) -> web.Response:
    call = StatFile(alloc_id=request.path["id"], path=request.required("path"))
    files = await ask(request, node_of_allocation(request, call.alloc_id), call, Files)
    return reply(request, files.entries[0])


async def cat(request: Request) -> web.StreamResponse:
    call = ReadFile(alloc_id=request.path["id"], path=request.required("path"))
    return await _send(request, call, plain=True)


async def read_at(request: Request) -> web.StreamResponse:
    limit = request.integer("limit", least=-1)
    call = ReadFile(
        alloc_id=request.path["id"],
        path=request.required("path"),
        offset=request.integer("offset"),
        limit=limit if limit > 0 else None,
    )
    return await _send(request, call, plain=True)


async def stream(request: Request) -> web.StreamResponse:
    call = ReadFile(
        alloc_id=request.path["id"],
        path=request.required("path"),
        offset=request.integer("offset"),
        origin=request.choice("origin", _ORIGINS, "start"),
        follow=request.flag("follow", default=True),
    )
    return await _send(request, call, plain=False)


async def logs(request: Request) -> web.StreamResponse:
    call = ReadLogs(
        alloc_id=request.path["id"],
        task=request.required("task"),
        stream="stdout" if request.choice("type", ("stdout", "stderr")) == "stdout" else "stderr",
        offset=request.integer("offset"),
        origin=request.choice("origin", _ORIGINS, "start"),
        follow=request.flag("follow"),
    )
    return await _send(request, call, plain=request.flag("plain"))


async def _send(request: Request, call: ReadFile | ReadLogs, *, plain: bool) -> web.StreamResponse:
    # Always as text: a browser must not run a page that a task has written.
    response = stream_of("text/plain; charset=utf-8" if plain else JSON)
    with request.context.load.streams:
        async with calling(request, node_of_allocation(request, call.alloc_id), call) as channel:
            await expect(channel, Started)
            async with streaming(request, response, b"" if plain else b"{}"):
                while isinstance(chunk := await receive(channel), Chunk):
                    await response.write(chunk.data if plain else _frame(chunk))
    return response


def _frame(chunk: Chunk) -> bytes:
    data, event = chunk.data or UNSET, chunk.file_event or UNSET
    return encode(Frame(file=chunk.file, offset=chunk.offset, data=data, file_event=event))
