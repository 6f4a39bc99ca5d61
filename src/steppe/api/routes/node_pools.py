"""Routes for node pools."""

from aiohttp import web

from steppe.api.access.guards import require
from steppe.api.check_and_set import delete_if_unchanged, transact_if_unchanged
from steppe.api.lists.paging import BY_NAME
from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import ListQuery, visible
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.cluster import NodePool
from steppe.model.errors import Invalid
from steppe.model.time import HOUR
from steppe.server import node_pools
from steppe.server.kinds.catalog import NODE_POOLS

_DEFAULT_IDENTITY_TTL = ("", 0, "0s", "24h", "24h0m0s", 24 * HOUR)  # Nomad puts it in every pool


class NodePoolRequest(NodePool, frozen=True, kw_only=True):
    node_identity_ttl: str | int = ""


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[NodePool] = ListQuery(request, BY_NAME, NodePool)
    index = await watch_tables(request, request.state.node_pools)
    return await listing.reply(visible(request, NODE_POOLS, request.state.node_pools), index)


async def read(request: ApiRequest) -> web.Response:
    table = request.state.node_pools
    return reply(request, *await watch_record(request, table, request.path["name"], "node pool"))


async def put(request: ApiRequest) -> web.Response:
    body = await request.body(NodePoolRequest)
    request.check_names("name", Name=body.name)
    if body.node_identity_ttl not in _DEFAULT_IDENTITY_TTL:
        raise Invalid("a node's identity does not expire: leave node_identity_ttl out")
    pool = NodePool(
        name=request.path.get("name", body.name),
        description=body.description,
        meta=body.meta,
        scheduler_configuration=body.scheduler_configuration,
    )
    request.audit_details["name"] = pool.name
    require(request.may.node_pool(pool.name, "write"))
    _, index = await transact_if_unchanged(
        request,
        request.state.node_pools,
        pool.name,
        "node pool",
        lambda tx: node_pools.put(tx, pool),
    )
    return empty_reply(index)


async def delete(request: ApiRequest) -> web.Response:
    table, name = request.state.node_pools, request.path["name"]
    index = await delete_if_unchanged(request, table, name, "node pool", node_pools.delete)
    return empty_reply(index)
