"""Namespaces."""

from typing import Any

from aiohttp import web

from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import Listing
from steppe.api.reading.paging import BY_NAME
from steppe.api.receipts import empty_receipt
from steppe.api.replies import reply
from steppe.api.request import Request
from steppe.model.cluster import Namespace
from steppe.model.errors import Invalid
from steppe.server import namespaces


class NamespaceRequest(Namespace, frozen=True, kw_only=True):
    """With the parts that only Nomad Enterprise has, so that they can be refused."""

    node_pool_configuration: dict[str, Any] = {}
    vault_configuration: dict[str, Any] = {}
    consul_configuration: dict[str, Any] = {}


async def list_all(request: Request) -> web.Response:
    listing: Listing[Namespace] = Listing(request, BY_NAME, Namespace)
    index = await watch_tables(request, request.state.namespaces)
    seen = [each for each in request.state.namespaces if request.may.see_namespace(each.name)]
    return await listing.reply(seen, index)


async def read(request: Request) -> web.Response:
    table = request.state.namespaces
    return reply(request, *await watch_record(request, table, request.path["name"], "namespace"))


async def put(request: Request) -> web.Response:
    body = await request.body(NamespaceRequest)
    request.check_names("name", Name=body.name)
    if body.node_pool_configuration or body.vault_configuration or body.consul_configuration:
        raise Invalid("Steppe does not support a namespace's node_pool_config, vault or consul")
    namespace = Namespace(
        name=request.path.get("name", body.name),
        description=body.description,
        quota=body.quota,
        meta=body.meta,
        capabilities=body.capabilities,
    )
    request.noted["name"] = namespace.name
    _, index = await request.transact(lambda tx: namespaces.put(tx, namespace))
    return empty_receipt(index)


async def delete(request: Request) -> web.Response:
    _, index = await request.transact(lambda tx: namespaces.delete(tx, request.path["name"]))
    return empty_receipt(index)
