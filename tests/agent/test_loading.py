"""What an agent leaves undone at its start, and that it is done when it is needed."""

import os
import subprocess
import sys

import pytest

from steppe.cli.main import run

LOAD = """
from steppe.agent import loading
with loading.quickly():
    import steppe.agent.agent
"""
CALL_ITSELF = """
import ssl, uvloop
from steppe.agent import loading
with loading.quickly():
    import aiohttp.test_utils, aiohttp.web

async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("global-server-nomad.pem", "global-server-nomad-key.pem")
    server = aiohttp.test_utils.TestServer(aiohttp.web.Application())
    await server.start_server(ssl=context)
    async with aiohttp.ClientSession() as http:
        try:
            print((await http.get(server.make_url("/"))).status)
        except aiohttp.ClientConnectorCertificateError:
            print("untrusted")
    await server.close()

uvloop.run(main())
"""


def python(code, **env):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | env, text=True).split()


def test_an_agent_imports_no_large_library_before_it_has_a_use_for_it():
    loaded = python(f"{LOAD}import sys; print(*sys.modules)")
    unused = {"cryptography.x509", "dns", "gotpl", "grpclib", "joserfc.jwk", "rich", "yaml"}
    assert "aiohttp" in loaded and not unused.intersection(loaded)


@pytest.mark.parametrize(
    ("authorities", "outcome"), [("nomad-agent-ca.pem", "404"), (os.devnull, "untrusted")]
)
def test_the_systems_authorities_decide_the_first_connection(
    tmp_path, monkeypatch, authorities, outcome
):
    monkeypatch.chdir(tmp_path)
    assert run(["tls", "ca", "create"]) == run(["tls", "cert", "create", "-server"]) == 0
    assert python(CALL_ITSELF, SSL_CERT_FILE=authorities) == [outcome]
