"""Node pools."""

from aiohttp import web

from steppe.api.access.guards import require
from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import Listing
from steppe.api.reading.paging import BY_NAME
from steppe.api.receipts import empty_receipt
from steppe.api.replies import reply
from steppe.api.request import Request
from steppe.model.cluster import NodePool
from steppe.model.errors import Invalid
from steppe.server import node_pools


class NodePoolRequest(NodePool, frozen=True, kw_only=True):
    node_identity_ttl: str | int = ""


async def list_all(request: Request) -> web.Response:
    listing: Listing[NodePool] = Listing(request, BY_NAME, NodePool)
    index = await watch_tables(request, request.state.node_pools)
    seen = [each for each in request.state.node_pools if request.may.node_pool(each.name, "read")]
    return await listing.reply(seen, index)


async def read(request: Request) -> web.Response:
    table = request.state.node_pools
    return reply(request, *await watch_record(request, table, request.path["name"], "node pool"))


async def put(request: Request) -> web.Response:
    body = await request.body(NodePoolRequest)
    request.check_names("name", Name=body.name)
    if body.node_identity_ttl:
        raise Invalid("Steppe does not support node identities: leave node_identity_ttl out")
    pool = NodePool(
        name=request.path.get("name", body.name),
        description=body.description,
        meta=body.meta,
        scheduler_configuration=body.scheduler_configuration,
    )
    request.noted["name"] = pool.name
    require(request.may.node_pool(pool.name, "write"))
    _, index = await request.transact(lambda tx: node_pools.put(tx, pool))
    return empty_receipt(index)


async def delete(request: Request) -> web.Response:
    _, index = await request.transact(lambda tx: node_pools.delete(tx, request.path["name"]))
    return empty_receipt(index)
