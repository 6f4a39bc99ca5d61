"""`cluster leave` and `cluster remove`."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from steppe.cli.commands.cluster.flags import client_of, machine_flags
from steppe.cli.flags import api_command, argument, command, option, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show.output import echo, echo_err
from steppe.cli.values import duration
from steppe.model.errors import Conflict, SteppeError, Unavailable
from steppe.model.time import SECOND, Duration

if TYPE_CHECKING:
    from steppe.agent.cluster.machine import Machine
    from steppe.agent.config import AgentConfig

_STEP_SECONDS = 120


@api_command()
@argument("name")
def remove(client: ApiClient, name: str) -> None:
    """Remove a machine that cannot run "cluster leave" itself, by its name or its node's ID.

    A node's secret stops working at once, and its work is replaced. A server must be dead.
    """
    removed = client.delete(route("cluster", "machine", name))
    echo(f'{"Server" if removed["Server"] else "Node"} "{name}" has been removed.')


@command()
@switch("force", "Do not ask the cluster: stop the tasks here at once.")
@option("deadline", "How long its work has to move.  [default: 1h]", type=duration, default="1h")
@machine_flags
def leave(machine: "Machine", force: bool, deadline: Duration) -> None:
    """Move this machine's work away, take it out of its cluster, and delete its keys and data.

    A state that no other server is known to have is kept.
    """
    import asyncio

    from steppe.agent.agent import shut_down
    from steppe.agent.cluster import unit

    if not ((config := machine.config()) and config.tls.managed):
        echo("This machine is in no locked cluster.")
        return
    if machine.is_host:
        unit.require_systemd()
    others: list[ApiClient] = []
    if not force:
        try:
            others = _hand_over(machine, config, deadline)
        except SteppeError as error:
            raise Conflict(f"{error}. To leave all the same, give -force") from None
    if machine.is_host:
        unit.stop()
    shut_down(machine.data_dir)
    name = node.id if not config.server and (node := machine.identity()) else config.name
    is_removed = bool(others) and _remove_through(others, name)
    kept = asyncio.run(machine.erase(config, keep_state=bool(config.server) and not is_removed))
    echo("This machine has left its cluster." + (f" Its state is kept in {kept}." if kept else ""))
    if force or (others and not is_removed):
        echo(f'If the cluster lives on, run "steppe cluster remove {config.name}" on a server.')


def _hand_over(machine: "Machine", config: "AgentConfig", deadline: Duration) -> list[ApiClient]:
    """Returns clients for the servers that can remove this machine once its agent has stopped."""
    client, node = client_of(machine), machine.identity()
    servers = client.get("/agent/members")["Members"] if config.server else []
    own_name = f"{config.name}.{config.region}"
    others = [each for each in servers if each["Status"] == "alive" and each["Name"] != own_name]
    if config.server and not others:
        _require_idle(client, node.id if node else "")
        return []
    if node and config.client:
        echo("Moving this machine's work to other nodes ...")
        drain = route("node", node.id, "self-drain")
        client.put(drain, {"Deadline": deadline or -1})
        seconds = max(deadline, 0) / SECOND + _STEP_SECONDS
        _wait(
            lambda: not client.get_with_retry(drain, echo_err).body["Draining"],
            "its drain",
            seconds,
        )
        if not config.server:
            # A running agent would dial again once it is removed, and both ends would warn of that.
            if server := _reachable_server(client, config, drain):
                return [server]
            client.delete(route("cluster", "machine", node.id))
    if config.server:
        client.put(route("cluster", "server", config.name, "retire"))
        _wait(lambda: _etcd_role(client) == "none", "the handover of its etcd member")
    return [_on_rpc_port(client, _rpc_address(each), config.region) for each in others]


def _reachable_server(own: ApiClient, config: "AgentConfig", probe: str) -> ApiClient | None:
    configured = config.client.servers if config.client else ()
    for address in dict.fromkeys([*own.get("/status/peers"), *configured]):
        with contextlib.suppress(SteppeError):
            (server := _on_rpc_port(own, address, config.region)).get(probe)
            return server
    return None


def _require_idle(client: ApiClient, own_node: str) -> None:
    nodes = [each for each in client.get("/nodes") if each["ID"] != own_node]
    jobs = [each for each in client.get("/jobs", namespace="*") if each["Status"] != "dead"]
    if nodes or jobs:
        raise Conflict(
            f"this is the last server, with {len(nodes)} other nodes and {len(jobs)} jobs"
        )


def _etcd_role(client: ApiClient) -> str:
    return str(client.get("/agent/self")["member"]["Tags"].get("etcd", "none"))


def _rpc_address(server: Document) -> str:
    host = f"[{server['Addr']}]" if ":" in server["Addr"] else server["Addr"]
    return f"{host}:{server['Tags']['port']}"


def _on_rpc_port(own: ApiClient, address: str, region: str) -> ApiClient:
    tls = own.tls._replace(tls_server_name=f"server.{region}.nomad")
    return ApiClient(f"https://{address}", token=own.token, tls=tls)


def _remove_through(servers: list[ApiClient], name: str) -> bool:
    """They refuse while this server's lease lasts, and during an election."""
    deadline = time.monotonic() + _STEP_SECONDS / 4
    while time.monotonic() < deadline:
        for server in servers:
            try:
                server.delete(route("cluster", "machine", name))
            except SteppeError:
                time.sleep(0.25)
            else:
                return True
    return False


def _wait(is_over: Callable[[], bool], what: str, seconds: float = _STEP_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not is_over():
        if time.monotonic() > deadline:
            raise Unavailable(f"{what} has not ended in time")
        time.sleep(0.25)
