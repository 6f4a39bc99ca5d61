"""Joining a locked cluster as a node: tokens, certificates, revocation, and locking an open one."""

import base64
import time

import pytest
from cryptography import x509

from tests.acceptance.harness import holds, is_reference, pids, wait_for
from tests.acceptance.hosts import RAW_EXEC, Network, ready_nodes
from tests.acceptance.server_group import sleeper
from tests.acceptance.upgrade_work import released

pytestmark = pytest.mark.skipif(is_reference(), reason="Steppe's own commands")

READER = """job "reader" {
  type = "system"
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
      template {
        data        = "{{ with nomadVar \\"shared\\" }}{{ .key }}{{ end }}"
        destination = "local/out"
        change_mode = "noop"
      }
    }
  }
}"""


@pytest.fixture
def network(lab):
    return Network(lab)


def expiry(host):
    pem = (host.data_dir / "cluster/agent.pem").read_bytes()
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()


def running(server, job):
    found = [each for each in server.api(f"/job/{job}/allocations") if pids(each)]
    return {each["NodeID"]: pids(each) for each in found}


def test_a_new_cluster_is_locked_from_its_first_moment(network):
    server = network.host().init()
    node = network.host().join(server)
    assert ready_nodes(server) == [server.address, node.address]

    for host in server, node:
        nobody = host.variables | {"NOMAD_TOKEN": ""}
        assert "403" in host.run("nomad", "node", "status", env=nobody, check=False).stderr
        assert (
            "already done" in host.run("nomad", "acl", "bootstrap", env=nobody, check=False).stderr
        )
    for port, path in (4646, "jobs"), (4647, "jobs"):
        plain = node.run(
            "curl", "-s", "--noproxy", "*", f"http://{server.address}:{port}/v1/{path}"
        )
        assert "speaks TLS" in plain.stdout
    token = f"X-Nomad-Token: {server.variables['NOMAD_TOKEN']}"
    url = f"https://{server.address}:4647/v1/jobs"
    assert (
        "needs a certificate" in node.run("curl", "-sk", "--noproxy", "*", "-H", token, url).stdout
    )

    on_server, on_node = (b"".join(each.files().values()) for each in (server, node))
    assert (node.data_dir / "cluster/agent-key.pem").read_bytes()[40:90] not in on_server
    assert on_node.count(b"BEGIN EC PRIVATE KEY") == 1
    assert server.variables["NOMAD_TOKEN"].encode() not in on_node
    secret = ["cluster/server.json", "cluster/agent-key.pem", "cluster/env.json"]
    assert not any((server.data_dir / each).stat().st_mode & 0o007 for each in secret)


def test_repeating_a_command_changes_nothing(network):
    server, node = network.host().init(), network.host()
    node.cluster("join", token := server.token())

    def made(host):
        return {k: v for k, v in host.files().items() if {"etc", "cluster"} & set(k.parts[-3:])}

    before = made(server), made(node)
    assert "already" in server.cluster("init", f"-advertise={server.address}").stdout
    assert "already" in node.cluster("join", token).stdout
    assert "left as it is" in server.refusal("init", "-advertise=192.0.2.7")
    assert "cluster leave" in node.refusal("init")
    other = network.host()
    other.cluster("init", f"-advertise={other.address}")
    assert "another cluster" in node.refusal("join", other.token())
    assert (made(server), made(node)) == before


def forged(token, old, new):
    body = token.removeprefix("steppe1")
    packed = base64.b32decode(body.upper() + "=" * (-len(body) % 8))
    assert packed.count(old) == 1
    return "steppe1" + base64.b32encode(packed.replace(old, new)).decode().lower().rstrip("=")


def test_a_refused_join_names_its_cause_and_leaves_nothing(network):
    server, first, late, other = network.host().init(), *(network.host() for _ in range(3))
    good, brief = server.token(), server.token("-ttl=1s")
    first.cluster("join", used := server.token())
    other.cluster("init", f"-advertise={other.address}")
    unreachable = other.token()
    misdirected = forged(unreachable, other.address.encode(), server.address.encode())
    time.sleep(1)
    tampered = good[:-5] + ("a" if good[-5] != "a" else "b") + good[-4:]
    for cause, argv in {
        "not a join token": [good[:-9]],
        "not valid for this cluster": [tampered],
        "expired": [brief],
        "used up": [used],
        "is for a node": ["-server", good],
        "cannot reach a server": [unreachable],
        "of another cluster": [misdirected],
        "not an address": ["-advertise=eth0", good],
    }.items():
        assert cause in late.refusal("join", *argv)
        assert not list(late.root.iterdir())

    with late.holding_port(4646):
        for command in ["join", good], ["init"]:
            assert "4646: Address already in use" in late.refusal(*command)
            assert not list(late.root.iterdir())
    late.cluster("join", "-", stdin=f"{good}\r\n")


def test_certificates_renew_themselves_also_after_they_have_expired(network):
    short = 'tls { certificate_ttl = "6s" }\n'
    server = network.host().init(short)
    node = network.host().join(server, config=short)
    first = expiry(server), expiry(node)
    holds(lambda: len(ready_nodes(server)) == 2, "both nodes", max(first) + 1 - time.time(), 0.5)
    assert node.log().count("joined the server") == 1 and node.api("/agent/health")

    for each in server, node:
        each.power_off()
    time.sleep(max(expiry(server), expiry(node)) + 1 - time.time())
    server.power_on()
    node.power_on()
    assert expiry(node) > time.time()


def test_a_removed_node_stays_out_until_it_has_a_new_token(network):
    server = network.host().init()
    node = network.host().join(server, "-name=stolen")
    server.steppe("operator", "snapshot", "save", snapshot := server.root / "before.snap")
    server.steppe("cluster", "remove", "stolen")
    wait_for(lambda: "has been removed" in node.log(), "its refusal")
    server.steppe("operator", "snapshot", "restore", snapshot)

    node.stop()
    (node.data_dir / "client").rename(node.root / "client")  # its certificate alone is no way in
    node.start(wait=False)
    wait_for(lambda: "is new here" in node.log(), "the refusal of a new identity")
    node.stop()
    (node.data_dir / "client").rename(node.root / "new")
    (node.root / "client").rename(node.data_dir / "client")
    node.start(wait=False)
    wait_for(lambda: node.log().count("has been removed") > 1, "its refusal after the restore")

    node.cluster("join", server.token())
    node.wait()


def test_a_node_leaves_with_its_work_moved_and_the_last_server_only_when_idle(network):
    server = network.host().init()
    node = network.host().join(server)
    (own,) = (each["ID"] for each in server.api("/nodes") if each["Address"] == server.address)
    server.steppe("node", "eligibility", "-disable", own)
    server.steppe("job", "run", "-", stdin=sleeper("web"))
    server.steppe("node", "eligibility", "-enable", own)
    assert "last server" in server.refusal("leave")

    node.cluster("leave")
    assert [each["ID"] for each in server.api("/nodes")] == [own]
    assert "turned away" not in server.log() and "no session" not in node.log()
    assert list(wait_for(lambda: running(server, "web"), "the moved task")) == [own]
    assert not (node.data_dir / "cluster").exists() and "no locked" in node.cluster("leave").stdout

    server.steppe("job", "stop", "web")
    wait_for(lambda: server.api("/job/web")["Status"] == "dead", "the job's end")
    assert "kept in" in server.cluster("leave").stdout
    assert len(list(server.data_dir.glob("left-*/server/steppe.db"))) == 1
    server.init()


def test_a_snapshot_brings_a_lost_server_back_to_its_nodes(network):
    server = network.host().init()
    node = network.host().join(server)
    server.steppe("var", "put", "shared", "key=value")
    server.steppe("operator", "snapshot", "save", snapshot := server.root / "backup.snap")
    variables = server.variables
    server.power_off()
    for each in "etc", "var":
        (server.root / each).rename(server.root / f"lost-{each}")

    server.configure(RAW_EXEC)
    server.cluster("init", f"-advertise={server.address}")
    server.power_on()
    server.steppe("operator", "snapshot", "restore", snapshot)
    server.variables = variables
    assert wait_for(lambda: server.api("/var/shared"), "the old CA and token")
    node.wait()


def test_deleting_the_operators_token_rotates_it(network):
    server = network.host().init()
    old = server.variables["NOMAD_TOKEN"]
    server.api(f"/acl/token/{server.api('/acl/token/self')['AccessorID']}", "DELETE")
    wait_for(lambda: server.env()["NOMAD_TOKEN"] != old, "a new token")
    with pytest.raises(OSError, match="403"):
        server.api("/nodes")
    server.variables = server.env()
    assert server.api("/nodes")


def test_an_open_cluster_of_the_release_is_locked_with_its_tasks_running(network):
    server, node, absent = hosts = [network.host() for _ in range(3)]
    for number, host in enumerate(hosts):
        role = (
            f'client {{ servers = ["{server.address}"] }}'
            if number
            else "server { enabled = true }"
        )
        host.configure(
            f'name = "n{number}"\ndata_dir = "{host.data_dir}"\nbind_addr = "0.0.0.0"\n'
            f"client {{ enabled = true }}\n{role}\n{RAW_EXEC}"
        )
        host.start(program=released())
    server.steppe("var", "put", "shared", "key=before")
    server.steppe("job", "run", "-detach", "-", stdin=READER)
    wait_for(lambda: len(running(server, "reader")) == 3, "the tasks")
    before = running(server, "reader")

    for host in hosts:
        if host is node:
            assert "upgrade node n" in server.steppe("cluster", "lock", check=False).stderr
        host.stop()
        host.start()
    assert "cluster lock" in server.refusal("init")
    absent.stop()
    server.steppe("cluster", "lock")
    server.variables = server.env()
    absent.start(wait=False)
    for host in node, absent:
        wait_for((host.data_dir / "cluster/env.json").exists, "its certificate")
        host.variables = host.env()
        host.wait()

    assert running(server, "reader") == before
    nobody = server.variables | {"NOMAD_TOKEN": ""}
    assert "403" in server.run("nomad", "job", "status", env=nobody, check=False).stderr
    server.nomad("var", "put", "-force", "shared", "key=after")
    for host in hosts:
        (file,) = host.data_dir.glob("alloc/*/t/local/out")
        wait_for(lambda file=file: file.read_text() == "after", "the template's new value")
    network.host().join(server)
