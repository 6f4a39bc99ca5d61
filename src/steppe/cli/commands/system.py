"""Small commands about agents and the cluster, such as `version` and `server members`."""

from steppe import NOMAD_VERSION, __version__
from steppe.cli.flags import api_command, argument, command, output_flags, switch, ui_flag
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import Printer, echo, sorted_pairs
from steppe.cli.show.tables import columns


@command()
@output_flags
def version(printer: Printer) -> None:
    if not printer.emit({"Version": __version__, "NomadVersion": NOMAD_VERSION}):
        echo(f"Steppe v{__version__} (follows Nomad v{NOMAD_VERSION})")


@api_command()
@output_flags
def agent_info(client: ApiClient, printer: Printer) -> None:
    agent = client.get("/agent/self")
    if printer.emit(agent):
        return
    for part, figures in sorted(agent["stats"].items()):
        echo(part)
        for line in sorted_pairs(figures).splitlines():
            echo(f"  {line}")


@api_command()
@switch("detailed", "The same as -verbose.")
@output_flags
@ui_flag()
def members(client: ApiClient, detailed: bool, printer: Printer) -> None:
    servers = sorted(client.get("/agent/members")["Members"], key=lambda each: each["Name"])
    if not printer.emit(servers):
        leader = client.get("/status/leader", stale=True)
        echo(columns(_member_row(each, leader, detailed or printer.verbose) for each in servers))


def _member_row(member: Document, leader: str, verbose: bool) -> dict[str, object]:
    tags = member["Tags"]
    host, _, port = leader.rpartition(":")
    return {
        "Name": member["Name"],
        "Address": member["Addr"],
        "Port": member["Port"],
        "Status": member["Status"],
        "Leader": (host.strip("[]"), port) == (member["Addr"], tags.get("port")),
        "Etcd": tags.get("etcd"),
        "Build": tags.get("build", ""),
        "Datacenter": tags.get("dc", ""),
        "Region": tags.get("region", ""),
        "Tags": ",".join(map("=".join, sorted(tags.items()))) if verbose else None,
    }


@api_command()
@argument("name")
def force_leave(client: ApiClient, name: str) -> None:
    client.put("/agent/force-leave", node=name)
    echo(f'Forgot server "{name}"')


@api_command()
@argument("addresses", multiple=True)
@switch("servers", "List the servers.")
@switch("update-servers", "Have the node dial ADDRESSES, until its agent restarts.")
def node_config(
    client: ApiClient, addresses: tuple[str, ...], servers: bool, update_servers: bool
) -> None:
    if servers == update_servers:
        raise UsageError("Pass -servers or -update-servers.")
    if update_servers:
        client.put("/agent/servers", address=addresses)
    for address in client.get("/agent/servers"):
        echo(address)


@api_command()
def gc(client: ApiClient) -> None:
    client.put("/system/gc")


@api_command()
def reconcile_summaries(client: ApiClient) -> None:
    client.put("/system/reconcile/summaries")
