"""What an agent leaves undone at its start, and that it is done when it is needed."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from steppe.agent import loading
from steppe.cli.main import run
from tests import live
from tests.cli.jobs import job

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


UNUSED = (  # prefixes of modules, below `steppe`
    *("agent.consul", "agent.etcd", "state.etcd.gateway", "api.filter", "auth.providers"),
    *("artifacts.fetch", "templates.render", "csi", "ingress.xds", "ingress.acme", "mesh.xds"),
    *("consul.sync", "drivers.docker.", "drivers.exec.", "jobspec.parse"),
    *("client.integrations.consul.connection", "client.integrations.mesh.sidecar"),
)


def test_an_agent_that_runs_a_plain_job_imports_no_other_feature(tmp_path, monkeypatch):
    options = '"driver.allowlist" = "raw_exec", "fingerprint.denylist" = "consul"'
    config = f"client {{ options = {{ {options} }} }}\nconsul {{ auto_advertise = false }}"
    agent = live.LiveAgent(tmp_path, config=config)
    with monkeypatch.context() as patch:
        patch.setattr(live, "STEPPE", [sys.executable, "-X", "importtime", "-m", "steppe"])
        agent.start()
    try:
        agent.cli("job", "run", "-detach", "-", stdin=job("plain"))
        live.wait_for(lambda: agent.get("/v1/allocations")[0]["ClientStatus"] == "running", "start")
        loaded = set(re.findall(r"\| +steppe\.(\S+)$", agent.log(), re.MULTILINE))
    finally:
        agent.__exit__()
    assert "drivers.raw_exec" in loaded
    assert not {each for each in loaded if each.startswith(UNUSED)}


@pytest.mark.parametrize(
    ("authorities", "outcome"), [("nomad-agent-ca.pem", "404"), (os.devnull, "untrusted")]
)
def test_the_systems_authorities_decide_the_first_connection(
    tmp_path, monkeypatch, authorities, outcome
):
    monkeypatch.chdir(tmp_path)
    assert run(["tls", "ca", "create"]) == run(["tls", "cert", "create", "-server"]) == 0
    assert python(CALL_ITSELF, SSL_CERT_FILE=authorities) == [outcome]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
@pytest.mark.parametrize(
    ("in_bundle", "in_directory", "is_skipped", "outcome"),
    [
        (["ours", "other"], ["ours", "other"], True, "404"),
        (["other"], ["other"], True, "untrusted"),
        (["ours", "other"], ["other"], False, "404"),
        (["other"], ["ours"], False, "404"),
    ],
)
def test_the_bundle_is_skipped_only_if_the_hashed_directory_has_all_of_it(
    tmp_path, monkeypatch, in_bundle, in_directory, is_skipped, outcome
):
    monkeypatch.chdir(tmp_path)
    assert run(["tls", "ca", "create"]) == run(["tls", "cert", "create", "-server"]) == 0
    assert run(["tls", "ca", "create", "-domain=other"]) == 0
    files = {"ours": tmp_path / "nomad-agent-ca.pem", "other": tmp_path / "other-agent-ca.pem"}
    bundle, directory = tmp_path / "bundle.pem", tmp_path / "hashed"
    bundle.write_text("".join(f"# {name}\n{files[name].read_text()}" for name in in_bundle))
    directory.mkdir()
    for name in in_directory:
        shutil.copy(files[name], directory)
    subprocess.run(["openssl", "rehash", directory], check=True)
    shutil.copy(files["ours"], directory / "unhashed.pem")  # which OpenSSL never finds

    assert loading._is_redundant(bundle, str(directory)) == is_skipped
    code = f"{CALL_ITSELF}import os; os.system('echo $SSL_CERT_FILE')"
    printed = python(code, SSL_CERT_FILE=str(bundle), SSL_CERT_DIR=str(directory))
    assert sorted(printed) == sorted([outcome, str(bundle)])


def test_loading_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    code = f"import os; before = dict(os.environ){LOAD}print(before == dict(os.environ))"
    assert python(code) == ["True"]


def test_an_agent_without_certificates_does_not_load_their_library():
    code = "import sys, steppe.agent.agent; print('cryptography.x509' in sys.modules)"
    assert python(code) == ["False"]
