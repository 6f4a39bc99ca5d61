"""Recognising a request of the machine's owner, made here or relayed by another agent."""

import asyncio
import logging
from weakref import WeakKeyDictionary

from aiohttp import web
from multidict import istr

from steppe.api.context import ApiContext
from steppe.auth import owner
from steppe.auth.local_sockets import find_peer
from steppe.model.features import OWNER_ACCESS
from steppe.protocol.headers import FOR_OTHERS, FROM_SERVER_HEADER, OWNER_HEADER

log = logging.getLogger(__name__)

# A proxy that root runs calls on behalf of anyone, and says so with one of these.
_PROXY_HEADERS = [*map(istr, (*FOR_OTHERS, "Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"))]

# By the task that serves the connection, so that the kernel is asked once for each.
_owns_connection: WeakKeyDictionary[asyncio.Task[None], bool] = WeakKeyDictionary()


def is_from_owner(http: web.BaseRequest, context: ApiContext) -> bool:
    if is_for_others(http):
        return False
    if (owns := _owns_connection.get(http.task)) is None:
        owns = _owns_connection[http.task] = _ask_kernel(http)
    return owns or _is_vouched_for(http, context)


def is_for_others(http: web.BaseRequest) -> bool:
    """Whether the sender acts for someone else, who does not share its rights."""
    return any(map(http.headers.__contains__, _PROXY_HEADERS))


def relay_headers(context: ApiContext, *, for_owner: bool) -> dict[str, str]:
    """What tells a server whether a relayed request is the owner's."""
    if not for_owner:
        return FOR_OTHERS
    if context.server:
        return {OWNER_HEADER: context.server.access.server_secret}
    return {OWNER_HEADER: context.client.node.secret} if context.client else {}


def _ask_kernel(http: web.BaseRequest) -> bool:
    own, peer = http.get_extra_info("sockname"), http.get_extra_info("peername")
    if not (isinstance(own, tuple) and isinstance(peer, tuple)):  # a task's Unix socket
        return False
    try:
        caller = find_peer(own[:2], peer[:2])
        return caller is not None and owner.is_owner(caller)
    except OSError as error:
        log.warning("cannot tell who calls from %s, so it needs a token: %s", peer[0], error)
        return False


def _is_vouched_for(http: web.BaseRequest, context: ApiContext) -> bool:
    if not (server := context.server):
        return False
    if secret := http.headers.get(OWNER_HEADER):
        return server.access.is_agent_secret(secret)
    # A server of 0.1.0 cannot vouch. While one runs, anyone can get in through it anyway.
    return FROM_SERVER_HEADER in http.headers and any(
        each.is_alive and OWNER_ACCESS in each.release.missing for each in server.leadership.members
    )
