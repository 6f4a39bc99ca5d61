"""Routes by which machines join a locked cluster, renew their certificates and leave."""

import ipaddress
from datetime import timedelta

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import any_node, public
from steppe.api.reading.views import split_address
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.router import Route
from steppe.model.enrolment import (
    CertificateRequest,
    ClusterFacts,
    JoinAnswer,
    JoinRequest,
    KeyPair,
)
from steppe.model.errors import Invalid, Unavailable
from steppe.model.time import SECOND
from steppe.protocol.certificates import LOCAL_HOSTS
from steppe.server.fleet import enrolment
from steppe.server.security import lock
from steppe.state.transaction import Transaction

_LONGEST_NAME = 128


async def read_authority(request: ApiRequest) -> web.Response:
    certificate = _authority(request).certificate
    return reply(request, {"Certificate": certificate, "Region": request.context.agent.region})


async def check(request: ApiRequest) -> web.Response:
    """Check a join token without using it."""
    await _checked(request)
    is_managed = request.context.etcd is not None
    region = request.context.agent.region
    return reply(
        request, ClusterFacts(region=region, store="managed" if is_managed else "external")
    )


async def join(request: ApiRequest) -> web.Response:
    server, body = request.server, await _checked(request)
    authority, certificate = _authority(request), _node_certificate(request, body)
    secrets = etcd = None
    if body.as_server:
        body = replace(body, name=_unique_server_name(request, body))
        if not (secrets := lock.server_secrets(request.state, server.keyring)):
            raise Unavailable("the operator's token is being replaced")
        etcd = request.context.etcd.access() if request.context.etcd else None
    request.audit_details |= {"name": body.name, "role": "server" if body.as_server else "node"}

    def admit(tx: Transaction) -> None:
        enrolment.admit(tx, authority, body)
        if body.as_server:
            lock.set_leaving(tx, body.name, is_leaving=False)

    await request.transact(admit)
    servers = tuple(each.rpc_address for each in server.leadership.members)
    answer = JoinAnswer(
        name=body.name, certificate=certificate, servers=servers, secrets=secrets, etcd=etcd
    )
    return reply(request, answer)


async def renew(request: ApiRequest) -> web.Response:
    """The node proves itself by its secret, which outlasts any certificate."""
    return reply(request, _node_certificate(request, await request.body(CertificateRequest)))


def _authority(request: ApiRequest) -> KeyPair:
    authority = lock.authority(request.state, request.server.keyring)
    if not (authority and request.context.transport.certificates.settings.managed):
        raise Invalid('this cluster issues no certificates: see "steppe cluster lock"')
    return authority


async def _checked(request: ApiRequest) -> JoinRequest:
    body, now = await request.body(JoinRequest), request.server.store.clock()
    enrolment.check_token(request.state, _authority(request), body, now)
    for text in body.name, body.node_id, body.node_secret:
        if not (0 < len(text) <= _LONGEST_NAME and text.isprintable()):
            raise Invalid(f"a name or ID must be 1 to {_LONGEST_NAME} printable characters")
    return body


def _node_certificate(request: ApiRequest, body: CertificateRequest) -> str:
    """It never names a server's address, at which the node could pose as one."""
    from steppe.base import pki  # slow to import

    server, certificates = request.server, request.context.transport.certificates
    hosts = [certificates.name_of("client"), *LOCAL_HOSTS]
    taken = {split_address(each.http_address)[0] for each in server.leadership.members}
    try:
        if body.address and (address := str(ipaddress.ip_address(body.address))) not in taken:
            hosts.append(address)
    except ValueError as error:
        raise Invalid(f"Address: {error}") from None
    life = timedelta(seconds=certificates.settings.certificate_life / SECOND)
    return pki.issue(_authority(request), body.public_key, hosts, life)


def _unique_server_name(request: ApiRequest, body: JoinRequest) -> str:
    """Machines made from one image share a host name, but servers go by theirs."""
    members = request.server.leadership.members
    others = [each for each in members if split_address(each.rpc_address)[0] != body.address]
    if any(each.name == body.name for each in others):
        return f"{body.name}-{body.address.replace('.', '-').replace(':', '-')}"
    return body.name


ENROLMENT_ROUTES = (
    Route("GET", "enrolment/authority", read_authority, public),
    Route("PUT", "enrolment/check", check, public),
    Route("PUT", "enrolment/join", join, public),
    Route("PUT", "enrolment/certificate", renew, any_node),
)
