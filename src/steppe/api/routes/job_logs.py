"""Following many of a job's logs over one connection, since a browser has only six for a host."""

import asyncio

from aiohttp import web
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from steppe.api.relaying.node_calls import open_call
from steppe.api.replies import JSON, encode, stream_response, streaming
from steppe.api.request import ApiRequest, NeedsServer
from steppe.api.routes.batch import LogSource, sources_of
from steppe.model.errors import Invalid, NotFound, SteppeError
from steppe.model.features import RUNS
from steppe.model.record import Record
from steppe.model.release import features_of
from steppe.protocol.calls import Chunk, ReadLogs, Started, expect, receive

MOST_TASKS = 40  # each of their two logs takes a connection to a node
_RETRY_SECONDS = 2


class LogFrame(Record, frozen=True, kw_only=True):
    """Output of one log. With no data it says that the log is open, or why it cannot be read."""

    alloc_id: str
    task: str
    type: str
    file: str | UnsetType = UNSET
    offset: int | UnsetType = UNSET  # in the file, of the end of the data
    data: bytes | UnsetType = UNSET
    error: str | UnsetType = UNSET


async def follow(request: ApiRequest) -> web.StreamResponse:
    """The logs of the allocations in `allocs`, which commas separate, or only of their `task`, as
    one stream of JSON frames. Each log begins `offset` bytes before its end, and is followed until
    its task ends. It takes at most 40 tasks.
    """
    if not request.server.leadership.is_leader:
        raise NeedsServer  # before the stream begins: only the leader can call the nodes
    logs, response = _chosen_logs(request), stream_response(JSON)
    with request.context.load.streams:
        async with streaming(request, response, b"{}"):
            copying = [asyncio.create_task(_copy(request, response, *each)) for each in logs]
            try:
                await asyncio.gather(*copying)
            finally:
                for each in copying:
                    each.cancel()
                await asyncio.gather(*copying, return_exceptions=True)
    return response


def _chosen_logs(request: ApiRequest) -> list[tuple[LogSource, ReadLogs]]:
    wanted, only_task = set(request.required("allocs").split(",")), request.query.get("task")
    sources = {
        each.alloc_id: each
        for each in sources_of(request.state, request.job_key)
        if each.alloc_id in wanted
    }
    if missing := wanted - sources.keys():
        raise NotFound(f'job "{request.path["job"]}" has no allocation "{min(missing)}"')
    tasks = [(e, task) for e in sources.values() for task in e.tasks if only_task in (None, task)]
    if len(tasks) > MOST_TASKS:
        raise Invalid(f"these allocations have {len(tasks)} tasks, and the limit is {MOST_TASKS}")

    def call(source: LogSource, task: str) -> ReadLogs:
        node, offset = request.state.nodes.get(source.node_id), request.integer("offset")
        follow = not source.is_over
        return ReadLogs(
            alloc_id=source.alloc_id, task=task, stream="stdout", origin="end", offset=offset,
            follow=follow, until_dead=bool(follow and node and RUNS in features_of(node)),
        )  # fmt: skip

    outputs = [(source, call(source, task)) for source, task in tasks]
    return outputs + [(source, replace(each, stream="stderr")) for source, each in outputs]


async def _copy(
    request: ApiRequest, response: web.StreamResponse, source: LogSource, call: ReadLogs
) -> None:
    """A followed log is tried again after an error. Its frames may then repeat what was sent."""
    frame = LogFrame(alloc_id=call.alloc_id, task=call.task, type=call.stream)
    while True:
        try:
            async with open_call(request, source.node_id, call) as channel:
                await expect(channel, Started)
                await response.write(encode(frame))
                while isinstance(chunk := await receive(channel), Chunk):
                    if chunk.data:
                        output = replace(
                            frame, file=chunk.file, offset=chunk.offset, data=chunk.data
                        )
                        await response.write(encode(output))
            return
        except SteppeError as error:
            if not request.server.leadership.is_leader:
                raise  # which closes the connection, so that the caller finds the new leader
            await response.write(encode(replace(frame, error=str(error))))
        if not call.follow:
            return
        await asyncio.sleep(_RETRY_SECONDS)
