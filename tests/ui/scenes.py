"""Jobs and events for the UI to show."""

import contextlib
import http.client
import json
import signal
import sys
from pathlib import Path

from tests.auth.issuer import CLIENT_ID, CLIENT_SECRET
from tests.live import wait_for

IMPATIENT = 'server { min_heartbeat_ttl = "2s", heartbeat_grace = "2s" }'


def job(name, *, head="", group="", task="", image="1.4.2", script="exec sleep 3600", memory=64):
    return f"""job "{name}" {{
  {head}

  group "app" {{
    {group}

    task "server" {{
      driver = "raw_exec"
      {task}
      env {{
        RELEASE = "{image}"
      }}

      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}

      resources {{
        memory = {memory}
      }}
    }}
  }}
}}
"""


def caller(name, port, *destinations):
    upstreams = "".join(
        f'upstreams {{\n destination_name = "{each}"\n local_bind_port = {port + offset}\n}}\n'
        for offset, each in enumerate(destinations)
    )
    connect = f"connect {{\n sidecar_service {{\n proxy {{\n {upstreams} }}\n }}\n }}"
    return job(name, group=f'service {{\n name = "{name}"\n provider = "nomad"\n {connect}\n }}')


def web_server(name, *, service="", **options):
    """Its service has an HTTP check, and whatever else is given."""
    group = f"""network {{
      port "http" {{}}
    }}
    update {{ min_healthy_time = "100ms" }}
    service {{
      name     = "{name}"
      provider = "nomad"
      port     = "http"
      {service}
      check {{
        type     = "http"
        path     = "/up"
        interval = "1s"
        timeout  = "1s"
      }}
    }}
    {options.pop("group", "")}"""
    serve = f'exec {sys.executable} -um http.server -b 127.0.0.1 "$NOMAD_PORT_http"'
    return job(name, group=group, script=f'cd "$NOMAD_TASK_DIR"; touch up; {serve}', **options)


def ingress_on(port, https_port):
    """A node whose ingress and tasks are on loopback."""
    ports = f"http_port = {port}, https_port = {https_port}"
    ingress = f'ingress {{ enabled = true, on_demand = true, address = "127.0.0.1", {ports} }}\n'
    return ingress + 'client { network_interface = "lo" }\n'


def request_page(port, host):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as server:
        server.request("GET", "/", headers={"Host": host})
        server.getresponse().read()


def workflow(name, **steps):
    """Each step is its script, and then the steps that it depends on."""

    def group(step, script, *earlier):
        needs = "".join(f'depends_on {{ group = "{each}" }}\n' for each in earlier)
        once = "restart { attempts = 0 }\nreschedule { attempts = 0 }"
        config = f'config {{\ncommand = "/bin/sh"\nargs = ["-c", {json.dumps(script)}]\n}}'
        task = f'task "main" {{\ndriver = "raw_exec"\n{config}\n}}'
        return f'group "{step}" {{\n{needs}{once}\n{task}\n}}\n'

    groups = "".join(group(step, *rest) for step, rest in steps.items())
    return f'job "{name}" {{\ntype = "batch"\n{groups}}}'


def make_volumes(agent, folder):
    """A host volume, and a volume of the CSI plugin in `tests/csi`."""
    folder.mkdir()
    serve = f"cd {Path(__file__).parents[2]}; exec {sys.executable} -m tests.csi.plugin"
    block = 'csi_plugin {\nid = "test"\ntype = "monolith"\n}'
    head = 'type = "system"\nconstraint {\nattribute = "${node.unique.name}"\nvalue = "%s"\n}'
    script = f"{serve} {folder} {agent.name} '{{}}'"
    run(agent, job("plugin", head=head % agent.name, task=block, script=script))
    modes = [{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]
    volume = {"Name": "uploads", "PluginID": "mkdir", "RequestedCapabilities": modes}
    agent.put("/v1/volume/host/create", {"Volume": volume})
    wait_for(lambda: agent.get("/v1/plugin/csi/test")["ControllersHealthy"], "a healthy plugin")
    volume |= {"ID": "orders", "Name": "orders", "PluginID": "test"}
    agent.put("/v1/volume/csi/orders/create", {"Volumes": [volume]})


def allow_oidc(agent, provider, name="sso"):
    """Whoever the provider knows gets a management token."""
    config = {
        "OIDCDiscoveryURL": provider.url,
        "OIDCClientID": CLIENT_ID,
        "OIDCClientSecret": CLIENT_SECRET,
        "OIDCEnablePKCE": True,
        "AllowedRedirectURIs": [f"{agent.address}/ui/settings/tokens"],
    }
    method = {"Name": name, "Type": "OIDC", "TokenLocality": "local", "MaxTokenTTL": "10m"}
    agent.put("/v1/acl/auth-method", method | {"Config": config})
    agent.put("/v1/acl/binding-rule", {"AuthMethod": name, "BindType": "management"})


def run(agent, source):
    parsed = agent.put("/v1/jobs/parse", {"JobHCL": source})
    agent.put("/v1/jobs", {"Job": parsed, "Submission": {"Source": source, "Format": "hcl2"}})


def partition(server, node):
    """Freeze a node until its allocation has been replaced, and then let it come back."""
    group = """count = 2
    update { min_healthy_time = "1s" }
    reschedule { delay = "5s" }
    spread { attribute = "${node.unique.name}" }
    disconnect {
      lost_after = "1h"
      reconcile  = "keep_original"
    }"""
    run(server, job("ledger", group=group))
    server.running("ledger", 2)
    wait_for(lambda: server.get("/v1/job/ledger")["Stable"], "stable ledger")
    node.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: server.allocs("ledger", "unknown"), "disconnect")
        server.running("ledger", 2)
    finally:
        node.process.send_signal(signal.SIGCONT)
    wait_for(lambda: server.allocs("ledger", "complete"), "survivor")
