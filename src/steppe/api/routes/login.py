"""Routes for auth methods, binding rules and logging in.

The JWT libraries are slow to import, so each handler imports them only when it runs.
"""

import base64
import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import replace

from steppe.api.lists.paging import BY_ID, BY_NAME
from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import ListQuery
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes.tokens import token_with_secret
from steppe.api.write_replies import empty_reply
from steppe.model.errors import Conflict, Forbidden, Invalid
from steppe.model.login import AuthConfig, AuthMethod, BindingRule
from steppe.model.record import Record
from steppe.model.time import MINUTE
from steppe.server.security import auth_methods, tokens
from steppe.server.security.keyring import UnreadableSecret
from steppe.state.transaction import Transaction

_TIME_TO_LOG_IN = 10 * MINUTE
_LONGEST_NONCE = 256


class MethodStub(Record, frozen=True, kw_only=True):
    """The public part of an auth method. A list's filter sees no more than this either."""

    name: str
    type: str
    default: bool
    create_index: int
    modify_index: int


class LoginRequest(Record, frozen=True, kw_only=True):
    auth_method_name: str = ""  # empty for the default method
    login_token: str = ""


class OidcRequest(Record, frozen=True, kw_only=True):
    auth_method_name: str = ""
    redirect_uri: str = msgspec.field(name="RedirectURI", default="")
    client_nonce: str = ""
    state: str = ""
    code: str = ""


async def list_methods(request: ApiRequest) -> web.Response:
    table = request.state.auth_methods
    listing: ListQuery[MethodStub] = ListQuery(request, BY_NAME, MethodStub)
    index = await watch_tables(request, table)
    fields = MethodStub.__struct_fields__
    return await listing.reply(
        [MethodStub(**{f: getattr(m, f) for f in fields}) for m in table], index
    )


async def read_method(request: ApiRequest) -> web.Response:
    table = request.state.auth_methods
    return reply(request, *await watch_record(request, table, request.path["name"], "auth-method"))


async def put_method(request: ApiRequest) -> web.Response:
    """Create or update an auth method. An update keeps the fields that it leaves out."""
    from steppe.auth import methods

    body, server = await request.body(AuthMethod), request.server
    request.check_names("name", Name=body.name)
    name = request.audit_details["name"] = request.path.get("name", body.name)

    def save(tx: Transaction) -> AuthMethod:
        method = replace(body, name=name)
        if "name" in request.path or name in tx.state.auth_methods:
            earlier = auth_methods.find(tx.state, name)
            kept = ("type", "token_locality", "token_name_format", "max_token_ttl")
            config = earlier.config if body.config == AuthConfig() else body.config
            method = replace(method, config=config, **_left_out(body, earlier, kept))
        return auth_methods.put(
            tx, server.keyring, methods.validated(method, server.access.settings)
        )

    return reply(request, *await request.transact(save))


async def delete_method(request: ApiRequest) -> web.Response:
    _, index = await request.transact(lambda tx: auth_methods.delete(tx, request.path["name"]))
    return empty_reply(index)


async def list_rules(request: ApiRequest) -> web.Response:
    listing: ListQuery[BindingRule] = ListQuery(request, BY_ID, BindingRule)
    index = await watch_tables(request, request.state.binding_rules)
    return await listing.reply(request.state.binding_rules, index)


async def read_rule(request: ApiRequest) -> web.Response:
    table, noun = request.state.binding_rules, "ACL binding rule"
    return reply(request, *await watch_record(request, table, request.path["id"], noun))


async def put_rule(request: ApiRequest) -> web.Response:
    from steppe.api.access import binding_rules

    body = await request.body(BindingRule)
    request.check_names("id", ID=body.id)

    def save(tx: Transaction) -> BindingRule:
        rule = replace(body, id=request.path.get("id", body.id))
        if rule.id:
            kept = ["auth_method", "bind_type", *["bind_name"] * (body.bind_type != "management")]
            rule = replace(rule, **_left_out(body, auth_methods.find_rule(tx.state, rule.id), kept))
        if not (method := tx.state.auth_methods.get(rule.auth_method)):
            raise Invalid(f'cannot find auth method "{rule.auth_method}"')
        binding_rules.check(rule, method)
        return auth_methods.put_rule(tx, rule)

    stored, index = await request.transact(save)
    request.audit_details["rule"] = stored.id
    return reply(request, stored, index)


async def delete_rule(request: ApiRequest) -> web.Response:
    _, index = await request.transact(lambda tx: auth_methods.delete_rule(tx, request.path["id"]))
    return empty_reply(index)


async def with_jwt(request: ApiRequest) -> web.Response:
    from steppe.auth import providers

    body, clock = await request.body(LoginRequest), request.server.store.clock
    method = _method(request, body.auth_method_name, "JWT")
    if not body.login_token:
        raise Invalid("LoginToken is missing: give the JWT to log in with")
    claims = await providers.claims_of_jwt(method.config, body.login_token, clock)
    return await _issue_token(request, method, claims)


async def begin_oidc(request: ApiRequest) -> web.Response:
    """Start an OIDC login. The server stores nothing: it encrypts what it needs into `state`."""
    from steppe.auth import providers

    body, server = await request.body(OidcRequest), request.server
    method = _method(request, body.auth_method_name, "OIDC")
    if body.redirect_uri not in method.config.redirect_uris:
        raise Invalid("the RedirectURI is not among the auth method's AllowedRedirectURIs")
    if not 0 < len(body.client_nonce) <= _LONGEST_NONCE:
        raise Invalid(f"ClientNonce must be a random text of up to {_LONGEST_NONCE} characters")
    verifier = secrets.token_urlsafe() if method.config.enable_pkce else ""
    kept = f"{server.store.clock() + _TIME_TO_LOG_IN} {verifier}"
    key_id, sealed = server.keyring.seal(kept.encode(), _subject(method, body))
    state = f"{key_id}.{base64.b16encode(sealed).decode()}"
    attempt = providers.OidcAttempt(body.redirect_uri, body.client_nonce, verifier)
    url = await providers.authorization_url(method.config, attempt, state)
    return reply(request, {"AuthURL": url})


async def complete_oidc(request: ApiRequest) -> web.Response:
    from steppe.auth import providers

    body, server = await request.body(OidcRequest), request.server
    method, clock = _method(request, body.auth_method_name, "OIDC"), server.store.clock
    key_id, _, sealed = body.state.partition(".")
    try:
        kept = server.keyring.open(key_id, base64.b16decode(sealed), _subject(method, body))
    except (UnreadableSecret, ValueError):
        raise Forbidden("the login is refused: it was not begun here, by this caller") from None
    deadline, _, verifier = kept.decode().partition(" ")
    if int(deadline) <= clock():
        raise Forbidden("the login is refused: it took too long")
    attempt = providers.OidcAttempt(body.redirect_uri, body.client_nonce, verifier)
    secret = auth_methods.client_secret(server.state, server.keyring, method.name)
    claims = await providers.claims_of_code(method.config, secret, attempt, body.code, clock)
    return await _issue_token(request, method, claims)


def _method(request: ApiRequest, name: str, kind: str) -> AuthMethod:
    chosen = (m for m in request.state.auth_methods if (m.name == name if name else m.default))
    if not (method := next(chosen, None)):
        raise Invalid("there is no such auth method" if name else "there is no default auth method")
    if method.type != kind:
        raise Invalid(f'auth method "{method.name}" is of type {method.type}, not {kind}')
    request.audit_details["method"] = method.name
    return method


async def _issue_token(
    request: ApiRequest, method: AuthMethod, claims: dict[str, Any]
) -> web.Response:
    from steppe.api.access import binding_rules

    def issue(tx: Transaction) -> tokens.IssuedToken:
        if tx.state.auth_methods.get(method.name) != method:
            raise Conflict("the auth method changed during the login: try again")
        return tokens.issue(tx, request.server.keyring, binding_rules.token_for(tx, method, claims))

    issued, index = await request.transact(issue)
    return reply(request, token_with_secret(request, issued), index)


def _subject(method: AuthMethod, body: OidcRequest) -> str:
    """The associated data that ties an encrypted `state` to one login attempt."""
    return repr(("login", method.name, body.redirect_uri, body.client_nonce))


def _left_out(body: Record, earlier: Record, fields: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(earlier, name) for name in fields if not getattr(body, name)}
