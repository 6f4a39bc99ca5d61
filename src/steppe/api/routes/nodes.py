"""Routes for nodes, answered from the servers' state."""

from collections.abc import Callable

from aiohttp import web
from msgspec.structs import asdict

from steppe.api.lists.paging import BY_ID
from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import ListQuery, permitted
from steppe.api.reading.views import NodeView, node_stub
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.model.cluster import ALL_POOL
from steppe.model.errors import Invalid
from steppe.model.evaluation import Evaluation
from steppe.model.node import SERVES_HTTPS, DrainSpec, Eligibility, Node
from steppe.model.record import Record
from steppe.server import node_pools
from steppe.server.fleet import drains, nodes, stranded
from steppe.state.steps import run_cooperatively
from steppe.state.transaction import Transaction


class DrainRequest(Record, frozen=True, kw_only=True):
    node_id: str = ""
    drain_spec: DrainSpec | None = None
    mark_eligible: bool = False
    meta: dict[str, str] = {}


class EligibilityRequest(Record, frozen=True, kw_only=True):
    node_id: str = ""
    eligibility: Eligibility | None = None


async def list_all(request: ApiRequest) -> web.Response:
    return await _list(request, ALL_POOL)


async def of_pool(request: ApiRequest) -> web.Response:
    return await _list(request, node_pools.find(request.state, request.path["name"]).name)


async def _list(request: ApiRequest, pool: str) -> web.Response:
    resources, os = request.flag("resources"), request.flag("os")
    listing: ListQuery[Node] = ListQuery(request, BY_ID, Node)
    chosen = Selection(request.state.nodes).where_given(node_pool="" if pool == ALL_POOL else pool)
    index = await watch(request, chosen.starting("id", request.query.get("prefix", "")))
    page = await listing.page_of(
        request.state.nodes, lambda some: (n for n in some if pool in (ALL_POOL, n.node_pool))
    )
    row_format: RowFormat[Node] = RowFormat(
        lambda node: node_stub(node, resources=resources, os=os), lambda _: (resources, os)
    )
    return listing.send(page, index, row_format)


async def read(request: ApiRequest) -> web.Response:
    node, index = await watch_record(request, request.state.nodes, request.path["id"], "node")
    # A token that came over TLS must not be sent on without it, whatever the node serves.
    own = request.context.transport.certificates.settings
    tls_enabled = own.http or SERVES_HTTPS in node.attributes
    return reply(request, NodeView(**asdict(node), tls_enabled=tls_enabled), index)


async def drain(request: ApiRequest) -> web.Response:
    body = await request.body(DrainRequest)
    request.check_names("id", NodeID=body.node_id)
    return await _update(
        request,
        lambda tx, node_id: drains.set_drain(
            tx, node_id, body.drain_spec, mark_eligible=body.mark_eligible, meta=body.meta
        ),
    )


async def drain_outlook(request: ApiRequest) -> web.Response:
    """The services that no other node has room for (`AtRisk`), and those that have left this node
    and found no other (`Unplaced`). It lists only jobs that the token may read."""
    state = request.state
    node = nodes.find(state, request.path["id"])
    at_risk = await run_cooperatively(stranded.at_risk(state, node.id))
    found = {"AtRisk": at_risk, "Unplaced": stranded.unplaced(state, node.id)}
    answer = {name: list(permitted(request, groups)) for name, groups in found.items()}
    return reply(request, answer, state.index)


async def set_eligibility(request: ApiRequest) -> web.Response:
    body = await request.body(EligibilityRequest)
    request.check_names("id", NodeID=body.node_id)
    if not (eligibility := body.eligibility):
        raise Invalid('Eligibility is missing: it must be "eligible" or "ineligible"')
    return await _update(
        request, lambda tx, node_id: nodes.set_eligibility(tx, node_id, eligibility)
    )


async def evaluate(request: ApiRequest) -> web.Response:
    return await _update(request, nodes.evaluate)


async def purge(request: ApiRequest) -> web.Response:
    return await _update(request, nodes.purge)


async def _update(
    request: ApiRequest, work: Callable[[Transaction, str], list[Evaluation]]
) -> web.Response:
    evaluations, index = await request.transact(lambda tx: work(tx, request.path["id"]))
    answer = {
        "EvalIDs": [each.id for each in evaluations] or None,
        "EvalCreateIndex": index if evaluations else 0,
        "NodeModifyIndex": index,
        "Index": index,
    }
    return reply(request, answer, index)
