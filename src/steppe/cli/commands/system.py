"""Commands about agents and the cluster as a whole."""

import click

from steppe import NOMAD_VERSION, __version__
from steppe.cli.flags import api_command, command, shows, switch
from steppe.cli.http.client import Client, Document
from steppe.cli.show.output import View, say, sorted_pairs
from steppe.cli.show.tables import columns


@command()
@shows
def version(view: View) -> None:
    if not view.emit({"Version": __version__, "NomadVersion": NOMAD_VERSION}):
        say(f"Steppe v{__version__} (follows Nomad v{NOMAD_VERSION})")


@api_command()
@shows
def agent_info(client: Client, view: View) -> None:
    agent = client.get("/agent/self")
    if view.emit(agent):
        return
    for part, figures in sorted(agent["stats"].items()):
        say(part)
        for line in sorted_pairs(figures).splitlines():
            say(f"  {line}")


@api_command()
@shows
def members(client: Client, view: View) -> None:
    servers = sorted(client.get("/agent/members")["Members"], key=lambda each: each["Name"])
    if not view.emit(servers):
        leader = client.get("/status/leader", stale=True)
        say(columns(_member_row(each, leader, view.verbose) for each in servers))


def _member_row(member: Document, leader: str, verbose: bool) -> dict[str, object]:
    tags = member["Tags"]
    host, _, port = leader.rpartition(":")
    return {
        "Name": member["Name"],
        "Address": member["Addr"],
        "Port": member["Port"],
        "Status": member["Status"],
        "Leader": (host.strip("[]"), port) == (member["Addr"], tags.get("port")),
        "Build": tags.get("build", ""),
        "Datacenter": tags.get("dc", ""),
        "Region": tags.get("region", ""),
        "Tags": ",".join(map("=".join, sorted(tags.items()))) if verbose else None,
    }


@api_command()
@click.argument("name")
def force_leave(client: Client, name: str) -> None:
    client.put("/agent/force-leave", node=name)
    say(f'Forgot server "{name}"')


@api_command()
@switch("stale", "Take this server's word, even if there is no leader.")
@shows
def list_peers(client: Client, view: View, stale: bool) -> None:
    peers = client.get("/operator/raft/configuration", stale=stale or None)["Servers"]
    if not view.emit(peers):
        say(columns(map(_peer_row, peers)))


def _peer_row(peer: Document) -> dict[str, object]:
    state = "leader" if peer["Leader"] else "follower"
    return {"Node": peer["Node"], "Address": peer["Address"], "State": state}


@api_command()
@switch("servers", "List the servers.")
def node_config(client: Client, servers: bool) -> None:
    """List the servers that the agent knows. To change them, edit client.servers and restart it."""
    if not servers:
        raise click.UsageError("Pass -servers.")
    for address in client.get("/agent/servers"):
        say(address)


@api_command()
def gc(client: Client) -> None:
    client.put("/system/gc")
