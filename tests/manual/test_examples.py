"""The examples do what they say, on a cluster that is made of examples too."""

import urllib.request

import pytest

from tests.live import LiveAgent, free_port, own_dynamic_ports, wait_for
from tests.manual.pages import ROOT


def configured(agent, example, server_address, ours):
    """The example, with this test's addresses and directories in place of its own."""
    text = (ROOT / example).read_text()
    text = text.replace("10.0.0.1", server_address).replace("/var/lib/steppe", str(agent.data_dir))
    agent.config_file.write_text(f"""{text}
        name = "{agent.name}"
        ports {{ http = {agent.http_port}, rpc = {agent.rpc_port} }}
        dns {{ port = {free_port()} }}
        {ours}
    """)
    return agent


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    server = LiveAgent(tmp_path_factory.mktemp("server"), "server", client=False)
    node = LiveAgent(tmp_path_factory.mktemp("node"), "node")
    on_loopback = f'client {{ network_interface = "lo" }}\n{own_dynamic_ports()}'
    with (
        configured(server, "examples/cluster/server.hcl", "127.0.0.1", ""),
        configured(node, "examples/cluster/node.hcl", f"127.0.0.1:{server.rpc_port}", on_loopback),
    ):
        yield server


def pages_of(cluster, tag):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = []
    for each in cluster.get("/v1/service/site?passing"):
        if tag in each["Tags"]:
            with opener.open(f"http://{each['Address']}:{each['Port']}") as response:
                pages.append(response.read().decode())
    return pages


def test_a_canary_serves_beside_the_old_release_until_it_is_promoted(cluster):
    example = ROOT / "examples/canary.nomad.hcl"
    cluster.cli("job", "run", example)
    cluster.cli("job", "run", "-detach", "-var", "release=2", example)

    def canary_is_healthy():
        rollout = cluster.get("/v1/job/canary/deployment")
        return rollout["JobVersion"] == 1 and rollout["TaskGroups"]["web"]["HealthyAllocs"]

    wait_for(canary_is_healthy, "healthy canary")
    wait_for(lambda: pages_of(cluster, "canary") == ["Release 2\n"], "canary")
    wait_for(lambda: pages_of(cluster, "live") == ["Release 1\n"] * 3, "old release")
    cluster.cli("job", "promote", "canary")
    wait_for(lambda: pages_of(cluster, "live") == ["Release 2\n"] * 3, "new release")


def test_the_periodic_job_reports_when_it_is_forced(cluster):
    cluster.submit((ROOT / "examples/periodic.nomad.hcl").read_text())
    launch = cluster.get(f"/v1/evaluation/{cluster.put('/v1/job/report/periodic/force')['EvalID']}")
    (done,) = wait_for(lambda: cluster.allocs(launch["JobID"], "complete"), "finished report")
    _, _, output = cluster.raw(
        "GET", f"/v1/client/fs/cat/{done['ID']}?path=alloc/logs/disk.stdout.0"
    )
    assert b"%" in output


def test_every_example_is_named_by_a_test():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    examples = [file.relative_to(ROOT) for file in ROOT.glob("examples/**/*") if file.is_file()]
    assert examples and not [each for each in examples if str(each) not in tests]
