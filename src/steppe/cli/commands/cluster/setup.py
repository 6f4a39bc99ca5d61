"""`cluster init` and `cluster join`."""

import ipaddress
import shlex
import sys
import time
from typing import TYPE_CHECKING

from steppe.cli.commands.cluster.access import DEFAULT_TTL, new_token
from steppe.cli.commands.cluster.flags import client_of, new_machine_flags
from steppe.cli.flags import argument, combine, command, option, switch
from steppe.cli.show.output import echo
from steppe.model.errors import SteppeError, Unavailable

if TYPE_CHECKING:
    from steppe.agent.cluster.machine import Machine

_READY_SECONDS = 180
_NODE_IS_READY = "Its agent is ready. A node has no API token, so run other commands on a server."


def _ip_address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        address = None
    if not address or address.is_unspecified or address.is_multicast:
        raise ValueError(f'"{text}" is not an address of one machine, such as 10.0.0.1.')
    return str(address)


_identity_flags = combine(
    option(
        "advertise",
        "The address at which other machines reach this one.",
        metavar="IP",
        type=_ip_address,
    ),
    option("name", "This machine's name.  [default: its host name]"),
    new_machine_flags,
)


@command()
@_identity_flags
def init(machine: "Machine", advertise: str | None, name: str | None) -> None:
    """Make this machine a server and a node, with TLS and ACLs on. To repeat it is harmless."""
    from steppe.agent.cluster import joining, unit

    if machine.is_host:
        unit.require_systemd()
    is_new = joining.init(machine, name, advertise)
    echo(
        "This machine is "
        + ("the first server of a new cluster." if is_new else "a server already.")
    )
    _start(machine, has_changed=is_new)
    root = "" if machine.is_host else f" -root={shlex.quote(str(machine.config_dir.parents[1]))}"
    echo("\nTo add a node, run this on it within an hour:\n")
    echo(f"  steppe cluster join {new_token(machine, for_server=False, ttl=DEFAULT_TTL)}\n")
    echo(f'Each further node needs a token of its own, from "steppe cluster token{root}".')
    echo('For high availability, add two servers: give "-server" to both commands.')
    echo(f'For nomad and Terraform, run: eval "$(steppe cluster env{root})"')


@command()
@argument("token")
@switch("server", "Be a server as well as a node.")
@_identity_flags
def join(
    machine: "Machine", token: str, server: bool, advertise: str | None, name: str | None
) -> None:
    """Add this machine to a cluster, with a token from "steppe cluster token" on a server.

    "-" reads the token from standard input, where other users cannot see it. A new server takes
    the place of a dead one. To repeat the command is harmless.
    """
    import asyncio

    from steppe.agent.cluster import joining, unit
    from steppe.protocol.join_token import JoinToken

    parsed = JoinToken.parse(sys.stdin.read() if token == "-" else token)
    if machine.is_host:
        unit.require_systemd()
    is_new = asyncio.run(joining.join(machine, parsed, name, advertise, as_server=server))
    role = "server" if server else "node"
    echo(f"This machine has joined as a {role}." if is_new else "This machine has joined already.")
    _start(machine, has_changed=is_new)


def _start(machine: "Machine", *, has_changed: bool) -> None:
    from steppe.agent.cluster import unit

    if not machine.is_host:
        echo(f"Start its agent with: steppe agent -config={shlex.quote(str(machine.config_dir))}")
        return
    unit.start(has_changed=has_changed)
    client, deadline = client_of(machine), time.monotonic() + _READY_SECONDS
    while True:
        try:
            client.get("/agent/health")
        except SteppeError as error:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f'the agent is not ready: {error}. See "steppe doctor" and '
                    '"journalctl -u steppe", and then repeat this command'
                ) from None
            time.sleep(0.25)
        else:
            is_server = (config := machine.config()) and config.server
            echo(f"Its agent is ready at {client.address}." if is_server else _NODE_IS_READY)
            return
