"""Verifies a JWT that an external issuer has signed."""

import contextlib
import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from joserfc.errors import JoseError

from steppe.model.errors import Forbidden, Invalid
from steppe.model.login import AuthConfig
from steppe.model.time import MINUTE, SECOND, Instant, parse_duration

if TYPE_CHECKING:  # slow to import, so it waits until a key is needed
    from joserfc.jwk import Key

Claims: TypeAlias = dict[str, Any]

# No HMAC algorithms: a forger could use the public key as their shared secret.
ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
DEFAULT_SKEW = MINUTE

_KEY_TYPES = ("RSA", "EC", "OKP")
_UNUSABLE = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
_LONGEST_HEADER = 16 * 2**10  # some issuers put their chain of certificates there


class LoginRejected(Forbidden):
    """A login failed. The message gives the cause."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the login is refused: {cause}")


def key_from_pem(text: str) -> "Key":
    from joserfc import jwk

    for kind in (jwk.RSAKey, jwk.ECKey, jwk.OKPKey):
        with contextlib.suppress(*_UNUSABLE):
            if not (key := kind.import_key(text.strip())).is_private:
                return key
    raise Invalid("JWTValidationPubKeys must hold RSA, ECDSA or Ed25519 public keys, in PEM")


def keys_from_set(members: Iterable[dict[str, Any]]) -> list["Key"]:
    """Import the keys of a JWKS, skipping any that Steppe cannot use."""
    from joserfc import jwk

    keys = []
    for member in members:
        with contextlib.suppress(*_UNUSABLE):
            if member["kty"] in _KEY_TYPES:
                keys.append(jwk.import_key(member))
    return keys


def verify(token: str, keys: Iterable["Key"], config: AuthConfig, now: Instant) -> Claims:
    """Check a JWT and return its claims. Errors quote neither it nor the expected values."""
    claims = _signed_claims(token, keys, config.signing_algs or ("RS256",))
    if config.bound_issuer and claims.get("iss") not in config.bound_issuer:
        raise LoginRejected("the JWT is from another issuer")
    if config.bound_audiences and not has_audience(claims, config.bound_audiences):
        raise LoginRejected("the JWT is for another audience")
    if not config.bound_audiences and claims.get("aud"):  # RFC 7519, section 4.1.3
        raise LoginRejected("the JWT names an audience, and the auth method has no BoundAudiences")
    _check_times(claims, config, now)
    return claims


def has_audience(claims: Claims, audiences: Collection[str]) -> bool:
    named = claims.get("aud")
    return any(each in (named if isinstance(named, list) else [named]) for each in audiences)


def _signed_claims(token: str, keys: Iterable["Key"], algorithms: Collection[str]) -> Claims:
    from joserfc import jws, jwt

    registry = jws.JWSRegistry(algorithms=algorithms, strict_check_header=False)
    registry.max_header_length = _LONGEST_HEADER
    for key in keys:
        with contextlib.suppress(*_UNUSABLE):
            return jwt.decode(token.strip(), key, registry=registry).claims
    raise LoginRejected(
        "the JWT is not signed with a key and an algorithm that the auth method trusts"
    )


def _check_times(claims: Claims, config: AuthConfig, now: Instant) -> None:
    skew = _leeway(config.clock_skew_leeway, DEFAULT_SKEW)
    if "exp" not in claims:
        raise LoginRejected("the JWT has no time of expiry")
    if _time(claims, "exp") <= (now - skew - _leeway(config.expiration_leeway)) / SECOND:
        raise LoginRejected("the JWT has expired")
    latest = (now + skew + _leeway(config.not_before_leeway)) / SECOND
    if any(_time(claims, name) > latest for name in ("nbf", "iat") if name in claims):
        raise LoginRejected("the JWT is not valid yet")


def _time(claims: Claims, name: str) -> float:
    value = claims[name]
    if type(value) not in (int, float) or not -math.inf < value < math.inf:
        raise LoginRejected(f"the JWT's {name} is not a time")
    seconds: float = value
    return seconds


def _leeway(setting: str | int, default: int = 0) -> int:
    """A leeway in nanoseconds. Zero means the default, and a negative setting means none."""
    return max(parse_duration(str(setting or 0)) or default, 0)
