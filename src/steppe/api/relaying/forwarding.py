"""Forwarding a request: from a node to a server, and from a follower to the leader.

NotLeader is the only error that means that the request had no effect, and can be sent again.
"""

import asyncio
import random
from collections.abc import Mapping

import aiohttp
from aiohttp import web
from yarl import URL

from steppe.api.access.owners import relay_headers
from steppe.api.replies import streaming
from steppe.api.request import ApiRequest
from steppe.api.sockets import api_socket, offered_token
from steppe.model.errors import Unavailable
from steppe.protocol.headers import FROM_SERVER_HEADER, TOKEN_HEADER
from steppe.protocol.relay import splice
from steppe.server.leadership import LeaderLost, Leadership, until_leader_lost
from steppe.state.etcd.member import ServerMember
from steppe.state.journal import NotLeader

HOPS_HEADER = "X-Steppe-Hops"
NOT_LEADER_HEADER = "X-Steppe-Untouched"  # "I am not the leader, and did nothing"
MAX_HOPS = 3

_ANSWER_SECONDS = 60  # until the answer begins, beyond what a blocking query or restart may
_SNAPSHOT_SECONDS = 1800  # the largest takes minutes to upload and restore
_FORWARDED_HEADERS = (
    "allow", "authorization", "content-type", "digest", "retry-after", "x-content-type-options",
    "x-steppe-warning",
)  # fmt: skip
_SNAPSHOT = "/v1/operator/snapshot"  # too large to buffer, so it can be sent only once
_UNSENT = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError


async def to_any_server(request: ApiRequest, *, is_read: bool) -> web.StreamResponse:
    """Forward to the node's own server or, while it has no session, to a random known one."""
    client = request.context.client
    known = (client.server_address,) if client and client.server_address else ()
    if not (addresses := known or (client.peers if client else ())):
        if awaited := request.context.server_wait_reason:
            raise NotLeader(awaited)
        raise Unavailable("No cluster leader: this agent is not connected to a server")
    address = random.choice(addresses)
    try:
        return await _forward(request, address, {})
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _failure(f"the server at {address}", error, is_read) from error


async def to_leader(
    request: ApiRequest, leadership: Leadership, *, is_read: bool
) -> web.StreamResponse:
    """Forward to the leader, unless another server has already forwarded the request here."""
    leader = leadership.leader
    if (
        not leader
        or leader.name == leadership.me.name
        or FROM_SERVER_HEADER in request.http.headers
    ):
        raise NotLeader(leadership.why_not_leader())
    try:
        async with until_leader_lost(leadership, by=leader):
            return await to_server(request, leader, is_read=is_read)
    except LeaderLost as error:
        raise _failure(f"server {leader.name} at {leader.rpc_address}", error, is_read) from error


async def to_server(
    request: ApiRequest, server: ServerMember, *, is_read: bool
) -> web.StreamResponse:
    try:
        return await _forward(request, server.rpc_address, {FROM_SERVER_HEADER: "true"})
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _failure(f"server {server.name} at {server.rpc_address}", error, is_read) from error


def is_body_consumed(request: ApiRequest) -> bool:
    """Whether a streamed upload has been read, so that the request cannot be retried."""
    return _is_upload(request) and request.http.content.at_eof()


def _is_upload(request: ApiRequest) -> bool:
    return request.http.method != "GET" and request.http.path.startswith(_SNAPSHOT)


def _failure(server: str, error: Exception, is_read: bool) -> Unavailable:
    cause = str(error) or "it did not answer in time"
    if is_read or isinstance(error, _UNSENT):
        return NotLeader(f"{server} cannot be reached: {cause}")
    return Unavailable(f"the write may or may not have been made: {server} gave no answer: {cause}")


async def _forward(
    request: ApiRequest, address: str, extra_headers: dict[str, str]
) -> web.StreamResponse:
    url = URL(request.http.rel_url.raw_path_qs, encoded=True)
    headers = (
        _forwarded_headers(request.http.headers)
        | relay_headers(request.context, for_owner=request.is_from_owner)
        | extra_headers
        | {HOPS_HEADER: str(_hops(request) + 1)}
    )
    if token := offered_token(request.http):
        headers[TOKEN_HEADER] = token
    async with request.context.transport.connect(address, headers) as session:
        if api_socket().can_prepare(request.http):
            try:
                return await _relay_socket(request, session, url)
            except aiohttp.WSServerHandshakeError as error:
                if NOT_LEADER_HEADER in (error.headers or ()):
                    raise NotLeader(f"the server at {address} does not lead") from None
                # aiohttp drops a failed handshake's body, so a plain request fetches the error.
        return await _relay(request, session, url)


def _hops(request: ApiRequest) -> int:
    hops = request.http.headers.get(HOPS_HEADER, "0")
    if hops not in map(str, range(MAX_HOPS)):
        raise Unavailable(f"the request was forwarded {MAX_HOPS} times and reached no server")
    return int(hops)


def _forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if name.lower().startswith("x-nomad-") or name.lower() in _FORWARDED_HEADERS
    }


def _answer_seconds(request: ApiRequest) -> float:
    path = request.http.path
    if path.startswith(_SNAPSHOT):
        return _SNAPSHOT_SECONDS
    is_slow = "index" in request.query or path.endswith("/restart")
    return _ANSWER_SECONDS + request.wait_seconds * is_slow


async def _relay(
    request: ApiRequest, session: aiohttp.ClientSession, url: URL
) -> web.StreamResponse:
    content = request.http.content if _is_upload(request) else await request.content()
    async with asyncio.timeout(_answer_seconds(request)):
        answer = await session.request(
            request.http.method, url, data=content or None, allow_redirects=False
        )
    async with answer:
        if NOT_LEADER_HEADER in answer.headers:
            raise (Unavailable if _is_upload(request) else NotLeader)(await answer.text())
        response = web.StreamResponse(
            status=answer.status, headers=_forwarded_headers(answer.headers)
        )
        response.content_length = answer.content_length
        async with streaming(request, response):
            try:
                async for data in answer.content.iter_any():
                    await response.write(data)
            except aiohttp.ClientError as error:
                raise Unavailable(f"the server broke off: {error}") from error
    return response


async def _relay_socket(
    request: ApiRequest, session: aiohttp.ClientSession, url: URL
) -> web.StreamResponse:
    async with asyncio.timeout(_ANSWER_SECONDS):
        server = await session.ws_connect(url)
    caller = api_socket()
    await caller.prepare(request.http)
    request.started_response = caller
    await splice(caller, server)
    return caller
