"""`steppe tls`: a cluster's certificate authority, and the certificates that it signs."""

import os
from collections.abc import Sequence
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import NameOID

from steppe.base import pki
from steppe.cli.files.certificates import (
    distinguished_name,
    dns_names,
    ip_addresses,
    read_authority,
    read_certificate,
    save_pair,
)
from steppe.cli.flags import argument, combine, command, option, output_flags, switch
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import Printer, echo, echo_err, pairs
from steppe.cli.values import Integer

_DAYS = Integer(1, 36500)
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
@combine(*(option(flag, f"Its {flag.replace('-', ' ')}.") for flag in _SUBJECT))
def create_authority(
    days: int,
    domain: str,
    name_constraint: bool,
    additional_domain: Sequence[str],
    common_name: str | None,
    **subject: str | None,
) -> None:
    if additional_domain and not name_constraint:
        raise UsageError("-additional-domain goes with -name-constraint.")
    domains = dns_names([domain, "localhost", *additional_domain])
    key = pki.new_key()
    given = {oid: subject[flag.replace("-", "_")] for flag, oid in _SUBJECT.items()}
    # Unique, so that an old authority and a new one can be told apart in one file.
    name = distinguished_name(
        given | {NameOID.COMMON_NAME: common_name or f"Steppe CA {os.urandom(8).hex()}"}
    )
    draft = pki.certificate_builder(
        name, name, key.public_key(), timedelta(days=days), is_authority=True
    )
    if name_constraint:
        draft = draft.add_extension(x509.NameConstraints(domains, None), critical=True)
    save_pair(f"{domain}-agent-ca", "CA certificate", draft.sign(key, hashes.SHA256()), key)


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
        raise UsageError("Give one of -server, -client and -cli.")
    role, own_name = chosen[0], f"{chosen[0]}.{region}.{domain}"
    names: list[x509.GeneralName] = [
        *dns_names([own_name, "localhost", *additional_dnsname]),
        *ip_addresses([*["127.0.0.1"] * (role != "cli"), *additional_ipaddress]),
    ]
    ca, key = ca or f"{domain}-agent-ca.pem", key or f"{domain}-agent-ca-key.pem"
    authority, signer = read_authority(ca, key)
    own_key, life = pki.new_key(), timedelta(days=days)
    certificate = pki.sign_agent_certificate(authority, signer, own_key.public_key(), names, life)
    save_pair(f"{region}-{role}-{domain}", f"The {role} certificate", certificate, own_key)
    if role == "server":
        echo_err("Whoever has this key can act as a server. Keep it on the servers alone.")


@command()
@argument("file")
@output_flags
def describe_authority(file: str, printer: Printer) -> None:
    certificate = read_certificate(file)
    limits = [each.value for each in certificate.extensions]
    domains = [
        name.value
        for each in limits
        if isinstance(each, x509.NameConstraints)
        for name in each.permitted_subtrees or ()
    ]
    _show(printer, certificate, {"Permitted DNS Domains": list(map(str, domains))})


@command()
@argument("file")
@output_flags
def describe_certificate(file: str, printer: Printer) -> None:
    certificate = read_certificate(file)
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
    _show(printer, certificate, listed)


def _show(printer: Printer, certificate: x509.Certificate, lists: dict[str, list[str]]) -> None:
    issuers = certificate.issuer.get_attributes_for_oid(NameOID.COMMON_NAME)
    details = {
        "Serial Number": str(certificate.serial_number),
        "Issuer CN": " ".join(str(each.value) for each in issuers),
        "Common Name": certificate.subject.rfc4514_string(),
        "Expiry Date": f"{certificate.not_valid_after_utc:%Y-%m-%d %H:%M:%S} UTC",
    }
    if not printer.emit(
        {title.replace(" ", ""): value for title, value in (details | lists).items()}
    ):
        echo(pairs(details | {title: " ".join(names) for title, names in lists.items()}))
