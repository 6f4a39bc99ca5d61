"""Routes for namespaces."""

from typing import Any

from aiohttp import web

from steppe.api.check_and_set import delete_if_unchanged, transact_if_unchanged
from steppe.api.lists.paging import BY_NAME
from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import ListQuery, visible
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.cluster import Namespace
from steppe.model.errors import Invalid
from steppe.server import namespaces
from steppe.server.kinds.catalog import NAMESPACES


class NamespaceRequest(Namespace, frozen=True, kw_only=True):
    """Includes the fields that only Nomad Enterprise has, so that they can be rejected."""

    node_pool_configuration: dict[str, Any] = {}
    vault_configuration: dict[str, Any] = {}
    consul_configuration: dict[str, Any] = {}


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[Namespace] = ListQuery(request, BY_NAME, Namespace)
    index = await watch_tables(request, request.state.namespaces)
    return await listing.reply(visible(request, NAMESPACES, request.state.namespaces), index)


async def read(request: ApiRequest) -> web.Response:
    table = request.state.namespaces
    return reply(request, *await watch_record(request, table, request.path["name"], "namespace"))


async def put(request: ApiRequest) -> web.Response:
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
        required_extra_claims=body.required_extra_claims,
        optional_extra_claims=body.optional_extra_claims,
    )
    request.audit_details["name"] = namespace.name
    _, index = await transact_if_unchanged(
        request,
        request.state.namespaces,
        namespace.name,
        "namespace",
        lambda tx: namespaces.put(tx, namespace),
    )
    return empty_reply(index)


async def delete(request: ApiRequest) -> web.Response:
    table, name = request.state.namespaces, request.path["name"]
    index = await delete_if_unchanged(request, table, name, "namespace", namespaces.delete)
    return empty_reply(index)
