"""`steppe tls`: a cluster's certificate authority, and the certificates that it signs."""

import ipaddress
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from steppe.cli.files.sources import read_bytes
from steppe.cli.flags import command, option, shows, switch, together
from steppe.cli.show.output import View, complain, pairs, say
from steppe.model.errors import Conflict, Invalid

_Signer = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_DAYS = click.IntRange(1, 36500)
_SKEW = timedelta(minutes=5)  # a machine whose clock is behind accepts it at once
_DNS_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PEM = serialization.Encoding.PEM
_SUBJECT = {
    "country": NameOID.COUNTRY_NAME,
    "province": NameOID.STATE_OR_PROVINCE_NAME,
    "locality": NameOID.LOCALITY_NAME,
    "street-address": NameOID.STREET_ADDRESS,
    "postal-code": NameOID.POSTAL_CODE,
    "organization": NameOID.ORGANIZATION_NAME,
    "organizational-unit": NameOID.ORGANIZATIONAL_UNIT_NAME,
}

_domain = option("domain", "The cluster's domain.  [default: nomad]", default="nomad")


@command()
@option("days", "How long it is valid.  [default: 1825]", type=_DAYS, default=1825)
@_domain
@switch("name-constraint", "Let it sign only for localhost and the domains that are named.")
@option("additional-domain", "One more domain for -name-constraint. Repeatable.", multiple=True)
@option("common-name", "The authority's name.")
@together(*(option(flag, f"Its {flag.replace('-', ' ')}.") for flag in _SUBJECT))
def create_authority(
    days: int,
    domain: str,
    name_constraint: bool,
    additional_domain: Sequence[str],
    common_name: str | None,
    **subject: str | None,
) -> None:
    if additional_domain and not name_constraint:
        raise click.UsageError("-additional-domain goes with -name-constraint.")
    domains = _dns_names([domain, "localhost", *additional_domain])
    key = ec.generate_private_key(ec.SECP256R1())
    given = {oid: subject[flag.replace("-", "_")] for flag, oid in _SUBJECT.items()}
    # Unique, so that an old authority and a new one can be told apart in one file.
    name = _name(given | {NameOID.COMMON_NAME: common_name or f"Steppe CA {os.urandom(8).hex()}"})
    draft = _draft(name, name, key, days, is_authority=True)
    if name_constraint:
        draft = draft.add_extension(x509.NameConstraints(domains, None), critical=True)
    _save(f"{domain}-agent-ca", "CA certificate", draft.sign(key, hashes.SHA256()), key)


@command()
@switch("server", "For a server.")
@switch("client", "For a node.")
@switch("cli", "For the command line.")
@option("region", "The cluster's region.  [default: global]", default="global")
@_domain
@option("days", "How long it is valid.  [default: 365]", type=_DAYS, default=365)
@option("ca", "The authority.  [default: DOMAIN-agent-ca.pem]", metavar="FILE")
@option("key", "Its key.  [default: DOMAIN-agent-ca-key.pem]", metavar="FILE")
@option("additional-dnsname", "A name besides localhost. Repeatable.", multiple=True)
@option("additional-ipaddress", "An address besides 127.0.0.1. Repeatable.", multiple=True)
def create_certificate(
    region: str,
    domain: str,
    days: int,
    ca: str | None,
    key: str | None,
    additional_dnsname: Sequence[str],
    additional_ipaddress: Sequence[str],
    **roles: bool,
) -> None:
    if len(chosen := [role for role, wanted in roles.items() if wanted]) != 1:
        raise click.UsageError("Give one of -server, -client and -cli.")
    role, own_name = chosen[0], f"{chosen[0]}.{region}.{domain}"
    names = [
        *_dns_names([own_name, "localhost", *additional_dnsname]),
        *_addresses([*["127.0.0.1"] * (role != "cli"), *additional_ipaddress]),
    ]
    ca, key = ca or f"{domain}-agent-ca.pem", key or f"{domain}-agent-ca-key.pem"
    authority, signer = _read_authority(ca, key)
    own_key = ec.generate_private_key(ec.SECP256R1())
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    certificate = (
        _draft(_name({NameOID.COMMON_NAME: own_name}), authority.subject, own_key, days)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(uses, critical=False)
        .add_extension(_identifier_of(authority), critical=False)
        .sign(signer, hashes.SHA256())
    )
    _save(f"{region}-{role}-{domain}", f"The {role} certificate", certificate, own_key)
    if role == "server":
        complain("Whoever has this key can act as a server. Keep it on the servers alone.")


@command()
@click.argument("file")
@shows
def describe_authority(file: str, view: View) -> None:
    certificate = _read_certificate(file)
    limits = [each.value for each in certificate.extensions]
    domains = [
        name.value
        for each in limits
        if isinstance(each, x509.NameConstraints)
        for name in each.permitted_subtrees or ()
    ]
    _show(view, certificate, {"Permitted DNS Domains": list(map(str, domains))})


@command()
@click.argument("file")
@shows
def describe_certificate(file: str, view: View) -> None:
    certificate = _read_certificate(file)
    names = [
        name
        for each in certificate.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value
    ]
    listed = {
        title: [str(name.value) for name in names if isinstance(name, kind)]
        for title, kind in (("DNS Names", x509.DNSName), ("IP Addresses", x509.IPAddress))
    }
    _show(view, certificate, listed)


def _show(view: View, certificate: x509.Certificate, lists: dict[str, list[str]]) -> None:
    issuers = certificate.issuer.get_attributes_for_oid(NameOID.COMMON_NAME)
    facts = {
        "Serial Number": str(certificate.serial_number),
        "Issuer CN": " ".join(str(each.value) for each in issuers),
        "Common Name": certificate.subject.rfc4514_string(),
        "Expiry Date": f"{certificate.not_valid_after_utc:%Y-%m-%d %H:%M:%S} UTC",
    }
    if not view.emit({title.replace(" ", ""): value for title, value in (facts | lists).items()}):
        say(pairs(facts | {title: " ".join(names) for title, names in lists.items()}))


def _draft(
    subject: x509.Name, issuer: x509.Name, key: _Signer, days: int, *, is_authority: bool = False
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    uses = x509.KeyUsage(
        digital_signature=True, key_cert_sign=is_authority, crl_sign=is_authority,
        content_commitment=False, key_encipherment=False, data_encipherment=False,
        key_agreement=False, encipher_only=False, decipher_only=False,
    )  # fmt: skip
    return (
        x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
        .not_valid_before(now - _SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(uses, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _identifier_of(authority: x509.Certificate) -> x509.AuthorityKeyIdentifier:
    """As the authority gives it: tools differ in how they derive one from a key."""
    for each in authority.extensions:
        if isinstance(each.value, x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(each.value)
    issuer = [x509.DirectoryName(authority.issuer)]
    return x509.AuthorityKeyIdentifier(None, issuer, authority.serial_number)


def _name(parts: dict[x509.ObjectIdentifier, str | None]) -> x509.Name:
    try:
        return x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])
    except ValueError as error:
        raise Invalid(f"a certificate cannot have this name: {error}") from None


def _dns_names(names: Iterable[str]) -> list[x509.DNSName]:
    for name in (unique := dict.fromkeys(names)):
        if not _DNS_NAME.fullmatch(name):
            raise Invalid(f'"{name}" is not a DNS name: use ASCII letters, digits, dashes and dots')
    return list(map(x509.DNSName, unique))


def _addresses(texts: Iterable[str]) -> list[x509.IPAddress]:
    try:
        return [x509.IPAddress(ipaddress.ip_address(each)) for each in dict.fromkeys(texts)]
    except ValueError as error:
        raise Invalid(f"-additional-ipaddress: {error}") from None


def _read_certificate(path: str) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(read_bytes(path))
    except ValueError:
        raise Invalid(f'"{path}" does not hold a certificate in PEM') from None


def _read_authority(certificate_path: str, key_path: str) -> tuple[x509.Certificate, _Signer]:
    if not Path(certificate_path).exists():
        raise Invalid(
            f"there is no \"{certificate_path}\": run 'steppe tls ca create', or give -ca"
        )
    certificate = _read_certificate(certificate_path)
    rules = (each.value for each in certificate.extensions)
    if not any(isinstance(each, x509.BasicConstraints) and each.ca for each in rules):
        raise Invalid(f'"{certificate_path}" is not the certificate of an authority')
    try:
        key = serialization.load_pem_private_key(read_bytes(key_path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Invalid(f'"{key_path}" does not hold a key in PEM without a passphrase') from None
    if not isinstance(key, _Signer) or key.public_key() != certificate.public_key():
        raise Invalid(f'"{key_path}" is not the EC or RSA key of "{certificate_path}"')
    return certificate, key


def _save(stem: str, noun: str, certificate: x509.Certificate, key: _Signer) -> None:
    public, private = Path(f"{stem}.pem"), Path(f"{stem}-key.pem")
    for path in filter(Path.exists, (public, private)):
        raise Conflict(f'"{path}" already exists: move it away first')
    layout, unlocked = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    private.touch(mode=0o600, exist_ok=False)
    private.write_bytes(key.private_bytes(_PEM, layout, unlocked))
    public.write_bytes(certificate.public_bytes(_PEM))
    say(f"==> {noun} is saved to {public}, and its key to {private}")
