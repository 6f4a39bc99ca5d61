"""Reads, lists and writes Vault secrets, and renews their leases."""

import uuid
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace

from steppe.model.record import Record
from steppe.model.time import SECOND, Duration, Instant
from steppe.model.vault import VaultQuery
from steppe.vault import tokens
from steppe.vault.api import VaultApi, VaultApiError, VaultRequestAuth, decoded
from steppe.vault.leases import VaultLease

_KV2_BRANCHES = ("data", "metadata", "subkeys")
_COUNTDOWN = "ttl"  # of a static role, to its next rotation


class VaultSecret(Record, frozen=True, kw_only=True):
    body: bytes  # as Vault gave it
    version: str  # random; changes only when the content does
    due_at: Instant  # when to renew its lease, or else to fetch it again
    term: VaultLease | None = None  # its lease, which also ends with the token that read it

    def __repr__(self) -> str:
        return f"Secret({self.version})"


class _SecretResponse(msgspec.Struct):
    lease_id: str = ""
    lease_duration: int = 0
    renewable: bool = False
    data: dict[str, Any] | None = None
    auth: tokens.AuthBlock | None = None


async def fetch(
    api: VaultApi,
    request_auth: VaultRequestAuth,
    query: VaultQuery,
    earlier: VaultSecret | None,
    now: Instant,
) -> VaultSecret | None:
    """Run the query. None if there is no such secret."""
    if (body := await _request(api, request_auth, query)) is None:
        return None
    envelope = decoded(body, _SecretResponse)
    is_same = earlier and _content(decoded(earlier.body, _SecretResponse)) == _content(envelope)
    version = earlier.version if earlier and is_same else str(uuid.uuid4())
    lease = envelope.auth or (envelope if envelope.lease_id else None)
    term = VaultLease.granted(lease.lease_duration, lease.renewable, now) if lease else None
    pause = _refresh_after(envelope, query, api.settings.refresh_interval, now)
    return VaultSecret(
        body=body, version=version, term=term, due_at=term.due_at if term else now + pause
    )


async def renewed(
    api: VaultApi, request_auth: VaultRequestAuth, secret: VaultSecret, now: Instant
) -> VaultSecret | None:
    """The secret with its lease renewed, or None if it must be fetched again."""
    if not (secret.term and secret.term.is_renewable):
        return None
    envelope = decoded(secret.body, _SecretResponse)
    try:
        if envelope.auth:
            seconds = await tokens.extend(
                api, VaultRequestAuth(envelope.auth.client_token, request_auth.namespace)
            )
        else:
            lease = {"lease_id": envelope.lease_id}
            body = await api.request("PUT", "sys/leases/renew", request_auth, lease)
            seconds = decoded(body, _SecretResponse).lease_duration
    except VaultApiError:
        return None
    term = secret.term.renewed(seconds, now)
    return replace(secret, term=term, due_at=term.due_at)


async def _request(
    api: VaultApi, request_auth: VaultRequestAuth, query: VaultQuery
) -> bytes | None:
    mount = await _versioned_mount(api, request_auth, query.path)
    path = _within(mount, query) if mount else query.path
    if query.operation == "write":
        values = dict(query.values)
        body: dict[str, Any] = {"data": values} if path.startswith(f"{mount}/data/") else values
        return await api.request("PUT", path, request_auth, body, query.parameters) or b"{}"
    is_list = query.operation == "list"
    try:
        parameters = [("list", "true")] if is_list else query.parameters
        return await api.request("GET", path, request_auth, parameters=parameters) or None
    except VaultApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return b"{}" if is_list else None


async def _versioned_mount(api: VaultApi, request_auth: VaultRequestAuth, path: str) -> str:
    """The mount that the path lies in, if that is version 2 of the key-value engine."""
    try:
        body = await api.request("GET", f"sys/internal/ui/mounts/{path}", request_auth)
    except VaultApiError:
        return ""
    mount = decoded(body, _SecretResponse).data or {}
    is_versioned = (mount.get("options") or {}).get("version") == "2"
    return str(mount.get("path", "")).strip("/") if is_versioned else ""


def _within(mount: str, query: VaultQuery) -> str:
    """The path with `data/` or `metadata/` added, which templates may omit as `vault kv` does."""
    rest = query.path.removeprefix(mount).lstrip("/")
    if not query.path.startswith(mount) or rest.partition("/")[0] in _KV2_BRANCHES:
        return query.path
    return f"{mount}/{'metadata' if query.operation == 'list' else 'data'}/{rest}"


def _content(envelope: _SecretResponse) -> object:
    data = envelope.data or {}
    steady = data | {_COUNTDOWN: 0} if _rotates(data) else data
    return steady, envelope.lease_id, envelope.auth


def _rotates(data: dict[str, Any]) -> bool:
    return "last_vault_rotation" in data and isinstance(data.get(_COUNTDOWN), int)


def _refresh_after(
    envelope: _SecretResponse, query: VaultQuery, default: Duration, now: Instant
) -> Duration:
    """How long a secret without a lease is kept."""
    data = envelope.data or {}
    if _rotates(data):
        return min(default, (max(int(data[_COUNTDOWN]), 0) + 1) * SECOND)
    if query.operation == "write":
        if "certificate" in data and isinstance(end := data.get("expiration"), int):
            return max((end * SECOND - now) * 85 // 100, SECOND)
        if isinstance(life := data.get("secret_id_ttl"), int) and life > 0:
            return life * SECOND * 85 // 100
    hint = envelope.lease_duration * SECOND * 85 // 100
    return min(default, hint) if hint > 0 else default
