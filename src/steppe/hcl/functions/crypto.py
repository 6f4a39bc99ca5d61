"""Hashes, UUIDs and decryption."""

import hashlib
import uuid

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.encoding import from_base64, from_utf8
from steppe.hcl.functions.function import Function
from steppe.hcl.limits import BCRYPT_ROUND_COST, MAX_BCRYPT_COST, MAX_RSA_KEY_BITS, RSA_COST
from steppe.hcl.scope import Scope
from steppe.hcl.values import as_integer, as_string
from steppe.model.errors import InvalidKind

_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}
_BCRYPT_LEAST, _BCRYPT_USUAL = 4, 10


def _digest(algorithm: str) -> Function:
    return Function(
        lambda text: hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest(),
        as_string,
    )


def _bcrypt(scope: Scope, password: str, *costs: int) -> str:
    import bcrypt

    if len(costs) > 1:
        raise BadValue("it takes one or two arguments")
    cost = costs[0] if costs and costs[0] >= _BCRYPT_LEAST else _BCRYPT_USUAL
    if cost > MAX_BCRYPT_COST:
        raise BadValue(f"the cost passes the limit of {MAX_BCRYPT_COST}", InvalidKind.STRICTER)
    if len(password.encode()) > 72:
        raise BadValue("the password is longer than 72 bytes")
    scope.budget.spend(BCRYPT_ROUND_COST << cost)
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(cost, prefix=b"2a")).decode()


def _rsadecrypt(scope: Scope, ciphertext: str, pem: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    scope.budget.spend(RSA_COST)
    # Loading a key tests its primes, so limit its size first. PEM has under one byte per key bit.
    if len(pem) > MAX_RSA_KEY_BITS:
        raise BadValue(f"the key passes the limit of {MAX_RSA_KEY_BITS} bits", InvalidKind.STRICTER)
    try:
        key = load_pem_private_key(pem.encode(), password=None)
        if isinstance(key, rsa.RSAPrivateKey):
            return from_utf8(key.decrypt(from_base64(ciphertext), padding.PKCS1v15()))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadValue("the key is not unencrypted PEM, or does not fit the text") from None
    raise BadValue("the key is not an RSA key")


def _uuidv5(namespace: str, name: str) -> str:
    try:
        return str(uuid.uuid5(_NAMESPACES.get(namespace) or uuid.UUID(namespace), name))
    except ValueError:
        raise BadValue(f"{quoted(namespace)} is not a UUID, dns, url, oid or x500") from None


FUNCTIONS = {
    **{algorithm: _digest(algorithm) for algorithm in ("md5", "sha1", "sha256", "sha512")},
    "bcrypt": Function(_bcrypt, as_string, rest=as_integer, scoped=True),
    "rsadecrypt": Function(_rsadecrypt, as_string, as_string, scoped=True),
    "uuidv4": Function(lambda: str(uuid.uuid4())),
    "uuidv5": Function(_uuidv5, as_string, as_string),
}
