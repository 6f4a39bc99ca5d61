"""Routes for variables and their locks."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web
from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, replace

from steppe.api.access.guards import require
from steppe.api.lists.paging import SortOrder
from steppe.api.reading.blocking import watch, watch_record, watch_records
from steppe.api.reading.listing import ListQuery, visible
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import empty_reply
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.model.time import Duration, format_duration, parse_duration
from steppe.model.variable import SealedVariable, Variable, VariableLock, VariableMetadata
from steppe.server import variable_locks, variables
from steppe.server.kinds.catalog import VARIABLES
from steppe.server.kinds.read_rules import ALL_NAMESPACES, expand_namespace
from steppe.server.security.keyring import Keyring
from steppe.state.transaction import Transaction

_BY_PATH = SortOrder("namespace", "path")
_LOCK_OPERATIONS = ("lock-acquire", "lock-release", "lock-renew")


class LockFields(Record, frozen=True, kw_only=True):
    id: str = ""
    ttl: str | int = ""
    lock_delay: str | int = ""


class VariableRequest(Record, frozen=True, kw_only=True):
    """A body's `Path` is ignored, so that a variable that was read can be written to another."""

    namespace: str = ""
    items: dict[str, str] = {}
    lock: LockFields = LockFields()


class VariableView(VariableMetadata, frozen=True, kw_only=True):
    items: dict[str, str] | UnsetType = UNSET
    lock: LockFields | UnsetType = UNSET


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[SealedVariable] = ListQuery(request, _BY_PATH, VariableMetadata)
    state, prefix = request.state, request.query.get("prefix", "")

    def matching() -> list[SealedVariable]:
        namespaces = expand_namespace(state, request.namespace)
        found = [
            each for name in namespaces for each in state.variables_by_path.under(name, prefix)
        ]
        return list(visible(request, VARIABLES, found))

    watched = Selection(state.variables).starting("path", prefix)
    if request.namespace != ALL_NAMESPACES:
        watched = watched.where(namespace=request.namespace)
    if request.may.management:
        index = await watch(request, watched)
    else:  # or prefixes could be tried in turn, to learn the paths that its rules hide
        index = await watch_records(request, matching, watched)
    return await listing.reply(
        matching(), index, lambda each: _for_reader(request, each.metadata())
    )


async def read(request: ApiRequest) -> web.Response:
    key = request.namespace, request.path["path"]
    sealed, index = await watch_record(request, request.state.variables, key, "variable")
    variable = variables.unseal(request.server.keyring, sealed)
    return reply(request, _for_reader(request, variable), index)


async def put(request: ApiRequest) -> web.Response:
    operations = [each for each in _LOCK_OPERATIONS if each in request.query]
    body = await request.body(VariableRequest, optional=bool(operations))
    keyring, cas = request.server.keyring, request.optional_integer("cas")
    namespace = request.audit_details["namespace"] = _namespace(request, body)
    require(request.may.variable(namespace, request.path["path"], "write"))
    variable = Variable(namespace=namespace, path=request.path["path"], items=body.items)
    work: Callable[[Transaction], VariableMetadata]
    match operations:
        case []:
            work = partial(_write, keyring, variable, body.lock.id, cas)
        case ["lock-acquire"]:
            work = partial(_acquire, keyring, variable, body.lock, cas)
        case ["lock-renew"]:
            work = partial(_renew, variable, body.lock.id)
        case ["lock-release"]:
            work = partial(_release, variable, body.lock.id)
        case _:
            raise Invalid("a request has one lock operation at most")
    try:
        stored, index = await request.transact(work)
    except variables.CasConflict as conflict:
        return _conflict(request, conflict.current)
    except variable_locks.Locked:
        return _conflict(request, replace(variable, items={}))
    return reply(request, stored, index)


async def delete(request: ApiRequest) -> web.Response:
    keyring, cas = request.server.keyring, request.optional_integer("cas")
    namespace, path = key = request.namespace, request.path["path"]

    def work(tx: Transaction) -> None:
        variable_locks.check_holder(tx.state, key, "")
        variables.delete(tx, keyring, *key, cas)

    try:
        _, index = await request.transact(work)
    except variables.CasConflict as conflict:
        return _conflict(request, conflict.current)
    except variable_locks.Locked:
        return _conflict(request, Variable(namespace=namespace, path=path))
    response = empty_reply(index)
    response.set_status(HTTPStatus.NO_CONTENT)
    return response


def _write(
    keyring: Keyring, variable: Variable, lock_id: str, cas: int | None, tx: Transaction
) -> VariableMetadata:
    lock = variable_locks.check_holder(tx.state, variable.key, lock_id)
    return _view(variables.put(tx, keyring, variable, cas), lock)


def _acquire(
    keyring: Keyring, variable: Variable, asked: LockFields, cas: int | None, tx: Transaction
) -> VariableMetadata:
    """Without items, it keeps those that are there, and does not show them."""
    ttl, delay = _period("TTL", asked.ttl), _period("LockDelay", asked.lock_delay)
    lock = variable_locks.acquire(tx, variable.key, asked.id, ttl, delay)
    kept = None if variable.items else variables.read(tx.state, keyring, *variable.key)
    stored = variables.put(tx, keyring, kept or variable, cas)
    return _view(stored.metadata() if kept else stored, lock)


def _renew(variable: Variable, lock_id: str, tx: Transaction) -> VariableMetadata:
    lock = variable_locks.renew(tx, variable.key, lock_id)
    return _view(tx.state.variables[variable.key].metadata(), lock)


def _release(variable: Variable, lock_id: str, tx: Transaction) -> VariableMetadata:
    if variable.items:
        raise Invalid("a request to release a lock cannot have Items")
    variable_locks.release(tx, variable.key, lock_id)
    return tx.state.variables[variable.key].metadata()


def _period(name: str, value: str | int) -> Duration:
    try:
        period = parse_duration(value or "0") if isinstance(value, str) else value
    except ValueError as error:
        raise Invalid(f"Lock.{name}: {error}") from None
    return period or variable_locks.DEFAULT_PERIOD


def _for_reader(request: ApiRequest, variable: VariableMetadata) -> VariableMetadata:
    """Whoever has a lock's ID can act as its holder, so only an operator sees it."""
    lock = request.state.variable_locks.get(variable.key)
    return _view(variable, lock if not lock or request.may.management else replace(lock, id=""))


def _view(variable: VariableMetadata, lock: VariableLock | None) -> VariableMetadata:
    if not lock:
        return variable
    ttl, delay = format_duration(lock.ttl), format_duration(lock.delay)
    return VariableView(**asdict(variable), lock=LockFields(id=lock.id, ttl=ttl, lock_delay=delay))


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
