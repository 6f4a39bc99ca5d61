"""Routes that run a command in a task, over a WebSocket: `alloc exec` and a job's actions."""

import asyncio
import contextlib
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from steppe.api.relaying.node_calls import node_of_allocation, open_call
from steppe.api.replies import encode
from steppe.api.request import ApiRequest
from steppe.api.sockets import api_socket
from steppe.model.errors import Invalid, NotFound, SteppeError
from steppe.protocol.calls import (
    Calling,
    Exec,
    Exited,
    Input,
    Output,
    Resize,
    Started,
    expect,
    receive,
)
from steppe.protocol.channel import ChannelClosed

_REASON_BYTES = 123  # all that a close frame can hold

_Cells = Annotated[int, msgspec.Meta(ge=0, le=65535)]


class _Stdin(msgspec.Struct):
    data: bytes | None = None
    close: bool = False


class _Size(msgspec.Struct):
    height: _Cells = 0
    width: _Cells = 0


class _Message(msgspec.Struct):
    """A frame from the caller. One with neither field is a heartbeat."""

    stdin: _Stdin | None = None
    tty_size: _Size | None = None


async def execute(request: ApiRequest) -> web.StreamResponse:
    """A browser can send its token by offering the subprotocols `steppe` and
    `steppe.token.SECRET`.
    """
    try:
        command = msgspec.json.decode(request.required("command"), type=tuple[str, ...])
    except msgspec.DecodeError as error:
        raise Invalid(f'parameter "command" must be a JSON array of strings: {error}') from error
    if not command:
        raise Invalid('parameter "command" is an empty array')
    return await _run(request, request.path["id"], request.required("task"), command)


async def run_action(request: ApiRequest) -> web.StreamResponse:
    alloc_id, task_name, name = map(request.required, ("allocID", "task", "action"))
    allocation = request.state.allocations.get(alloc_id)
    if allocation is None or allocation.job_key != request.job_key:
        raise NotFound(f'job "{request.path["job"]}" has no allocation "{alloc_id}"')
    group = request.state.job_of(allocation).group(allocation.task_group)
    task = group.task(task_name) if group else None
    for action in task.actions if task else ():
        if action.name == name:
            return await _run(request, alloc_id, task_name, (action.command, *action.args))
    raise NotFound(f'the allocation has no task "{task_name}" with an action "{name}"')


async def _run(
    request: ApiRequest, alloc_id: str, task: str, command: tuple[str, ...]
) -> web.StreamResponse:
    call = Exec(alloc_id=alloc_id, task=task, command=command, tty=request.flag("tty"))
    node_id = node_of_allocation(request, alloc_id)
    socket = api_socket()
    if not socket.can_prepare(request.http):
        raise Invalid("this route takes only WebSocket connections")
    with request.context.load.streams:
        await socket.prepare(request.http)
        request.started_response = socket
        await _serve(request, socket, node_id, call)
    return socket


async def _serve(
    request: ApiRequest, socket: web.WebSocketResponse, node_id: str, call: Exec
) -> None:
    try:
        async with open_call(request, node_id, call) as channel:
            await expect(channel, Started)
            await _relay_io(socket, channel)
    except SteppeError as error:
        reason = str(error).encode()[:_REASON_BYTES].decode(errors="ignore")
        await socket.close(code=WSCloseCode.INTERNAL_ERROR, message=reason.encode())
    else:
        await socket.close()


async def _relay_io(socket: web.WebSocketResponse, channel: Calling) -> None:
    """Relay input and output until the command exits or the caller disconnects."""
    directions = [
        asyncio.create_task(_pass_input(socket, channel)),
        asyncio.create_task(_pass_output(socket, channel)),
    ]
    try:
        with contextlib.suppress(ConnectionError):
            await next(asyncio.as_completed(directions))
    finally:
        for direction in directions:
            direction.cancel()
        await asyncio.gather(*directions, return_exceptions=True)


async def _pass_input(socket: web.WebSocketResponse, channel: Calling) -> None:
    while (frame := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        try:
            message = msgspec.json.decode(frame.data, type=_Message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Invalid(f"invalid message: {error}") from error
        with contextlib.suppress(ChannelClosed):  # the command has ended, but output may remain
            if size := message.tty_size:
                await channel.send(Resize(height=size.height, width=size.width))
            if message.stdin and message.stdin.data:
                await channel.send(Input(data=message.stdin.data))
            if message.stdin and message.stdin.close:
                await channel.send(Input(data=b""))


async def _pass_output(socket: web.WebSocketResponse, channel: Calling) -> None:
    async def send(message: object) -> None:
        await socket.send_frame(encode(message), WSMsgType.TEXT)

    while isinstance(answer := await receive(channel), Output):
        await send({answer.stream: {"data": answer.data}})
    if isinstance(answer, Exited):
        await send({"stdout": {"close": True}})
        await send({"stderr": {"close": True}})
        await send({"exited": True, "result": {"exit_code": answer.exit_code}})
