"""Running a handler under access control: identify the caller, check the guard, and audit.

A long-running read is checked again whenever rights change, and is cut off if it loses them.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator
from http import HTTPStatus

from aiohttp import WSCloseCode, web

from steppe.api.access.authentication import bearer_of, identify
from steppe.api.access.guards import DENIED, public, require
from steppe.api.audit import AuditAuth, AuditLog, AuditOperation
from steppe.api.errors import status_of
from steppe.api.request import ApiRequest, NeedsServer
from steppe.api.router import PREFIX, Route
from steppe.auth.caller import UNAUTHENTICATED
from steppe.auth.owner import GROUP
from steppe.base.loops import report_fault
from steppe.model.errors import Forbidden, SteppeError
from steppe.model.time import MILLISECOND, SECOND

_LONGEST_NAME = 512  # in the audit log, to which even a denied request adds an entry
_CLIENT_CLOSED = 499  # the status that proxies log when the caller disconnects
_ONLY_OWNER = (
    f"{DENIED}: without a token, this agent obeys only root, its own user and the group "
    f'"{GROUP}" on its machine. One of them can make you a token with "steppe acl token create '
    '-type=management". Put its secret in NOMAD_TOKEN'
)


async def handle_authorized(request: ApiRequest, route: Route) -> web.StreamResponse:
    """Call the handler if the guard allows it. Raises NeedsServer if only a server can tell."""
    allowed = True
    if request.needs_token and route.guard is not public:
        request.caller = await identify(request)
        allowed = not request.needs_token or route.guard(request)
    if (audit := request.context.audit) and (route.method != "GET" or route.audited):
        return await _audited(request, route, allowed, audit)
    return await _handle(request, route, allowed)


async def check_before_relaying(request: ApiRequest, route: Route) -> None:
    """A node with no `acl` block relays only for known callers, even to a server that is open."""
    is_checked = request.context.access == "owner" and route.guard is not public
    if is_checked and not request.is_from_owner and await identify(request) is UNAUTHENTICATED:
        raise _denial(request)


def _denial(request: ApiRequest) -> Forbidden:
    is_known = request.caller.token or request.caller.alloc_id
    return Forbidden(_ONLY_OWNER if request.context.access == "owner" and not is_known else DENIED)


async def _handle(request: ApiRequest, route: Route, allowed: bool) -> web.StreamResponse:
    if not allowed:
        raise _denial(request)
    is_guarded_read = request.needs_token and route.method == "GET" and route.guard is not public
    # A write is not checked again: it is brief, and may delete its own token.
    if not (is_guarded_read and request.context.server):
        return await route.handler(request)
    try:
        async with asyncio.timeout(None) as scope:
            with _rechecking(request, route, scope):
                response = await route.handler(request)
    except TimeoutError:
        if not scope.expired():
            raise
        return await _cut_off(request)
    # The right may have been lost just as the handler returned.
    require(scope.when() is None or request.started_response is not None)
    return response


@contextlib.contextmanager
def _rechecking(request: ApiRequest, route: Route, scope: asyncio.Timeout) -> Iterator[None]:
    """Keep `request.caller` up to date, and expire `scope` once the guard no longer allows it."""
    server, bearer = request.server, bearer_of(request)
    timer: asyncio.TimerHandle | None = None

    def check() -> None:
        try:
            request.caller = server.access.identify(bearer)
            allowed = route.guard(request)
        except Exception as error:  # this runs in the store's writer, which must go on
            report_fault("authorization of open requests", error, route.pattern)
            allowed = False
        if not (allowed or scope.expired()):
            scope.reschedule(0)

    def check_at_expiry() -> None:
        nonlocal timer
        if expires := request.caller.expires:
            seconds = (expires - server.store.clock() + MILLISECOND) / SECOND
            timer = asyncio.get_running_loop().call_later(seconds, expire)

    def expire() -> None:
        check()
        check_at_expiry()  # the wall clock may have been set back

    check_at_expiry()
    try:
        with server.access.listening(check, request.caller):
            yield
    finally:
        if timer:
            timer.cancel()


async def _cut_off(request: ApiRequest) -> web.StreamResponse:
    """End a request whose caller has lost the right to it."""
    if (response := request.started_response) is None:
        raise Forbidden(DENIED)
    if isinstance(response, web.WebSocketResponse):
        await response.close(code=WSCloseCode.POLICY_VIOLATION, message=DENIED.encode())
    elif transport := request.http.transport:
        transport.close()  # abruptly, so that a partial stream does not look complete
    return response


async def _audited(
    request: ApiRequest, route: Route, allowed: bool, audit: AuditLog
) -> web.StreamResponse:
    caller, entry_id = request.caller, str(uuid.uuid4())
    accessor_id = caller.token.accessor_id if caller.token else ""
    auth = AuditAuth(accessor_id=accessor_id, name=caller.name, policies=sorted(caller.policies))
    await audit.record("OperationReceived", auth, _operation(request, route, entry_id))
    status = _CLIENT_CLOSED
    try:
        response = await _handle(request, route, allowed)
        status = response.status
        return response
    except SteppeError as error:
        status = status_of(error)
        raise
    except NeedsServer:
        status = HTTPStatus.TEMPORARY_REDIRECT  # the server's own log has the outcome
        raise
    except Exception:
        status = HTTPStatus.INTERNAL_SERVER_ERROR
        raise
    finally:
        await audit.record("OperationComplete", auth, _operation(request, route, entry_id), status)


def _operation(request: ApiRequest, route: Route, entry_id: str) -> AuditOperation:
    http = request.http
    # Users put a token's secret in the path by mistake, so log the pattern in its place.
    # The handler adds the accessor to `audit_details` once it has proved to be one.
    endpoint = PREFIX + route.pattern if "accessor" in request.path else http.rel_url.raw_path
    return AuditOperation(
        id=entry_id,
        operation=http.method,
        endpoint=endpoint[:_LONGEST_NAME],
        namespace=request.audit_details.get("namespace", request.namespace)[:_LONGEST_NAME],
        subject={
            k: v[:_LONGEST_NAME] for k, v in request.audit_details.items() if k != "namespace"
        },
        remote_address=http.remote or "",
        agent=request.context.agent.name,
    )
