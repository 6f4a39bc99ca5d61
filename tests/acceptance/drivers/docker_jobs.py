"""Job files for the tests of the docker driver, and a way to fetch the page that they serve."""

from tests.acceptance.docker_host import IMAGE
from tests.acceptance.harness import HOST_IP, Api, wait_for

SERVE = "echo $GREETING > /local/index.html; exec httpd -f -p 8080 -h /local"


def task(name, script, image=IMAGE, config=""):
    return f"""
task "{name}" {{
  driver       = "docker"
  kill_timeout = "1s"
  env {{
    GREETING = "hello-${{NOMAD_TASK_NAME}}"
  }}
  resources {{
    memory = 64
  }}
  config {{
    image   = "{image}"
    command = "sh"
    args    = ["-c", <<EOT
{script}
EOT
    ]
    {config}
  }}
}}"""


def job(name, *blocks, type="service"):
    body = "\n".join(blocks)
    return f'job "{name}" {{\ntype = "{type}"\ngroup "g" {{\n{body}\n}}\n}}'


def network(mode):
    return f'network {{\nmode = "{mode}"\nport "http" {{ to = 8080 }}\n}}'


def page(host, alloc, timeout=30):
    resources = host.api.get(f"/v1/allocation/{alloc['ID']}")["AllocatedResources"]
    server = Api(f"http://{HOST_IP}:{resources['Shared']['Ports'][0]['Value']}")
    return wait_for(lambda: server.raw("GET", "/", timeout=3)[2], "page", timeout).decode().strip()
