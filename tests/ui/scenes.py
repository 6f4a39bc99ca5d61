"""Jobs and events for the UI to show."""

import json
import signal

from tests.live import wait_for

IMPATIENT = 'server { min_heartbeat_ttl = "2s", heartbeat_grace = "2s" }'


def job(name, *, head="", group="", image="1.4.2", script="exec sleep 3600", memory=64):
    return f"""job "{name}" {{
  {head}

  group "app" {{
    {group}

    task "server" {{
      driver = "raw_exec"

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
