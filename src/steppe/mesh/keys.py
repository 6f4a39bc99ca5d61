"""Generates a proxy's private key and signing request. The key never leaves the node."""

from typing import NamedTuple


class NewKey(NamedTuple):
    private: str  # PEM, like the request
    request: str


def new_key() -> NewKey:
    from cryptography import x509  # slow to import, and a node without proxies never needs it
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    nameless = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return NewKey(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        nameless.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(),
    )
