"""Routes for ACL tokens: bootstrap, ordinary tokens and one-time tokens."""

from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.authentication import ResolvedCaller, identify
from steppe.api.access.guards import require
from steppe.api.check_and_set import delete_if_unchanged, transact_if_unchanged
from steppe.api.lists.paging import SortOrder
from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import ListQuery
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.acl import OneTimeToken, RoleLink, Token, TokenType
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.model.time import (
    HOUR,
    Duration,
    format_duration,
    parse_duration,
    to_datetime,
    to_instant,
)
from steppe.server.security import tokens
from steppe.server.security.tokens import IssuedToken
from steppe.state.tables import State
from steppe.state.transaction import Transaction

RESET_FILE = "server/acl-bootstrap-reset"  # in the data directory
DISABLED = "ACL support disabled"  # Nomad's clients match this exact text

_SIGN_IN_LIFE = 8 * HOUR
_BY_AGE = SortOrder("create_index", "accessor_id")


class BootstrapRequest(Record, frozen=True, kw_only=True):
    bootstrap_secret: str = ""


class TokenRequest(Record, frozen=True, kw_only=True):
    accessor_id: str = ""
    name: str = ""
    type: TokenType | None = None
    policies: tuple[str, ...] = ()
    roles: tuple[RoleLink, ...] = ()
    is_global: bool | None = msgspec.field(name="Global", default=None)
    expiration_time: datetime | None = None
    expiration_ttl: str | int = ""


class ExchangeRequest(Record, frozen=True, kw_only=True):
    one_time_secret_id: str = ""


def has_token(request: ApiRequest) -> bool:
    """Needs any token."""
    return request.caller.token is not None


def is_own(request: ApiRequest) -> bool:
    """Needs that token itself."""
    token = request.caller.token
    return bool(token and token.accessor_id == request.path["accessor"])


async def bootstrap(request: ApiRequest) -> web.Response:
    require(request.context.access == "tokens" or (await identify(request)).may.management)
    body, keyring = await request.body(BootstrapRequest, optional=True), request.server.keyring
    secret, reset = body.bootstrap_secret.strip(), _reset_index(request)
    issued, index = await request.transact(lambda tx: tokens.bootstrap(tx, keyring, secret, reset))
    return reply(request, token_with_secret(request, issued), index)


async def list_all(request: ApiRequest) -> web.Response:
    state, only_global = request.state, request.flag("global")
    listing: ListQuery[Token] = ListQuery(request, _BY_AGE, Token)
    index = await watch_tables(request, state.tokens)
    found = [each for each in state.tokens if each.is_global or not only_global]
    return await listing.reply(found, index, lambda each: _with_role_names(state, each))


async def read(request: ApiRequest) -> web.Response:
    return await _read(request, request.path["accessor"])


async def read_own(request: ApiRequest) -> web.Response:
    if not (token := request.caller.token):  # the owner
        raise Invalid(f"{DISABLED} for the machine's owner, who needs no token")
    return await _read(request, token.accessor_id)


async def permissions(request: ApiRequest) -> web.Response:
    """The caller's rules, with every capability spelt out."""
    caller = request.caller
    resolved = ResolvedCaller(
        name=caller.name,
        management=caller.may.management,
        rules=caller.may.rules,
        policies=caller.policies,
        token=caller.token,
    )
    return reply(request, resolved)


async def status(request: ApiRequest) -> web.Response:
    """Whether the caller needs a token (`Enabled`), their `Token`, and `HasRights`."""
    caller = request.caller = await identify(request)
    enabled = request.needs_token
    has_rights = caller.may.management or bool(caller.may.rules)
    return reply(request, {"Enabled": enabled, "HasRights": has_rights, "Token": caller.token})


async def put(request: ApiRequest) -> web.Response:
    body, server = await request.body(TokenRequest), request.server
    accessor_id = request.path.get("accessor", body.accessor_id)
    if body.accessor_id not in ("", accessor_id):
        raise Invalid("the body's AccessorID does not match the one in the path")
    if not (kind := body.type):
        raise Invalid('Type is missing: it must be "client" or "management"')

    def save(tx: Transaction) -> IssuedToken:
        base = _unchanged(tokens.find(tx.state, accessor_id), body) if accessor_id else new(tx)
        token = replace(base, name=body.name, type=kind, policies=body.policies, roles=body.roles)
        if accessor_id:
            return tokens.reveal(tx.state, server.keyring, tokens.save(tx, token))
        return tokens.issue(tx, server.keyring, token)

    def new(tx: Transaction) -> Token:
        token = replace(tokens.draft(tx), is_global=bool(body.is_global))
        if (ttl_ns := _ttl(body, token.create_time)) is None:
            return token
        server.access.settings.check_ttl(ttl_ns, "a token's time to live")
        return replace(token, expiration_time=to_datetime(to_instant(token.create_time) + ttl_ns))

    issued, index = await transact_if_unchanged(
        request, request.state.tokens, accessor_id, "ACL token", save
    )
    return reply(request, token_with_secret(request, issued), index)


async def delete(request: ApiRequest) -> web.Response:
    table, accessor_id = request.state.tokens, request.path["accessor"]
    index = await delete_if_unchanged(request, table, accessor_id, "ACL token", tokens.delete)
    request.audit_details["token"] = accessor_id
    return empty_reply(index)


async def make_one_time(request: ApiRequest) -> web.Response:
    """For the machine's owner, who has no token to hand on, it makes one that lasts 8 hours."""

    def make(tx: Transaction) -> tuple[OneTimeToken, str]:
        if not (token := request.caller.token):
            ends = to_datetime(tx.now + _SIGN_IN_LIFE)
            token = replace(
                tokens.draft(tx), name="Web UI", type="management", expiration_time=ends
            )
            tokens.issue(tx, request.server.keyring, token)
        return tokens.make_one_time(tx, token.accessor_id)

    (made, secret), index = await request.transact(make)
    shown = msgspec.to_builtins(made) | {"OneTimeSecretID": secret}
    del shown["Digest"]
    return reply(request, {"OneTimeToken": shown, "Index": index}, index)


async def exchange(request: ApiRequest) -> web.Response:
    body, keyring = await request.body(ExchangeRequest), request.server.keyring
    secret = body.one_time_secret_id
    issued, index = await request.transact(lambda tx: tokens.exchange(tx, keyring, secret))
    return reply(request, {"Token": token_with_secret(request, issued), "Index": index}, index)


def token_with_secret(request: ApiRequest, issued: IssuedToken) -> dict[str, Any]:
    """The token as its owner gets it. Also names it in the request's audit entry."""
    token, ttl_ns = _with_role_names(request.state, issued.token), ""
    request.audit_details |= {"token": token.accessor_id, "name": token.name}
    if token.expiration_time:
        ttl_ns = format_duration(to_instant(token.expiration_time) - to_instant(token.create_time))
    return {**msgspec.to_builtins(token), "SecretID": issued.secret, "ExpirationTTL": ttl_ns}


async def _read(request: ApiRequest, accessor_id: str) -> web.Response:
    state = request.state
    token, index = await watch_record(request, state.tokens, accessor_id, "ACL token")
    issued = tokens.reveal(state, request.server.keyring, token)
    return reply(request, token_with_secret(request, issued), index)


def _with_role_names(state: State, token: Token) -> Token:
    roles = filter(None, (state.roles.get(link.id) for link in token.roles))
    return replace(token, roles=tuple(RoleLink(id=each.id, name=each.name) for each in roles))


def _ttl(body: TokenRequest, now: datetime) -> Duration | None:
    if body.expiration_time:
        if not body.expiration_time.tzinfo:
            raise Invalid("ExpirationTime needs a time zone")
        return to_instant(body.expiration_time) - to_instant(now)
    try:
        ttl = body.expiration_ttl
        return (parse_duration(ttl or "0") if isinstance(ttl, str) else ttl) or None
    except ValueError as error:
        raise Invalid(f"ExpirationTTL: {error}") from None


def _unchanged(token: Token, body: TokenRequest) -> Token:
    """Return the token, or raise Invalid if the update changes what cannot be changed."""
    if body.is_global not in (None, token.is_global):
        raise Invalid("a token cannot change between global and local")
    ttl_ns, ends = _ttl(body, token.create_time), token.expiration_time
    if ttl_ns is not None and not (
        ends and to_instant(token.create_time) + ttl_ns == to_instant(ends)
    ):
        raise Invalid("a token's expiry cannot be changed: create another token")
    return token


def _reset_index(request: ApiRequest) -> int | None:
    """The index in the reset file, by which an operator on the server allows a new bootstrap."""
    try:
        return int(Path(request.context.agent.data_dir, RESET_FILE).read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise Invalid(f"the file {RESET_FILE} must be readable and hold the reset index") from None
