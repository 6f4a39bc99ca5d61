"""Routes for variables."""

from http import HTTPStatus
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import require
from steppe.api.errors import Unsupported
from steppe.api.lists.paging import SortOrder
from steppe.api.reading.blocking import watch_record, watch_records
from steppe.api.reading.listing import ListQuery, visible
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.model.variable import SealedVariable, Variable, VariableMetadata
from steppe.server import variables
from steppe.server.kinds.catalog import VARIABLES

_BY_PATH = SortOrder("namespace", "path")
_LOCK_OPERATIONS = ("lock-acquire", "lock-release", "lock-renew")
_NO_LOCKS = "Steppe does not support variable locks"


class VariableRequest(Record, frozen=True, kw_only=True):
    """A body's `Path` is ignored, so that a variable that was read can be written to another."""

    namespace: str = ""
    items: dict[str, str] = {}
    lock: dict[str, Any] = {}


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[SealedVariable] = ListQuery(request, _BY_PATH, VariableMetadata)
    table, prefix = request.state.variables, request.query.get("prefix", "")

    def matching() -> list[SealedVariable]:
        return [each for each in visible(request, VARIABLES, table) if each.path.startswith(prefix)]

    index = await watch_records(request, matching, table)
    return await listing.reply(matching(), index, variables.metadata)


async def read(request: ApiRequest) -> web.Response:
    key = request.namespace, request.path["path"]
    sealed, index = await watch_record(request, request.state.variables, key, "variable")
    return reply(request, variables.unseal(request.server.keyring, sealed), index)


async def put(request: ApiRequest) -> web.Response:
    if any(operation in request.query for operation in _LOCK_OPERATIONS):
        raise Unsupported(_NO_LOCKS)
    body = await request.body(VariableRequest)
    if body.lock:
        raise Unsupported(_NO_LOCKS)
    keyring, cas = request.server.keyring, request.optional_integer("cas")
    namespace = request.audit_details["namespace"] = _namespace(request, body)
    require(request.may.variable(namespace, request.path["path"], "write"))
    variable = Variable(namespace=namespace, path=request.path["path"], items=body.items)
    try:
        stored, index = await request.transact(lambda tx: variables.put(tx, keyring, variable, cas))
    except variables.CasConflict as conflict:
        return _conflict(request, conflict.current)
    return reply(request, stored, index)


async def delete(request: ApiRequest) -> web.Response:
    keyring, cas = request.server.keyring, request.optional_integer("cas")
    key = request.namespace, request.path["path"]
    try:
        _, index = await request.transact(lambda tx: variables.delete(tx, keyring, *key, cas))
    except variables.CasConflict as conflict:
        return _conflict(request, conflict.current)
    response = empty_reply(index)
    response.set_status(HTTPStatus.NO_CONTENT)
    return response


def _namespace(request: ApiRequest, body: VariableRequest) -> str:
    if body.namespace and request.namespace not in (body.namespace, DEFAULT_NAMESPACE):
        raise Invalid(
            f'the body\'s Namespace "{body.namespace}" does not match '
            f'"{request.namespace}" in the query'
        )
    return body.namespace or request.namespace


def _conflict(request: ApiRequest, current: Variable) -> web.Response:
    if not request.may.variable(current.namespace, current.path, "read"):
        current = replace(current, items={})
    response = reply(request, current, current.modify_index or request.state.index)
    response.set_status(HTTPStatus.CONFLICT)
    return response
