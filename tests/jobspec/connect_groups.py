"""Jobs with a `connect` block, as the server stores them and as a node gets them."""

from steppe.jobspec.admit import admit
from tests.jobspec.build import document

BRIDGE = 'network { mode = "bridge" }'
SIDECAR = "sidecar_service { }"


def service(connect=SIDECAR, extra='port = "9000"', name="api"):
    return f'service {{ name = "{name}"; {extra}; connect {{ {connect} }} }}'


def proxy(body):
    return f"sidecar_service {{ proxy {{ {body} }} }}"


def upstream(name, port, extra=""):
    return f'upstreams {{ destination_name = "{name}"; local_bind_port = {port}; {extra} }}'


def stored(*blocks, network=BRIDGE):
    return admit(document(group=";".join([network, *blocks])), namespace="", region="")[0]
