"""The commands in the tutorial and the guides work, in the order in which the pages give them."""

import pytest

from tests.acceptance.harness import is_reference, need, need_root
from tests.acceptance.manual.reader import Reader
from tests.manual.pages import ROOT, blocks

pytestmark = pytest.mark.skipif(is_reference(), reason="Steppe's own manual")

NOMAD = """
data_dir             = "/var/lib/nomad"
bind_addr            = "10.0.0.2"
disable_update_check = true
server {
  enabled          = true
  bootstrap_expect = 1
}
consul {
  auto_advertise   = false
  server_auto_join = false
}
"""
WEB = """job "web" {
  group "web" {
    update { min_healthy_time = "100ms" }
    task "web" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["3600"]
      }
    }
  }
}"""


@pytest.fixture
def reader(lab):
    return Reader(lab)


def test_the_tutorial(reader):
    need_root()  # the ingress changes its user
    need("envoy")
    reader.follow("tutorial.md")
    reader.type("# On one and two:\n! pgrep -f 'http[.]server|env[o]y'\n")


def test_a_node_that_has_joined_sends_its_user_to_a_server(reader):
    reader.type("""
steppe cluster init -advertise=10.0.0.1
# On two:
said=$(steppe cluster join -advertise=10.0.0.2 TOKEN)
[[ $said == *"run other commands on a server"* && $said != *127.0.0.1* ]]
""")


def test_running_a_cluster(reader):
    need("etcd")
    reader.follow("guides/cluster.md")
    reader.type("test $(steppe server members | grep -cw voter) = 3\n")


def test_locking_upgrading_and_restoring(reader):
    for page in "install", "security", "upgrades", "backup":
        reader.follow(f"guides/{page}.md")
    reader.type("steppe acl policy info developers\n")  # the new server has it from the snapshot


def test_certificates_of_your_own(reader):
    reader.follow("guides/install.md")
    reader.follow("guides/certificates.md")
    reader.type("NOMAD_TOKEN= steppe node status\n", code=1)


def test_an_etcd_of_your_own(reader):
    need("etcd")
    urls = "--{listen,advertise}-client-urls=http://10.0.0.2:2379"
    reader.start("two", f"etcd --data-dir=/var/lib/etcd {urls}", "ready to serve client requests")
    reader.follow("guides/install.md")
    reader.type("steppe var put kept a=b\n")
    reader.follow("guides/etcd.md")
    reader.type("steppe var get kept; test ! -e /var/lib/steppe/server/steppe.db\n")


def test_moving_from_nomad(reader):
    need("nomad")
    (reader.checkout / "nomad.hcl").write_text(NOMAD)
    (reader.checkout / "jobs").mkdir()
    (reader.checkout / "jobs/web.nomad.hcl").write_text(WEB)
    reader.start("two", "nomad agent -config=nomad.hcl", "cluster leadership acquired")
    reader.follow("guides/install.md")
    reader.type("""
        mkdir -p /etc/nomad.d; cp nomad.hcl /etc/nomad.d
        nomad job run -detach -address=http://10.0.0.2:4646 jobs/web.nomad.hcl
    """)
    reader.follow("guides/moving-from-nomad.md")
    assert (reader.checkout / "web.nomad.hcl").read_text().strip() == WEB
    reader.type("/usr/local/bin/nomad job status web | grep running\n")


def test_every_guide_with_commands_is_followed():
    guides = ROOT.glob("docs/guides/*.md")
    with_commands = {it.stem for it in guides if any(b.language == "sh" for b in blocks(it))}
    followed = "install cluster security upgrades backup certificates etcd moving-from-nomad"
    assert with_commands == set(followed.split())
