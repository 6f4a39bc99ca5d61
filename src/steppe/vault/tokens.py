"""A workload's token, from its login to its revocation."""

import contextlib

import msgspec
from msgspec.structs import replace

from steppe.model.errors import Unavailable
from steppe.model.record import Record
from steppe.model.time import Instant
from steppe.vault.api import Refused, VaultApi, VaultRequestAuth, decoded
from steppe.vault.terms import Term


class AuthBlock(msgspec.Struct):
    client_token: str
    lease_duration: int = 0
    renewable: bool = False


class _AuthResponse(msgspec.Struct):
    auth: AuthBlock


class Token(Record, frozen=True, kw_only=True):
    secret: str
    namespace: str
    term: Term | None
    lapses: bool  # it is neither renewed nor replaced while its task runs

    def __repr__(self) -> str:
        return "Token()"

    @property
    def visitor(self) -> VaultRequestAuth:
        return VaultRequestAuth(self.secret, self.namespace)

    def has_expired(self, now: Instant) -> bool:
        return self.term is not None and self.term.expires_at <= now


async def log_in(api: VaultApi, jwt: str, role: str, namespace: str, now: Instant) -> Token:
    settings = api.settings
    path = f"auth/{settings.jwt_auth_backend_path.strip('/')}/login"
    namespace, role = namespace or settings.namespace, role or settings.create_from_role
    body = await api.request(
        "PUT", path, VaultRequestAuth("", namespace), {"jwt": jwt, "role": role}
    )
    auth = decoded(body, _AuthResponse).auth
    if not (auth.client_token.isascii() and auth.client_token.isprintable()):
        raise Unavailable("the token from Vault's address is not one of Vault's")
    term = Term.granted(auth.lease_duration, auth.renewable, now)
    return Token(
        secret=auth.client_token, namespace=namespace, term=term, lapses=not auth.renewable
    )


async def renewed(api: VaultApi, token: Token, now: Instant) -> Token | None:
    """The token with its lease renewed, or None if a new login is needed."""
    if not (token.term and token.term.is_renewable):
        return None
    try:
        return replace(token, term=token.term.renewed(await extend(api, token.visitor), now))
    except Refused:
        return None


async def extend(api: VaultApi, visitor: VaultRequestAuth) -> int:
    """Renew a token, and return the seconds that it now has left."""
    body = await api.request("PUT", "auth/token/renew-self", visitor, {})
    return decoded(body, _AuthResponse).auth.lease_duration


async def revoke(api: VaultApi, token: Token) -> None:
    """Revoke the token, and with it the leases of its secrets."""
    with contextlib.suppress(Refused):  # it has expired, or is of a kind that cannot be revoked
        await api.request("PUT", "auth/token/revoke-self", token.visitor, {})
