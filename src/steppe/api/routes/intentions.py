"""Routes for the mesh's intentions. Who may read or change one depends on its destination."""

from aiohttp import web

from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.auth.permissions import matches
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.errors import Invalid
from steppe.model.mesh import ANY, Action, Intention, ServiceName
from steppe.model.record import Record
from steppe.server.kinds.read_rules import (
    ALL_NAMESPACES,
    expand_namespace,
    may_read_intentions_into,
)
from steppe.server.mesh import intentions


class IntentionRequest(Record, frozen=True, kw_only=True):
    action: Action


class IntentionDecision(Record, frozen=True, kw_only=True):
    allowed: bool
    intention: Intention | None  # None if the mesh's default decides


def may_list(request: ApiRequest) -> bool:
    """Needs `intention:read` or `read-job`."""
    may, names = request.may, expand_namespace(request.state, request.namespace)
    rules = [each for each in may.rules if each.kind == "intention" and "read" in each.capabilities]
    return any(
        may.namespace(name, "read-job") or any(matches(rule.patterns[0], name) for rule in rules)
        for name in names
    )


def may_read(request: ApiRequest) -> bool:
    """Needs `intention:read` on the destination."""
    destination = _pair(request)[1]
    if destination.namespace == ANY:
        return may_list(request)
    return may_read_intentions_into(request.may, destination)


def may_write(request: ApiRequest) -> bool:
    """Needs `intention:write` on the destination, or a management token for `*/*`.

    An intention into every namespace covers future ones too.
    """
    may, to = request.may, _pair(request)[1]
    return may.management if to.namespace == ANY else may.intention(to.namespace, to.name, "write")


async def list_all(request: ApiRequest) -> web.Response:
    """The intentions about calls into `namespace`."""
    index = await watch_tables(request, request.state.intentions)
    return reply(request, visible(request), index)


async def read(request: ApiRequest) -> web.Response:
    """In the path, write the `/` of a name as `%2F`."""
    table = request.state.intentions
    return reply(request, *await watch_record(request, table, _pair(request), "intention"))


async def put(request: ApiRequest) -> web.Response:
    """The body is `{"Action": "allow"}` or `{"Action": "deny"}`."""
    (source, destination), body = _pair(request), await request.body(IntentionRequest)
    request.audit_details["action"] = body.action
    intention = Intention(source=source, destination=destination, action=body.action)
    return reply(request, *await request.transact(lambda tx: intentions.put(tx, intention)))


async def delete(request: ApiRequest) -> web.Response:
    source, destination = _pair(request)
    _, index = await request.transact(lambda tx: intentions.delete(tx, source, destination))
    return empty_reply(index)


async def check(request: ApiRequest) -> web.Response:
    """`Allowed`, and the `Intention` that decides, or null."""
    source, destination = _pair(request)
    if ANY in (source.name, destination.name):
        raise Invalid("a check is about one call: name two services, with no *")
    intentions.check_names(request.state, _masked(request, source), _masked(request, destination))
    index = await watch_tables(request, request.state.intentions)
    return reply(request, decision_for(request, source, destination), index)


def decision_for(
    request: ApiRequest, source: ServiceName, destination: ServiceName
) -> IntentionDecision:
    intention = intentions.decide(request.state, source, destination)
    action = intention.action if intention else request.server.config.mesh.default_intention
    return IntentionDecision(allowed=action == "allow", intention=intention)


def visible(request: ApiRequest) -> list[Intention]:
    """The readable intentions into the request's namespace, highest precedence first."""
    state, namespace = request.state, request.namespace
    found = state.intentions if namespace == ALL_NAMESPACES else intentions.into(state, namespace)
    seen = (each for each in found if may_read_intentions_into(request.may, each.destination))
    by_name = sorted(seen, key=lambda each: (str(each.destination), str(each.source)))
    return sorted(by_name, key=lambda each: each.precedence, reverse=True)


def _masked(request: ApiRequest, service: ServiceName) -> ServiceName:
    """Replace a namespace that the caller may not see, so that no error reveals if it exists."""
    if service.namespace == ANY or request.may.see_namespace(service.namespace):
        return service
    return ServiceName(namespace=DEFAULT_NAMESPACE, name=service.name)


def _pair(request: ApiRequest) -> tuple[ServiceName, ServiceName]:
    return (
        intentions.parse_source(request.path["source"], request.namespace),
        intentions.parse_destination(request.path["destination"], request.namespace),
    )
