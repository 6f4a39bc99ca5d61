"""`job init`."""

import re
from pathlib import Path

from steppe.cli.files.sources import write_new
from steppe.cli.flags import argument, command, switch
from steppe.cli.show.output import echo

_EXAMPLE = """\
# Run this with "steppe job run FILE". "steppe job plan FILE" previews a change.
job "example" {
  # A service runs until it is stopped. A "batch" job runs to its end, a "system" job on every node.
  type = "service"

  # The tasks of a group run together on one node. Each copy of a group is an allocation.
  group "web" {
    count = 1

    # The node picks a free port. To fix it, write: port "http" { static = 8080 }
    network {
      port "http" {}
    }

    # A new version replaces one copy at a time, and is undone if it does not become healthy.
    update {
      max_parallel     = 1
      min_healthy_time = "2s"
      auto_revert      = true
    }

    task "server" {
      # raw_exec runs a program of the node, with no isolation.
      driver = "raw_exec"

      config {
        command = "python3"
        args = [
          "-m", "http.server", "--directory", "local",
          "--bind", "${NOMAD_IP_http}", "${NOMAD_PORT_http}",
        ]
      }

      # What the scheduler sets aside for the task, in MHz and MiB.
      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
"""
_IN_MESH = """\
    # Other services reach it through its proxy, with mutual TLS, by naming it in their upstreams.
    service {
      name     = "example"
      provider = "nomad"
      port     = "http"

      connect {
        sidecar_service {}
      }
    }
"""


@command()
@argument("path", default="example.nomad.hcl", type=Path)
@switch("short", "Leave out the comments.", to="brief")
@switch("connect", "Put the service in the mesh.")
def init(path: Path, brief: bool, connect: bool) -> None:
    text = _EXAMPLE
    if connect:
        text = text.replace('    task "server"', f'{_IN_MESH}\n    task "server"')
        text = text.replace("${NOMAD_IP_http}", "127.0.0.1")
    write_new(path, re.sub(r"(?m)^ *#.*\n", "", text) if brief else text)
    echo(f"Example job file written to {path}")
