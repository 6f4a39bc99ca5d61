"""Calls through real Envoy in host mode, which needs no root."""

import asyncio
import contextlib
import datetime
import os
import socket
import ssl
import stat
from functools import partial
from pathlib import Path

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpclib.client import Channel, UnaryUnaryMethod

from steppe.discovery.grpc_probe import RawBytesCodec
from steppe.mesh.plan import MeshSnapshot
from steppe.mesh.xds.parts import server_name
from steppe.model.mesh import ServiceName
from tests.live import free_port, wait_for
from tests.mesh.jobs import (
    address_of,
    ask,
    connect,
    fails,
    get,
    job,
    needs_envoy,
    serving,
    told,
    upstream,
)  # fmt: skip

pytestmark = needs_envoy

EXAMPLE = Path(__file__).parents[2] / "examples/mesh.nomad.hcl"


def secrets(agent, instance):
    (found,) = agent.data_dir.glob(f"**/{instance['AllocID']}/connect-*/secrets")
    return found


def snapshot_of(agent, instance):
    written = (secrets(agent, instance) / "knowledge.json").read_bytes()
    return msgspec.json.decode(written, type=MeshSnapshot)


def proxies(agent, name):
    return [each for each in agent.get("/v1/mesh/status") if each["JobID"] == name]


def port_of(agent, name, label):
    stubs = agent.get("/v1/allocations?resources=true")
    ours = (
        each["AllocatedResources"]["Shared"]["Ports"] for each in stubs if each["JobID"] == name
    )
    return next(port["Value"] for ports in ours for port in ports if port["Label"] == label)


def test_the_example_shows_both_instances_in_turn(agent):
    agent.submit(EXAMPLE.read_text())
    names = {each["AllocID"][:8] for each in serving(agent, "api", 2)}
    page = port_of(agent, "mesh", "http")

    def shows_both():
        pages = get(page) + get(page)
        return all(f"Hello from api, allocation {name}" in pages for name in names)

    wait_for(shows_both, "an answer from each instance")


def test_an_upstream_waits_for_an_instance_that_can_serve(agent):
    port = free_port()
    agent.submit(job("early", upstream("late", port)))
    told(agent, "early", 'Upstream "late" has no healthy instance')
    serving(agent, "early")
    (status,) = proxies(agent, "early")
    assert [(each["Instances"], each["Healthy"]) for each in status["Upstreams"]] == [(0, 0)]
    assert fails(port)
    assert '"late" has no healthy instance' in agent.get("/v1/job/early/health")["Cause"]

    agent.submit(job("late", env="DELAY = 1"))
    (instance,) = serving(agent, "late")
    assert get(address_of(instance)) == instance["AllocID"]  # it listens by the time it joins
    assert wait_for(lambda: get(port), "an answer") == instance["AllocID"]
    (status,) = proxies(agent, "early")
    assert [(each["Instances"], each["Healthy"]) for each in status["Upstreams"]] == [(1, 1)]
    assert status["EnvoyVersion"].startswith("1.") and status["CertificateExpiresAt"]
    assert (status["State"], status["Rejected"]) == ("serving", [])
    wait_for(lambda: "Upstream" not in agent.get("/v1/job/early/health")["Cause"], "its recovery")


@pytest.mark.parametrize("protocol", ["tcp", "http"])
def test_the_destination_enforces_intentions(agent, protocol):
    name, ports = f"guarded-{protocol}", {"friend": free_port(), "foe": free_port()}
    agent.submit(job(name, protocol=protocol))
    for caller, port in ports.items():
        agent.submit(job(caller, upstream(name, port)))
    for port in ports.values():
        wait_for(partial(get, port), "an answer")

    with contextlib.closing(connect(ports["friend"])) as kept:
        ask(kept)
        before = kept.sock
        agent.put(f"/v1/intention/friend/{name}", {"Action": "allow"})
        agent.put(f"/v1/intention/*/{name}", {"Action": "deny"})
        refusal = wait_for(lambda: fails(ports["foe"]), "a refusal")
        assert ("403" in refusal) == (protocol == "http")
        assert get(ports["friend"]) == ask(kept) and kept.sock is before
    agent.call("DELETE", f"/v1/intention/*/{name}")
    wait_for(lambda: get(ports["foe"]), "an answer")


def stream(stack, port):
    """An answer that never ends, to a caller that sends nothing more."""
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
    connection.sendall(b"GET /endless HTTP/1.1\r\nHost: any\r\n\r\n")
    assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    return connection


def has_ended(connection):
    """Whether it is closed, after what has arrived so far."""
    connection.setblocking(False)
    try:
        while connection.recv(65536):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


@pytest.mark.parametrize("protocol", ["tcp", "http"])
def test_a_denial_ends_the_open_connections_of_that_caller_alone(agent, protocol):
    name = f"feed-{protocol}"
    agent.submit(job(name, protocol=protocol))
    with contextlib.ExitStack() as stack:
        streams = {}
        for caller in "kept", "denied", "dropped":  # each arrives while the earlier ones are open
            agent.submit(job(caller, upstream(name, port := free_port(), protocol)))
            wait_for(partial(get, port), "an answer")
            streams[caller] = stream(stack, port)

        agent.put(f"/v1/intention/denied/{name}", {"Action": "deny"})
        wait_for(lambda: has_ended(streams["denied"]), "the end of the denied stream")
        for caller in "kept", "dropped":
            agent.put(f"/v1/intention/{caller}/{name}", {"Action": "allow"})
        agent.put(f"/v1/intention/*/{name}", {"Action": "deny"})
        assert not has_ended(streams["dropped"])

        agent.call("DELETE", f"/v1/intention/dropped/{name}")
        wait_for(lambda: has_ended(streams["dropped"]), "the end of the stream that was allowed")
        assert not has_ended(streams["kept"])


def test_a_caller_cannot_escape_a_denial_by_its_server_name(agent, tmp_path):
    agent.submit(job("till"))
    for caller in "clerk", "guest":
        agent.submit(job(caller, upstream("till", port := free_port())))
        wait_for(partial(get, port), "an answer")
    (till,), (guest,) = serving(agent, "till"), serving(agent, "guest")
    known = snapshot_of(agent, guest)
    context = ssl.create_default_context(cadata=known.policy.roots[0].certificate)
    context.check_hostname = False
    (tmp_path / "guest.pem").write_text(known.credentials.leaf.chain + known.credentials.key)
    context.load_cert_chain(tmp_path / "guest.pem")

    def call(sni):
        plain = socket.create_connection((till["ProxyAddress"], till["ProxyPort"]), 20)
        return context.wrap_socket(plain, server_hostname=sni)

    with call(server_name(ServiceName(name="clerk"))) as tls, pytest.raises(ssl.SSLError):
        tls.recv(1)
    with call(None) as tls:
        tls.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert tls.recv(4096).startswith(b"HTTP/1.1 200")
        agent.put("/v1/intention/guest/till", {"Action": "deny"})
        while tls.recv(4096):  # times out unless the proxy closes it
            pass


def self_signed(spiffe_id):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stranger"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(spiffe_id)])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(pem) + private).decode()


def test_only_a_certificate_of_the_mesh_gets_in(agent, tmp_path):
    agent.submit(job("vault"))
    (instance,) = serving(agent, "vault")
    directory = secrets(agent, instance)
    known = snapshot_of(agent, instance)
    spiffe_id = f"spiffe://{known.policy.trust_domain}/ns/default/svc/vault"
    address = instance["ProxyAddress"], instance["ProxyPort"]

    def call(identity):
        context = ssl.create_default_context(cadata=known.policy.roots[0].certificate)
        context.check_hostname = False
        if identity:
            (tmp_path / "identity.pem").write_text(identity)
            context.load_cert_chain(tmp_path / "identity.pem")
        with context.wrap_socket(socket.create_connection(address, 20)) as tls:
            assert tls.getpeercert()["subjectAltName"] == (("URI", spiffe_id),)
            with contextlib.suppress(OSError):  # the refusal may come first
                tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return tls.recv(100)

    assert call(known.credentials.leaf.chain + known.credentials.key).startswith(b"HTTP/1.1 200")
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        call(None)
    with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
        call(self_signed(spiffe_id))
    assert fails(instance["ProxyPort"])

    gate = directory.resolve() if os.geteuid() == 0 else directory.resolve().parent
    assert stat.S_IMODE(gate.stat().st_mode) == 0o700
    assert stat.S_IMODE((directory / "admin.sock").stat().st_mode) == 0o600


def test_a_caller_refuses_another_service_at_an_instances_address(agent):
    port = free_port()
    for each in job("meant"), job("other"), job("wary", upstream("meant", port)):
        agent.submit(each)
    (meant,), (other,), (wary,) = (serving(agent, name) for name in ("meant", "other", "wary"))
    wait_for(lambda: get(port), "an answer")
    clusters = secrets(agent, wary) / "clusters.json"
    moved = clusters.read_text().replace(f":{meant['ProxyPort']}}}", f":{other['ProxyPort']}}}")
    clusters.with_name("draft").write_text(moved)
    clusters.with_name("draft").rename(clusters)
    wait_for(lambda: fails(port), "a refusal")


def test_copies_on_one_host_each_have_their_own_upstream(agent):
    port = free_port()
    agent.submit(job("shared"))
    agent.submit(job("twin", upstream("shared", port), count=2))
    (shared,), twins = serving(agent, "shared"), serving(agent, "twin", 2)
    for twin in twins:
        answer = wait_for(partial(get, address_of(twin), "/call/shared"), "a call")
        assert answer == shared["AllocID"]
    addresses = {each["Upstreams"][0]["Address"] for each in proxies(agent, "twin")}
    assert len(addresses) == 2 and f"127.0.0.1:{port}" in addresses


def test_a_listener_that_envoy_rejects_is_reported_and_tried_again(agent):
    with socket.create_server(("127.0.0.1", port := free_port())):
        fixed = upstream("any", port).replace("config", 'local_bind_address = "127.0.0.1"\nconfig')
        agent.submit(job("blocked", fixed))
        told(agent, "blocked", "Address already in use")
        (status,) = proxies(agent, "blocked")
        assert status["State"] == "starting" and f"127.0.0.1:{port}" in status["Rejected"][0]
        assert agent.allocs("blocked")[0]["TaskStates"]["app"]["State"] == "pending"
    serving(agent, "blocked")
    assert proxies(agent, "blocked")[0]["Rejected"] == []


def test_a_job_written_for_consul_speaks_grpc_with_its_checks_and_templates(agent):
    def check(name, settings):
        return f'check {{\n name = "{name}"\n interval = "1s"\n timeout = "20s"\n {settings}\n}}\n'

    checks = check("grpc", 'type = "grpc"\ngrpc_service = "echo"')
    checks += check("script", 'type = "script"\ncommand = "/bin/true"\ntask = "app"')
    sick = check("grpc", 'type = "grpc"\ngrpc_service = "gone"')
    template = """template {
      data        = "{{ range service \\"echo\\" }}{{ .Port }}{{ end }}"
      destination = "local/ports"
      change_mode = "noop"
    }"""
    port = free_port()
    agent.submit(job("echo", protocol="grpc", provider="consul", service=checks))
    agent.submit(job("sick", protocol="grpc", provider="consul", service=sick))
    agent.submit(job("asker", upstream("echo", port, "grpc"), provider="consul", task=template))
    (echo,), (asker,) = serving(agent, "echo"), serving(agent, "asker")
    wait_for(lambda: proxies(agent, "asker")[0]["Upstreams"][0]["Healthy"], "an endpoint")

    async def call():
        async with Channel("127.0.0.1", port, codec=RawBytesCodec()) as channel:
            return await UnaryUnaryMethod(channel, "/echo/Echo", bytes, bytes)(b"hi ")

    assert asyncio.run(call()).decode() == f"hi {echo['AllocID']}"
    rendered = f"/v1/client/fs/cat/{asker['AllocID']}?path=app/local/ports"
    wait_for(lambda: agent.raw("GET", rendered)[2] == b"%d" % echo["Port"], "the template")
    results = f"/v1/client/allocation/{agent.allocs('sick')[0]['ID']}/checks"
    wait_for(lambda: "not SERVING" in str(agent.get(results)), "a failed check")
    assert agent.get("/v1/service/sick")[0]["ProxyPort"] == 0


def test_exposed_paths_and_an_ingress_gateway_let_outsiders_in(agent):
    expose = 'expose {\n path {\n path = "/metrics"\n listener_port = "open"\n}\n}'
    agent.submit(job("shop", expose, network='port "open" {}', protocol="http"))
    agent.submit(job("blog"))
    tcp, http = free_port(), free_port()
    agent.submit(f"""job "door" {{
      group "g" {{
        service {{
          name     = "door"
          provider = "nomad"
          connect {{
            gateway {{
              proxy {{
                envoy_gateway_bind_addresses "own" {{ address = "127.0.0.1" }}
              }}
              ingress {{
                listener {{
                  port = {tcp}
                  service {{ name = "blog" }}
                }}
                listener {{
                  port     = {http}
                  protocol = "http"
                  service {{ name = "blog" }}
                  service {{
                    name  = "shop"
                    hosts = ["shop.example"]
                    request_headers {{
                      set {{ via = "100% door" }}
                    }}
                  }}
                }}
              }}
            }}
          }}
        }}
      }}
    }}""")
    (shop,), (blog,) = serving(agent, "shop"), serving(agent, "blog")
    assert get(port_of(agent, "shop", "open"), "/metrics") == shop["AllocID"]
    assert "404" in fails(port_of(agent, "shop", "open"), "/private")

    assert wait_for(lambda: get(tcp), "an answer") == blog["AllocID"]
    for_blog = {"Host": "blog.ingress.example"}
    assert wait_for(lambda: get(http, "/", for_blog), "an answer") == blog["AllocID"]
    for_shop = {"Host": f"shop.example:{http}"}
    assert wait_for(lambda: get(http, "/header/via", for_shop), "an answer") == "100% door"
    assert "404" in fails(http)


def test_what_the_mesh_cannot_do_is_said(agent):
    peered = upstream("far", free_port()).replace("config", 'destination_peer = "eu"\nconfig')
    agent.submit(job("peered", peered))
    agent.submit(job("tuned", upstream("x", free_port()).replace("protocol = ", "limits = ")))
    told(agent, "peered", "does not support an upstream's destination_peer")
    told(agent, "tuned", "has no use for limits")
