"""`cluster token`, `cluster env` and `cluster lock`."""

import contextlib
import shlex
import time
from typing import TYPE_CHECKING

from steppe.cli.commands.cluster.flags import client_of, machine_flags, variables_of
from steppe.cli.flags import api_command, command, option, switch
from steppe.cli.http.client import AgentUnreachable, ApiClient, ApiError
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import echo, echo_err
from steppe.cli.values import Integer, duration
from steppe.model.errors import Invalid, SteppeError, Unavailable
from steppe.model.time import DAY, HOUR, SECOND, Duration

if TYPE_CHECKING:
    from steppe.agent.cluster.machine import Machine

DEFAULT_TTL = HOUR

_LONGEST_TTL = 30 * DAY
_MOST_USES = 10_000
_LOCK_SECONDS = 120


@command()
@switch("server", "For a server. Whoever has it can take over the cluster.")
@option("ttl", "How long it is valid.  [default: 1h]", type=duration)
@option("uses", "How many machines may use it.", type=Integer(1, _MOST_USES), default=1)
@machine_flags
def token(machine: "Machine", server: bool, ttl: Duration | None, uses: int) -> None:
    """On a server, print a token for "steppe cluster join"."""
    if ttl is not None and not SECOND <= ttl <= _LONGEST_TTL:
        raise UsageError("-ttl must be from 1s to 720h.")
    echo(new_token(machine, for_server=server, ttl=ttl or DEFAULT_TTL, uses=uses))


def new_token(machine: "Machine", *, for_server: bool, ttl: Duration, uses: int = 1) -> str:
    from steppe.protocol.join_token import JoinToken

    client, config = client_of(machine), machine.config()
    if not (config and (secrets := machine.files.secrets())):
        raise Invalid("this machine is a node: run this on a server")
    servers = [str(config.advertised_rpc)]
    with contextlib.suppress(SteppeError):  # its agent need not be running
        servers += client.get("/agent/servers")
    issued = JoinToken.issue(
        secrets.authority,
        tuple(dict.fromkeys(servers)),
        for_server=for_server,
        expires=time.time_ns() + ttl,
        uses=uses,
    )
    return str(issued)


@command()
@machine_flags
def env(machine: "Machine") -> None:
    """Print what nomad and Terraform need to use the cluster: eval "$(steppe cluster env)"."""
    for name, value in (variables := variables_of(machine)).items():
        echo(f"export {name}={shlex.quote(value)}")
    if "NOMAD_TOKEN" not in variables:
        echo_err("A node has no token of the operator: set NOMAD_TOKEN yourself.")


@api_command()
def lock(client: ApiClient) -> None:
    """Turn on TLS and ACLs on every agent of a running cluster. No task is disturbed."""
    client.put("/cluster/lock")
    deadline = time.monotonic() + _LOCK_SECONDS
    while client.url.scheme == "http" and not _demands_tls(client):
        if time.monotonic() > deadline:
            raise Unavailable(f"the agent at {client.address} is not locked yet: see its log")
        time.sleep(0.25)
    echo("The cluster is locked. Each node gets its certificate as it next connects.")
    echo('On a server, "steppe cluster env" now prints the address, the CA and a token.')


def _demands_tls(client: ApiClient) -> bool:
    try:
        client.get("/agent/health")
    except (ApiError, AgentUnreachable) as error:
        return "speaks TLS" in str(error)
    return False
