"""An ephemeral disk on its way to another node."""

from aiohttp import web

from steppe.api.relaying.node_calls import calling, expect, node_of_allocation, receive
from steppe.api.replies import stream_of, streaming
from steppe.api.request import Request
from steppe.model.errors import Conflict
from steppe.protocol.calls import Chunk, ExportDisk, Started
from steppe.server.fleet import nodes


async def export(request: Request) -> web.StreamResponse:
    call, response = ExportDisk(alloc_id=request.path["id"]), stream_of("application/x-tar")
    node_id = node_of_allocation(request, call.alloc_id)
    if request.context.server and (node := nodes.find(request.state, node_id)).status != "ready":
        raise Conflict(f"node {node.name} is {node.status}")  # so an heir need not wait for it
    async with calling(request, node_id, call) as channel:
        await expect(channel, Started)
        async with streaming(request, response):
            while isinstance(chunk := await receive(channel), Chunk):
                await response.write(chunk.data)
    return response
