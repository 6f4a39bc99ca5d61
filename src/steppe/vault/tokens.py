"""A workload's token, from its login to its revocation."""

import contextlib

import msgspec
from msgspec.structs import replace

from steppe.model.errors import Unavailable
from steppe.model.record import Record
from steppe.model.time import Instant
from steppe.vault.api import VaultApi, VaultApiError, VaultRequestAuth, decoded
from steppe.vault.leases import VaultLease


class AuthBlock(msgspec.Struct):
    client_token: str
    lease_duration: int = 0
    renewable: bool = False


class _AuthResponse(msgspec.Struct):
    auth: AuthBlock


class VaultToken(Record, frozen=True, kw_only=True):
    secret: str
    namespace: str
    term: VaultLease | None
    lapses: bool  # it is neither renewed nor replaced while its task runs

    def __repr__(self) -> str:
        return "Token()"

    @property
    def request_auth(self) -> VaultRequestAuth:
        return VaultRequestAuth(self.secret, self.namespace)

    def has_expired(self, now: Instant) -> bool:
        return self.term is not None and self.term.expires_at <= now


async def log_in(api: VaultApi, jwt: str, role: str, namespace: str, now: Instant) -> VaultToken:
    settings = api.settings
    path = f"auth/{settings.jwt_auth_backend_path.strip('/')}/login"
    namespace, role = namespace or settings.namespace, role or settings.create_from_role
    body = await api.request(
        "PUT", path, VaultRequestAuth("", namespace), {"jwt": jwt, "role": role}
    )
    auth = decoded(body, _AuthResponse).auth
    if not (auth.client_token.isascii() and auth.client_token.isprintable()):
        raise Unavailable("the token from Vault's address is not one of Vault's")
    term = VaultLease.granted(auth.lease_duration, auth.renewable, now)
    return VaultToken(
        secret=auth.client_token, namespace=namespace, term=term, lapses=not auth.renewable
    )


async def renewed(api: VaultApi, token: VaultToken, now: Instant) -> VaultToken | None:
    """The token with its lease renewed, or None if a new login is needed."""
    if not (token.term and token.term.is_renewable):
        return None
    try:
        return replace(token, term=token.term.renewed(await extend(api, token.request_auth), now))
    except VaultApiError:
        return None


async def extend(api: VaultApi, request_auth: VaultRequestAuth) -> int:
    """Renew a token, and return the seconds that it now has left."""
    body = await api.request("PUT", "auth/token/renew-self", request_auth, {})
    return decoded(body, _AuthResponse).auth.lease_duration


async def revoke(api: VaultApi, token: VaultToken) -> None:
    """Revoke the token, and with it the leases of its secrets."""
    with contextlib.suppress(
        VaultApiError
    ):  # it has expired, or is of a kind that cannot be revoked
        await api.request("PUT", "auth/token/revoke-self", token.request_auth, {})
