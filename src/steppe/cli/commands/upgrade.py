"""`steppe operator upgrade`."""

from steppe.cli.flags import api_command, output_flags
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show.output import Printer, echo, pairs, section, short_id, table

_VERSION = "steppe.version"


@api_command()
@output_flags
def status(client: ApiClient, printer: Printer) -> None:
    """Show the release of each server and node, and what an upgrade still waits for."""
    found = client.get_if_present("/operator/upgrade") or _from_first_release(client)
    if printer.emit(found):
        return
    stored, newest = found["Format"], found["NewestFormat"]
    details = {
        "Newest Release": found["Version"],
        "Stored Format": stored if stored == newest else f"{stored}, to become {newest}",
        "Disabled Features": ", ".join(found["DisabledFeatures"]) or None,
    }
    echo(pairs(details))
    servers = [(each["Name"], each["Version"], each["Status"]) for each in found["Servers"]]
    section("Servers", table("Name|Release|Status", servers))
    nodes = [
        (short_id(each["ID"], printer.verbose), each["Name"], each["Version"], each["Status"])
        for each in found["Nodes"]
    ]
    section("Nodes", table("ID|Name|Release|Status", nodes) if nodes else "None.")
    section("Waiting For", "\n".join(found["Waiting"]) or "Nothing.")


def _from_first_release(client: ApiClient) -> Document:
    """Build the upgrade status from lists of agents, since a 0.1.0 server lacks the route."""
    servers = [
        {
            "Name": each["Name"].removesuffix(f".{each['Tags']['region']}"),
            "Version": each["Tags"]["build"],
            "Status": each["Status"],
            "ID": "",
        }
        for each in client.get("/agent/members")["Members"]
    ]
    whole = (client.get(route("node", each["ID"])) for each in client.get("/nodes"))
    nodes = [
        {key: each[key] for key in ("Name", "Status", "ID")}
        | {"Version": each["Attributes"].get(_VERSION, "")}
        for each in whole
    ]
    newest = max(each["Version"] for each in (*servers, *nodes))
    waiting = [
        f"{role} {each['Name']} runs {each['Version']}: upgrade it to {newest}."
        for role, agents in (("Server", servers), ("Node", nodes))
        for each in agents
        if each["Version"] != newest
    ]
    return {
        "Version": newest,
        "Format": 1,
        "NewestFormat": 1,
        "DisabledFeatures": [],
        "Waiting": waiting,
        "Servers": servers,
        "Nodes": nodes,
    }
