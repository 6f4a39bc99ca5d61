"""Routes that lock a cluster, and that take a machine out of it."""

from aiohttp import web

from steppe.api.access.guards import all_of, any_of, cluster, management
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.router import Route
from steppe.model.errors import Conflict, NotFound
from steppe.model.features import LOCKING
from steppe.model.node import DrainSpec
from steppe.model.release import features_of
from steppe.server.fleet import drains, enrolment, nodes
from steppe.server.security import lock
from steppe.state.etcd.member import NODE_TAG
from steppe.state.transaction import Transaction


async def lock_cluster(request: ApiRequest) -> web.Response:
    """Every agent then turns on TLS and ACLs by itself."""
    from steppe.base import pki  # slow to import

    server, context = request.server, request.context
    if not request.state.lock:
        _check_lockable(request)
    authority = pki.new_authority("Steppe cluster CA")

    def work(tx: Transaction) -> None:
        if not tx.state.lock:
            lock.lock(tx, server.keyring, authority)
            if context.access != "tokens":
                lock.keep_tasks_working(tx)

    _, index = await request.transact(work)
    return reply(request, {"Index": index}, index)


def _check_lockable(request: ApiRequest) -> None:
    context, state = request.context, request.state
    if context.agent.dev_mode:
        raise Conflict("an agent started with -dev keeps nothing, so it cannot be locked")
    if (tls := context.transport.certificates.settings).http or tls.rpc:
        raise Conflict("this cluster has certificates of its own, in its tls block")
    members = request.server.leadership.members
    old = [f"server {each.name}" for each in members if LOCKING in each.release.missing]
    living = (each for each in state.nodes if each.status != "down")
    old += [f"node {each.name}" for each in living if LOCKING not in features_of(each)]
    if old or LOCKING in state.disabled_features:
        raise Conflict(
            f"first upgrade {', '.join(old[:10]) or 'the stored format'}, or it would be locked "
            'out: see "steppe operator upgrade status"'
        )


async def remove(request: ApiRequest) -> web.Response:
    """Revoke a node's secret. A server also loses its etcd member, and must be dead by then."""
    name, leadership = request.path["id"], request.server.leadership
    named = next((each for each in leadership.members if each.name == name), None)
    node_id = named.tags.get(NODE_TAG) if named else enrolment.find_node(request.state, name)
    if not (named or node_id):
        raise NotFound(f'there is no server or node "{name}"')
    server = named or next((e for e in leadership.members if e.tags.get(NODE_TAG) == node_id), None)
    if server and not _may_remove(request):
        raise Conflict(f"server {server.name} leaves with a token of its operator")
    if server:
        await leadership.forget(server.name)

    def work(tx: Transaction) -> None:
        if node_id and node_id in tx.state.credentials:
            enrolment.revoke(tx, node_id)
        if server:
            lock.set_leaving(tx, server.name, is_leaving=False)

    await request.transact(work)
    return reply(request, {"Server": server.name if server else "", "NodeID": node_id or ""})


async def retire_server(request: ApiRequest) -> web.Response:
    """Have a server hand over its etcd member, so that it can stop for good."""
    name = request.path["name"]
    if not any(each.name == name for each in request.server.leadership.members):
        raise NotFound(f'there is no server "{name}"')
    await request.transact(lambda tx: lock.set_leaving(tx, name, is_leaving=True))
    return reply(request, {})


async def begin_own_drain(request: ApiRequest) -> web.Response:
    spec = await request.body(DrainSpec)
    await request.transact(lambda tx: drains.begin_own_drain(tx, request.path["id"], spec))
    return await read_own_drain(request)


async def read_own_drain(request: ApiRequest) -> web.Response:
    return reply(request, {"Draining": nodes.find(request.state, request.path["id"]).drain})


async def undo_own_drain(request: ApiRequest) -> web.Response:
    await request.transact(lambda tx: drains.undo_own_drain(tx, request.path["id"]))
    return await read_own_drain(request)


def _is_that_node(request: ApiRequest) -> bool:
    """Needs that node's secret."""
    return request.caller.node_id == request.path["id"]


_may_remove = all_of(cluster("node", "write"), cluster("agent", "write"))
_may_drain = any_of(_is_that_node, cluster("node", "write"))

MEMBERSHIP_ROUTES = (
    Route("PUT", "cluster/lock", lock_cluster, management),
    Route("DELETE", "cluster/machine/{id}", remove, any_of(_is_that_node, _may_remove)),
    Route("PUT", "cluster/server/{name}/retire", retire_server, _may_remove),
    Route("GET", "node/{id}/self-drain", read_own_drain, _may_drain),
    Route("PUT", "node/{id}/self-drain", begin_own_drain, _may_drain),
    Route("DELETE", "node/{id}/self-drain", undo_own_drain, _may_drain),
)
