import hmac
import json

import pytest
from joserfc import jwk
from msgspec.structs import replace

from steppe.auth import jwts, methods
from steppe.model.errors import Invalid
from steppe.model.login import AuthConfig
from steppe.model.time import SECOND
from tests.auth.issuer import KEY, OTHER_KEY, PUBLIC_PEM, signed, unpadded

NOW = 1_800_000_000
CONFIG = AuthConfig(bound_issuer=("ci",), bound_audiences=("cluster",))


def verify(token, pem=PUBLIC_PEM, **settings):
    return jwts.verify(token, [jwts.key_from_pem(pem)], replace(CONFIG, **settings), NOW * SECOND)


def token(**claims):
    return signed(**{"exp": NOW + 10} | claims)


def without_a_private_key(alg):
    parts = {"alg": alg}, {"iss": "ci", "aud": "cluster", "exp": NOW + 10}
    text = ".".join(unpadded(json.dumps(each).encode()) for each in parts)
    mac = hmac.digest(PUBLIC_PEM.encode(), text.encode(), "sha256")
    return f"{text}.{'' if alg == 'none' else unpadded(mac)}"


REFUSED = {
    "another key": (token(key=OTHER_KEY), "not signed"),
    "an algorithm that is not listed": (token(alg="RS512"), "not signed"),
    "no algorithm": (without_a_private_key("none"), "not signed"),
    "the public key as a shared secret": (without_a_private_key("HS256"), "not signed"),
    "not a JWT": ("é.b.c", "not signed"),
    "a header that is no object": (f"{unpadded(b'[1]')}.e30.AA", "not signed"),
    "another issuer": (token(iss="other"), "issuer"),
    "no issuer": (token(iss=None), "issuer"),
    "another audience": (token(aud="cluster2"), "audience"),
    "no audience": (token(aud=None), "audience"),
    "expired": (token(exp=NOW - 60), "expired"),
    "no expiry": (token(exp=None), "expiry"),
    "an expiry that is text": (token(exp="never"), "not a time"),
    "an endless expiry": (token(exp=float("inf")), "not a time"),
    "not valid yet": (token(nbf=NOW + 61), "not valid yet"),
    "issued in the future": (token(iat=NOW + 61), "not valid yet"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_wrong_jwt_is_refused_without_being_quoted(case):
    text, cause = REFUSED[case]
    with pytest.raises(jwts.LoginRejected, match=cause) as error:
        verify(text)
    assert text not in str(error.value)


@pytest.mark.parametrize("audience", ["gallery", ["gallery", "cluster"]])
def test_a_method_that_names_no_audience_takes_only_a_jwt_that_names_none(audience):
    with pytest.raises(jwts.LoginRejected, match="BoundAudiences"):
        verify(token(aud=audience), bound_audiences=())
    assert verify(token(aud=None), bound_audiences=())["iss"] == "ci"


def test_leeway_can_be_widened_or_turned_off():
    assert verify(token(exp=NOW - 59, aud=["other", "cluster"]))["iss"] == "ci"
    assert verify(token(exp=NOW - 100), expiration_leeway="1m")["iss"] == "ci"
    with pytest.raises(jwts.LoginRejected, match="expired"):
        verify(token(exp=NOW), clock_skew_leeway="-1s")


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize(
    ("key", "alg"),
    [(jwk.ECKey.generate_key(), "ES256"), (jwk.OKPKey.generate_key(), "EdDSA"), (KEY, "PS384")],
)
def test_other_algorithms_work_when_listed(key, alg):
    pem = key.as_pem(private=False).decode().replace("\n", "\r\n")
    assert verify(token(key=key, alg=alg), pem, signing_algs=(alg,))["iss"] == "ci"


@pytest.mark.parametrize(
    "pem", ["", "secret", KEY.as_pem(private=True).decode()], ids=["empty", "text", "private"]
)
def test_only_a_public_key_is_taken(pem):
    with pytest.raises(Invalid, match="public keys"):
        jwts.key_from_pem(pem)


def test_claims_are_mapped_by_name_or_pointer():
    config = AuthConfig(
        claim_mappings={"a/b": "name", "/org/ids/1": "id", "admin": "admin", "absent": "none"},
        list_claim_mappings={"/org/ids": "ids", "a/b": "one"},
    )
    who = methods.map_claims(config, {"a/b": "x", "org": {"ids": [7, 8]}, "admin": True})
    assert who.values == {"name": "x", "id": "8", "admin": "true", "none": ""}
    assert who.lists == {"ids": ("7", "8"), "one": ("x",)}
