"""Probes of real servers on loopback."""

import asyncio
import contextlib
import datetime
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from steppe.discovery.probes import OUTPUT_BYTES, ProbeResult, probe
from steppe.model.service import ServiceCheck
from steppe.model.time import MILLISECOND, MINUTE
from tests.live import free_port


async def handle(request):
    match request.path:
        case "/ok":
            return web.Response(status=204)
        case "/moved":
            raise web.HTTPFound("/ok")
        case "/slow":
            await asyncio.Event().wait()
        case "/endless":
            response = web.StreamResponse(status=500)
            await response.prepare(request)
            while True:
                await response.write(b"x" * 1000)
                await asyncio.sleep(0)
    parts = request.method, request.raw_path, request.host, *request.headers.getall("X-Key", ())
    return web.Response(status=418, text=" ".join([*parts, await request.text()]))


@contextlib.asynccontextmanager
async def website(tls=None):
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port(), ssl_context=tls).start()
    try:
        yield port
    finally:
        await runner.cleanup()


async def probed(port, **fields):
    check = ServiceCheck(**{"type": "http", "path": "/ok", "timeout": MINUTE} | fields)
    return await probe(check, "127.0.0.1", port)


REQUEST = {
    "path": "echo?a=b c", "method": "POST", "body": "é",
    "header": {"Host": ("web.test",), "X-Key": ("1", "2")},
}  # fmt: skip
CASES = {
    "an open port": ({"type": "TCP"}, "success", 0, "nomad: tcp ok"),
    "a good status": ({}, "success", 204, "nomad: http ok"),
    "a redirect": ({"path": "/moved"}, "success", 204, "nomad: http ok"),
    "a whole request": (REQUEST, "failure", 418, "POST /echo?a=b+c web.test 1 2 é"),
    "an endless body": ({"path": "/endless"}, "failure", 500, "x" * OUTPUT_BYTES),
    "no answer": ({"path": "/slow", "timeout": 50 * MILLISECOND}, "failure", 0, "within 50ms"),
    "another protocol": ({"protocol": "ftp"}, "failure", 0, 'or "https", not "ftp"'),
    "a line break": ({"header": {"X-Key": ("a\r\nb: c",)}}, "failure", 0, "header"),
    "a method with a space": ({"method": "GET /x"}, "failure", 0, "Method"),
}


@pytest.mark.parametrize("case", CASES)
async def test_probe(case):
    fields, status, code, output = CASES[case]
    async with website() as port:
        outcome = await probed(port, **fields)
    assert (outcome.status, outcome.status_code) == (status, code)
    assert output in outcome.output and len(outcome.output) <= OUTPUT_BYTES


async def test_a_closed_port_fails():
    port = free_port()
    refused = ProbeResult("failure", f"127.0.0.1:{port}: Connection refused")
    assert [await probed(port, type=kind) for kind in ("tcp", "http")] == [refused, refused]


async def test_a_certificate_is_verified_unless_the_check_says_not_to(tmp_path):
    names = []
    tls = self_signed(tmp_path / "server.pem")
    tls.sni_callback = lambda _, name, __: names.append(name)
    async with website(tls) as port:
        strict = await probed(port, protocol="https")
        lax = await probed(port, protocol="https", tls_skip_verify=True, tls_server_name="web.test")
    assert "certificate verify failed" in strict.output
    assert (strict.status, lax.status, names[-1]) == ("failure", "success", "web.test")


def self_signed(file):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=web")
    years = datetime.datetime(2020, 1, 1), datetime.datetime(2100, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        + certificate.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    return tls
