"""Building the mesh's X.509 certificates: roots, cross-signed roots, and those of services."""

from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from steppe.model.errors import Invalid

_SKEW = timedelta(minutes=1)  # for a peer whose clock is behind
_CURVE = ec.SECP256R1()
_BOTH_ENDS = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]


class Validity(NamedTuple):
    start: datetime
    end: datetime


class RootSigner:
    """A root's name and private key."""

    def __init__(self, root_id: str, key: ec.EllipticCurvePrivateKey | None = None) -> None:
        self._name = _named(f"Steppe mesh CA {root_id}")
        self._key = key or ec.generate_private_key(_CURVE)

    @classmethod
    def load(cls, root_id: str, secret: bytes) -> "RootSigner":
        key = serialization.load_der_private_key(secret, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(root_id, key)

    @property
    def secret(self) -> bytes:
        forms = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
        return self._key.private_bytes(*forms, serialization.NoEncryption())

    def certify_root(self, root: "RootSigner", trust_domain: str, period: Validity) -> str:
        """Self-sign this root, or cross-sign its successor."""
        uri = f"spiffe://{trust_domain}"
        return self._sign(
            self._draft(root._name, root._key.public_key(), uri, period, is_root=True)
        )

    def certify_service(self, request: str, spiffe_id: str, period: Validity) -> str:
        """Sign a service's certificate. Only the public key is taken from the request."""
        draft = self._draft(_named("Steppe service"), _key_of(request), spiffe_id, period)
        return self._sign(draft.add_extension(x509.ExtendedKeyUsage(_BOTH_ENDS), critical=False))

    def _draft(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePublicKey,
        uri: str,
        period: Validity,
        *,
        is_root: bool = False,
    ) -> x509.CertificateBuilder:
        uses = x509.KeyUsage(
            digital_signature=not is_root, key_cert_sign=is_root, crl_sign=is_root,
            content_commitment=False, key_encipherment=False, data_encipherment=False,
            key_agreement=False, encipher_only=False, decipher_only=False,
        )  # fmt: skip
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(uri)])
        return (
            x509.CertificateBuilder(self._name, subject, key, x509.random_serial_number())
            .not_valid_before(period.start - _SKEW)
            .not_valid_after(period.end)
            .add_extension(x509.BasicConstraints(is_root, None), critical=True)
            .add_extension(uses, critical=True)
            .add_extension(names, critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _sign(self, draft: x509.CertificateBuilder) -> str:
        signed = draft.sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_of(request: str) -> ec.EllipticCurvePublicKey:
    try:
        parsed = x509.load_pem_x509_csr(request.encode())
        key, is_signed = parsed.public_key(), parsed.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise Invalid("the certificate request is not one in PEM") from None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == _CURVE.name):
        raise Invalid("the certificate request must be for a P-256 key")
    if not is_signed:
        raise Invalid("the certificate request is not signed by its own key")
    return key
