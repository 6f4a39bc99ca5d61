"""Authentication: from a request to its caller. An agent without a server asks one."""

import asyncio
import contextlib

import aiohttp
import msgspec
from aiohttp import hdrs
from multidict import istr

from steppe.api.access.owners import is_from_owner
from steppe.api.context import ApiContext
from steppe.api.request import ApiRequest
from steppe.api.sockets import offered_token
from steppe.auth.caller import OWNER, UNAUTHENTICATED, UNRESTRICTED, Caller
from steppe.auth.permissions import AclRule, Permissions
from steppe.model.acl import Token
from steppe.model.errors import Unavailable
from steppe.model.record import Record
from steppe.protocol.headers import FOR_OTHERS, TOKEN_HEADER

_ANSWER_SECONDS = 10
_TOKEN = istr(TOKEN_HEADER)  # quicker to look up


class ResolvedCaller(Record, frozen=True, kw_only=True):
    """A caller's identity and rights, as a server reports them at `/v1/acl/permissions`."""

    name: str
    management: bool
    rules: tuple[AclRule, ...]
    policies: frozenset[str]
    token: Token | None


def bearer_of(request: ApiRequest) -> str:
    """The request's token or JWT, from `X-Nomad-Token`, `Authorization` or a subprotocol."""
    headers = request.http.headers
    if not (token := headers.get(_TOKEN, "")) and (given := headers.get(hdrs.AUTHORIZATION)):
        scheme, _, credentials = given.partition(" ")
        token = credentials if scheme.lower() == "bearer" else ""
    return token.strip() or offered_token(request.http)


def recognize(request: ApiRequest) -> None:
    """Note who the caller is, as far as that takes no token."""
    context = request.context
    if (access := context.access) == "tokens":
        return
    request.is_from_owner = is_from_owner(request.http, context)
    if access == "open":
        request.caller = UNRESTRICTED
    elif request.is_from_owner and not bearer_of(request):
        request.caller = OWNER


async def identify(request: ApiRequest) -> Caller:
    """An owner who presents a valid token acts as that token. Any other token is ignored."""
    if not request.needs_token:
        return request.caller
    try:
        caller = await _bearer(request)
    except Unavailable:
        if not request.is_from_owner:
            raise
        return OWNER
    return OWNER if caller is UNAUTHENTICATED and request.is_from_owner else caller


async def _bearer(request: ApiRequest) -> Caller:
    bearer = bearer_of(request)
    if server := request.context.server:
        return server.access.identify(bearer)
    if not (bearer.isascii() and bearer.isprintable()):
        return UNAUTHENTICATED
    if not (resolved := await _resolve(request.context, bearer)):
        return UNAUTHENTICATED
    may = Permissions(resolved.rules, management=resolved.management)
    return Caller(resolved.name, may, resolved.policies, token=resolved.token)


async def _resolve(context: ApiContext, bearer: str) -> ResolvedCaller | None:
    """Have a server resolve the token. Never cached, as the answer could outlive the token."""
    status, body = await ask_about_token(context, "/v1/acl/permissions", bearer)
    if status == 400 and context.access == "tokens":
        raise Unavailable("ACLs are on here, but not on the server")
    if status in (400, 403):  # an open server knows no token
        return None
    try:
        return msgspec.json.decode(body, type=ResolvedCaller)
    except msgspec.DecodeError:
        raise Unavailable("the server could not check the token") from None


async def ask_about_token(context: ApiContext, path: str, bearer: str) -> tuple[int, bytes]:
    """The status and body from the node's own server, or else from the first other that answers.

    A node has no session between two leaders, but every follower can check a token meanwhile.
    """
    known = (context.client.server_address, *context.client.peers) if context.client else ()
    if not (addresses := list(dict.fromkeys(filter(None, known)))):
        raise Unavailable("No cluster leader: this agent has no server to check the token with")
    for address in addresses:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(_ANSWER_SECONDS / len(addresses)),
                context.transport.connect(address, FOR_OTHERS | {TOKEN_HEADER: bearer}) as http,
                http.get(path) as answer,
            ):
                if answer.status in (200, 400, 403):
                    return answer.status, await answer.read()
    raise Unavailable(f"no server could check the token: tried {', '.join(addresses)}")
