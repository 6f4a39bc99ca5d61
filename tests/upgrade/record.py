"""Have a release write every kind of record and file, and keep them as its fixtures.

As root, with Docker, Vault, etcd and the CNI plugins installed:

    RELEASED=$PWD/.venv/release/bin/steppe tests/acceptance/sandbox python -m tests.upgrade.record
"""

import contextlib
import gzip
import os
import signal
import subprocess
import tarfile
from pathlib import Path

import msgspec

from tests.acceptance.docker_host import IMAGE, docker_host
from tests.acceptance.harness import Lab, wait_for
from tests.acceptance.vault_server import Vault
from tests.acceptance.wired import private_leases
from tests.upgrade.fixtures import FIXTURES

RELEASED = Path(os.environ["RELEASED"])
PYTHON = RELEASED.with_name("python")
# So that etcd holds a snapshot as well as a log, without megabytes of writes.
EAGER_TO_SNAPSHOT = (
    "import steppe.state.etcd.upkeep as upkeep; upkeep.LEAST_LOG_BYTES = 1000; "
    "from steppe.__main__ import main; main()"
)

SHOP = f"""job "shop" {{
  namespace = "team"
  meta {{ owner = "Zoë" }}
  update {{ min_healthy_time = "200ms" }}
  constraint {{
    attribute = "${{node.unique.name}}"
    value     = "n1"
  }}
  group "web" {{
    scaling {{
      min = 1
      max = 3
    }}
    network {{
      mode = "bridge"
      port "http" {{ to = 80 }}
    }}
    service {{
      name     = "shop"
      provider = "nomad"
      port     = "http"
      check {{
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }}
    }}
    task "httpd" {{
      driver = "docker"
      config {{
        image = "{IMAGE}"
        args  = ["sh", "-c", "echo up; exec httpd -f -p 80"]
      }}
      vault {{}}
      template {{
        destination = "secrets/conf"
        data        = <<-END
          {{{{ with secret "secret/data/shop" }}}}{{{{ .Data.data.password }}}}{{{{ end }}}}
          {{{{ with nomadVar "nomad/jobs/shop" }}}}{{{{ .colour }}}}{{{{ end }}}}
        END
      }}
    }}
  }}
}}"""


def plain(name, script, job="", group="", node="n1"):
    return f"""job "{name}" {{
      {job}
      constraint {{
        attribute = "${{node.unique.name}}"
        value     = "{node}"
      }}
      group "g" {{
        {group}
        task "t" {{
          driver = "raw_exec"
          config {{
            command = "/bin/sh"
            args    = ["-c", "{script}"]
          }}
        }}
      }}
    }}"""


IN_THE_MESH = """
network {
  port "http" {}
}
service {
  name     = "meshed"
  provider = "nomad"
  port     = "http"
  connect {
    sidecar_service {}
  }
}"""
JOBS = {
    "shop": SHOP,
    "idle": plain("idle", "exec sleep 3600"),
    "done": plain("done", "true", 'type = "batch"'),
    "nightly": plain("nightly", "true", 'type = "batch"\nperiodic { crons = ["0 3 1 1 *"] }'),
    "meshed": plain("meshed", "exec sleep 3600", group=IN_THE_MESH, node="n2"),
}


def write_records(agent):
    put = agent.api.put
    put("/v1/quota", {"Name": "q", "Limits": [{"Region": "global", "RegionLimit": {"CPU": 9000}}]})
    put("/v1/namespace", {"Name": "team", "Quota": "q", "Description": "Zoë's team"})
    put("/v1/node/pools", {"Name": "spare", "Meta": {"rack": "7"}})
    put("/v1/var/nomad/jobs/shop?namespace=team", {"Items": {"colour": "écru"}})
    put("/v1/acl/policy/readers", {"Rules": 'namespace "team" { policy = "read" }'})
    put("/v1/acl/role", {"Name": "ops", "Policies": [{"Name": "readers"}]})
    put("/v1/acl/token", {"Name": "reader", "Type": "client", "Roles": [{"Name": "ops"}]})
    put("/v1/acl/token/onetime")
    config = {
        "OIDCDiscoveryURL": "https://sso.example.com",
        "OIDCClientID": "steppe",
        "OIDCClientSecret": "of-this-fixture",
        "AllowedRedirectURIs": ["http://localhost:4649/oidc/callback"],
    }
    method = {"Name": "sso", "Type": "OIDC", "TokenLocality": "local", "MaxTokenTTL": "10m"}
    put("/v1/acl/auth-method", method | {"Config": config})
    put("/v1/acl/binding-rule", {"AuthMethod": "sso", "BindType": "role", "BindName": "ops"})
    put("/v1/intention/shop/meshed", {"Action": "deny"})
    put("/v1/client/metadata", {"Meta": {"shelf": "3"}})
    for text in JOBS.values():
        job = put("/v1/jobs/parse", {"JobHCL": text, "Canonicalize": True})
        put("/v1/jobs", {"Job": job, "Submission": {"Source": text, "Format": "hcl2"}})
    for path in "shop/deployment?namespace=team", "meshed/deployment":
        wait_for(lambda p=path: agent.api.get(f"/v1/job/{p}")["Status"] == "successful", path, 90)
    wait_for(lambda: agent.allocs("done", "complete"), "the batch job")
    put("/v1/job/shop/scale?namespace=team", {"Target": {"Group": "web"}, "Message": "looked"})


def pack_directory(host, other, target):
    """The data directory, and the files in memory that its tasks and the other node's have."""
    with tarfile.open(target, "w:gz") as tar:
        for path in sorted(host.data_dir.glob("[sc]*/**/*")):
            if path.is_file():
                tar.add(path, path.relative_to(host.data_dir))
        for agent, name in (host, ".credentials"), (other, "knowledge.json"):
            root = agent.machine.path(agent.data_dir)
            for path in root.glob(f"alloc/*/*/secrets/{name}"):
                tar.add(path, path.relative_to(root))


def dump_etcd(lab, host):
    """Its keys, and the records that the release reads from them."""
    etcd = lab.etcd()
    (extra := host.dir / "etcd.hcl").write_text(f"server {{\n{etcd.block()}}}")
    files = f"-config={host.dir}/agent.hcl", f"-config={extra}"
    subprocess.run([RELEASED, "operator", "etcd", "move", *files, "-to=etcd"], check=True)
    server = lab.agent(
        "s1", client=False, server_config=etcd.block(), program=[PYTHON, "-c", EAGER_TO_SNAPSHOT]
    )
    server.api.put("/v1/var/deleted", {"Items": {"a": "b"}})
    wait_for(lambda: "/steppe/@snapshot" in etcd.contents(), "a snapshot")
    server.api.delete("/v1/var/deleted")
    server.api.put("/v1/var/in-the-log", {"Items": {"a": "b"}})
    server.stop()
    keys = etcd.contents()
    subprocess.run([RELEASED, "operator", "etcd", "move", *files, "-to=sqlite"], check=True)
    database = (host.data_dir / "server/steppe.db").read_bytes()
    return {"key": etcd.key, "keys": keys, "database": database}


def record(lab, stack):
    version = subprocess.check_output([RELEASED, "version"], text=True).split()[1][1:]
    (target := FIXTURES / version).mkdir(parents=True, exist_ok=True)
    vault = Vault(lab.root)
    stack.callback(vault.process.kill)
    config = f"""
    acl {{ enabled = true }}
    vault {{
      enabled = true
      address = "{vault.address}"
      default_identity {{
        aud = ["vault.io"]
        ttl = "1h"
        extra_claims {{ where = "here" }}
      }}
    }}"""
    stack.enter_context(private_leases())
    host = stack.enter_context(docker_host(lab, program=[RELEASED]))
    host.stop()
    with (host.dir / "agent.hcl").open("a") as file:
        file.write(config)
    host.start().use_token(host.api.put("/v1/acl/bootstrap")["SecretID"])
    other = lab.agent("n2", server=False, join=host, program=[RELEASED])
    vault.trust(host)
    vault.store("shop", "of-this-fixture")
    write_records(host)

    (target / "token").write_text(f"{host.token}\n")
    (target / "snapshot.snap").write_bytes(host.api.raw("GET", "/v1/operator/snapshot")[2])
    host.stop(signal.SIGKILL)  # so the databases have their logs beside them
    pack_directory(host, other, target / "data.tar.gz")
    dump = msgspec.msgpack.encode(dump_etcd(lab, host))
    (target / "etcd.msgpack.gz").write_bytes(gzip.compress(dump))


if __name__ == "__main__":
    with contextlib.closing(Lab()) as lab, contextlib.ExitStack() as stack:
        record(lab, stack)
