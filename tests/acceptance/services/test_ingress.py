"""The ingress on a real Envoy, with certificates from the cluster and from variables."""

import asyncio
import contextlib
import json
import signal
import ssl
from datetime import timedelta
from pathlib import Path

import aiohttp
import h2.connection
import h2.events
import pytest

from steppe.base import pki
from tests.acceptance.harness import AGENT, ApiError, Lab, need, need_root, wait_for
from tests.acceptance.job_builders import block
from tests.acceptance.services.sites import SWIFT, Edge, deployed, echo

pytestmark = pytest.mark.beyond("Nomad has no ingress")
SHOP = "shop.example.test"


@pytest.fixture(scope="module")
def shop():
    need("envoy")
    lab, edge = Lab(), Edge()
    try:
        ttl = 'ingress_certificate_ttl = "15s"'
        agent = lab.agent(config=edge.config(), server_config=ttl, drivers="raw_exec,envoy")
        agent.submit(echo("shop"))
        edge.trust(agent)
        edge.serves(SHOP, "shop")
        yield agent, edge
    finally:
        lab.close()


def shared(test):
    return pytest.mark.xdist_group("ingress")(test)


@shared
def test_http_redirects_and_the_forwarding_headers_are_the_ingresss_own(shop):
    _, edge = shop
    status, headers, _ = edge.request(SHOP, "/a?b=c", secure=False)
    assert (status, headers["Location"]) == (308, f"https://{SHOP}:{edge.https_port}/a?b=c")
    names = "X-Forwarded-For X_Forwarded_For X-Forwarded-Proto X-Forwarded-Host X-Real-IP Forwarded"
    forged = dict.fromkeys([*names.split(), "X-Forwarded-Port", "X-Envoy-Original-Path"], "forged")
    seen = edge.ask(SHOP, headers=forged)["headers"]
    assert "forged" not in json.dumps(seen)
    assert (dict(seen)["x-forwarded-for"], dict(seen)["x-forwarded-proto"]) == (
        "127.0.0.1",
        "https",
    )


@shared
def test_the_longest_path_wins_and_matches_whole_segments(shop):
    agent, edge = shop
    agent.submit(echo("api", host=SHOP.upper(), path="/v1/api/"))
    edge.serves(SHOP, "api", "/v1/api")
    paths = {"/v1/api/x": "api", "/v1/apis": "shop", "/v1/api/../x": "shop", "/": "shop"}
    assert {each: edge.ask(SHOP, each)["text"] for each in paths} == paths


def over_http2(edge, host, content_type):
    session, headers = h2.connection.H2Connection(), {}
    session.initiate_connection()
    request = {":method": "POST", ":scheme": "https", ":authority": host, ":path": "/a.B/C"}
    session.send_headers(
        1, (request | {"content-type": content_type, "te": "trailers"}).items(), True
    )
    with edge.connect(host, "h2") as connection:
        while b":status" not in headers:
            connection.sendall(session.data_to_send())
            for event in session.receive_data(connection.recv(65536)):
                headers |= (
                    dict(event.headers) if isinstance(event, h2.events.ResponseReceived) else {}
                )
    return headers


@shared
def test_http2_reaches_an_http1_server_and_grpc_a_grpc_server(shop):
    agent, edge = shop
    assert over_http2(edge, SHOP, "text/plain")[b":status"] == b"200"
    agent.submit(echo("rpc", grpc=True))

    def answer():
        return over_http2(edge, "rpc.example.test", "application/grpc")[b"grpc-message"]

    wait_for(lambda: answer() == b"Method not found", "the server's own answer", 60, 0.2)


@shared
async def test_a_websocket_outlasts_a_renewal_and_another_hosts_arrival(shop):
    agent, edge = shop
    tls, url = ssl.create_default_context(cadata=edge.trusted), f"wss://127.0.0.1:{edge.https_port}"
    async with (
        aiohttp.ClientSession(headers={"Host": SHOP}) as http,
        http.ws_connect(url, ssl=tls, server_hostname=SHOP) as socket,
    ):
        first = edge.serial(SHOP)
        with edge.steadily(SHOP):
            agent.submit(echo("late"))
            edge.serves("late.example.test", "late")
            wait_for(lambda: edge.serial(SHOP) != first, "a new certificate", 60, 0.5)
        await socket.send_str("still here")
        assert await asyncio.wait_for(socket.receive_str(), 10) == "still here"


@shared
def test_a_canary_gets_only_its_weight_and_what_asks_for_it(shop):
    agent, edge = shop
    host, asks = "trial.example.test", {"X-Steppe-Canary": "true"}

    def sample():
        return {edge.ask(host)["text"] for _ in range(40)}

    agent.submit(echo("trial", text="old"))
    deployed(agent, "trial")
    edge.serves(host, "old")
    assert edge.ask(host, headers=asks)["text"] == "old"
    agent.submit(echo("trial", block("update", canary=1, **SWIFT), text="new"))
    wait_for(lambda: edge.ask(host, headers=asks)["text"] == "new", "the canary", 60, 0.1)
    assert sample() == {"old"}
    agent.submit(echo("trial", block("update", canary=1, canary_weight=50, **SWIFT), text="newer"))
    wait_for(lambda: sample() == {"old", "newer"}, "a share for the canary", 60, 0.5)
    with edge.steadily(host):
        wait_for(
            lambda: not agent.cli("job", "promote", "trial", program=AGENT, check=False).returncode,
            "promotion",
        )
        agent.running("trial")
    assert sample() == {"newer"}


@shared
def test_a_service_in_the_mesh_is_reached_as_the_ingress_and_under_intentions(shop):
    agent, edge = shop
    host = "meshed.example.test"
    agent.submit(echo("meshed", in_service=block("connect", "sidecar_service {}")))
    edge.serves(host, "meshed")
    agent.api.put("/v1/intention/_ingress/meshed", {"Action": "deny"})
    wait_for(lambda: edge.request(host)[0] == 503, "the denial")


@shared
def test_a_variables_certificate_is_served_and_a_bad_one_changes_nothing(shop):
    agent, edge = shop
    host, authority, key = "own.example.test", pki.new_authority("Test"), pki.key_pem(pki.new_key())

    def put(**items):
        return agent.api.put("/v1/var/tls/own", {"Items": items})

    chain = pki.issue(authority, pki.public_key_of(key), [host], timedelta(days=1))
    put(certificate=chain, key=pki.key_pem(pki.new_key()))
    with pytest.raises(ApiError, match="none of its certificates is for its private key"):
        agent.submit(echo("own", certificate="tls/own"))
    put(certificate="\ufeff" + chain.replace("\n", "\r\n"), key=key)
    agent.submit(echo("own", certificate="tls/own"))
    other = Edge()
    other.https_port, other.trusted = edge.https_port, authority.certificate
    other.serves(host, "own")
    put(certificate="nonsense")

    def status():
        return agent.cli("ingress", "status", program=AGENT).stdout

    wait_for(lambda: 'variable "tls/own": it has no private key' in status(), "the problem")
    assert (other.ask(host)["text"], edge.ask(SHOP)["text"]) == ("own", "shop")


@shared
def test_the_status_tells_the_ingresss_own_ca_from_the_clusters(shop):
    agent, _ = shop
    lines = agent.cli("ingress", "status", program=AGENT).stdout.splitlines()
    (certificate,) = (each for each in lines if each.startswith(SHOP))
    assert "the ingress's own CA" in certificate and "cluster" not in certificate


@shared
def test_no_other_namespace_or_service_can_take_a_route(shop):
    agent, _ = shop
    agent.api.put("/v1/namespace/other", {"Name": "other"})
    with pytest.raises(ApiError, match="belongs to another namespace"):
        agent.submit(echo("thief", namespace="other", host=SHOP, path="/admin"))
    with pytest.raises(ApiError, match='leads to service "shop"'):
        agent.submit(echo("twin", host=SHOP))


@shared
def test_requests_errors_and_latency_are_in_the_metrics(shop):
    agent, edge = shop
    agent.submit(echo("absent", block("constraint", attribute="${node.class}", value="none")))
    wait_for(lambda: edge.request("absent.example.test")[0] == 503, "the route")

    def total(name, route):
        text = agent.api.raw("GET", "/v1/metrics?format=prometheus")[2].decode()
        lines = (each for each in text.splitlines() if each.startswith(f"steppe_ingress_{name}"))
        return sum(float(each.split()[-1]) for each in lines if f'route="{route}"' in each)

    assert total("errors", "absent.example.test/") == total("requests", "absent.example.test/") > 0
    assert total("requests", f"{SHOP}/") > total("errors", f"{SHOP}/")
    wait_for(lambda: total("latency_ms_bucket", f"{SHOP}/"), "latencies", 30, 0.5)


@shared
def test_envoy_does_not_keep_roots_power(shop):
    need_root()
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in _envoys(shop[0])]
    assert statuses and all("Uid:\t65530" in each for each in statuses)
    assert all("CapEff:\t0000000000000400" in each for each in statuses)


def _envoys(agent):
    for pid in agent.machine.pids():
        with contextlib.suppress(OSError):
            if b"\0-c\0bootstrap.json" in Path(f"/proc/{pid}/cmdline").read_bytes():
                yield pid


def test_it_serves_through_its_agents_restart_and_after_a_reboot_with_no_server(lab):
    need("envoy")
    server, edge = lab.agent("server", client=False), Edge()
    node = lab.agent("edge", server=False, join=server, config=edge.config())
    server.submit(echo("shop"))
    edge.trust(server)
    edge.serves(SHOP, "shop")
    before = list(_envoys(node))
    with edge.steadily(SHOP):
        node.restart(signal.SIGKILL)
        wait_for(
            lambda: server.api.get("/v1/ingress/status")["Proxies"][0]["EnvoyVersion"], "Envoy"
        )
    assert list(_envoys(node)) == before
    server.power_off()
    node.power_off()
    node.machine.boot()
    node.start(wait=False)
    edge.serves(SHOP, "shop")
