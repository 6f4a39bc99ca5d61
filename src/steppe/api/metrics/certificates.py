"""The time that is left until certificates expire."""

import contextlib
import ssl
import time
from collections.abc import Iterator
from datetime import datetime

from steppe.api.metrics.points import MetricPoint
from steppe.protocol.certificates import Certificates
from steppe.state.tables import State


def of_agent(certificates: Certificates) -> Iterator[MetricPoint]:
    for kind, der in loaded(certificates).items():
        yield MetricPoint(f"nomad.agent.tls.{kind}.expiration_seconds", _seconds_left(der))


def of_mesh(state: State) -> Iterator[MetricPoint]:
    for der in active_roots(state):
        yield MetricPoint("steppe.mesh.ca.expiration_seconds", _seconds_left(der))


def loaded(certificates: Certificates) -> dict[str, bytes]:
    """The agent's "cert" and "ca", as DER. A renewed file counts only after a reload."""
    found = {}
    if context := certificates.rpc or certificates.http:
        if own := _presented(context):
            found["cert"] = own
        # While one CA replaces another, the file holds both, and the old one may run out.
        if authorities := context.get_ca_certs(binary_form=True):
            found["ca"] = max(authorities, key=_seconds_left)
    return found


def active_roots(state: State) -> list[bytes]:
    active = (each for each in state.mesh_roots if each.state == "active")
    return [ssl.PEM_cert_to_DER_cert(each.certificate) for each in active]


def _presented(context: ssl.SSLContext) -> bytes | None:
    """A context shows its certificate only in a handshake, so this makes one in memory."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller, server = trusting.wrap_bio(back, there), context.wrap_bio(there, back, True)
    with contextlib.suppress(ssl.SSLError, ValueError):
        for side in (caller, server, caller):
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
        return caller.getpeercert(binary_form=True)
    return None


def validity(der: bytes) -> tuple[datetime, datetime]:
    from cryptography import x509  # large, and of no use without TLS or the mesh

    certificate = x509.load_der_x509_certificate(der)
    return certificate.not_valid_before_utc, certificate.not_valid_after_utc


def _seconds_left(der: bytes) -> int:
    return int(validity(der)[1].timestamp() - time.time())
