"""Routes for workload identity: signing JWTs for nodes, and publishing the public keys."""

from aiohttp import web

from steppe.api.access.authentication import bearer_of
from steppe.api.access.guards import any_node, public, require
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.router import Route
from steppe.auth.caller import Caller
from steppe.model.errors import NotFound
from steppe.server.security.signing_keys import ALGORITHM

KEYS_PATH = "/.well-known/jwks.json"
AUTHENTICATED_PATTERN = "acl/authenticated"


def is_authenticated(caller: Caller) -> bool:
    return bool(caller.token or caller.alloc_id)


async def sign(request: ApiRequest) -> web.Response:
    """Sign an identity for a task. The node must present its secret, even while ACLs are off."""
    server, query = request.server, request.query
    server.losses.require_none()
    signed = await server.identities.sign(
        server.access.identify(bearer_of(request)).node_id,
        request.path["id"],
        task=query.get("task", ""),
        name=query.get("name", ""),
        service=query.get("service", ""),
    )
    return reply(request, signed)


async def confirm(request: ApiRequest) -> web.Response:
    """Tell a node whether a token is valid. Its Task API asks this even while ACLs are off."""
    caller = request.server.access.identify(bearer_of(request))
    require(is_authenticated(caller))
    return reply(request, {"Name": caller.name})


async def list_keys(request: ApiRequest) -> web.Response:
    keys = request.server.identities.keys
    if not request.flag("stale"):  # a stale read must work without a leader
        await keys.active()  # creates the first key, so that the next identity can be verified
    return reply(request, {"keys": keys.published()})


async def describe_issuer(request: ApiRequest) -> web.Response:
    if not (issuer := request.server.config.identities.issuer):
        raise NotFound("OIDC discovery is off: set server.oidc_issuer")
    description = {
        "issuer": issuer,
        "jwks_uri": issuer.removesuffix("/") + KEYS_PATH,
        "id_token_signing_alg_values_supported": [ALGORITHM],
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
    }
    return reply(request, description)


def _has_credentials(request: ApiRequest) -> bool:
    """Needs a valid token or workload identity."""
    return is_authenticated(request.caller)


IDENTITY_ROUTES = (
    Route("GET", "allocation/{id}/identity", sign, any_node),
    Route("GET", AUTHENTICATED_PATTERN, confirm, _has_credentials),
    Route("GET", KEYS_PATH, list_keys, public),
    Route("GET", "/.well-known/openid-configuration", describe_issuer, public),
)
