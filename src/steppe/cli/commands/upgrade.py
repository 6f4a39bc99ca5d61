"""`steppe operator upgrade`."""

from steppe.cli.flags import api_command, shows
from steppe.cli.http.client import Client, Document, route
from steppe.cli.show.output import View, pairs, say, section, short, table

_VERSION = "steppe.version"


@api_command()
@shows
def status(client: Client, view: View) -> None:
    """Show the release of each server and node, and what an upgrade still waits for."""
    found = client.get_if_present("/operator/upgrade") or _from_first_release(client)
    if view.emit(found):
        return
    stored, newest = found["Format"], found["NewestFormat"]
    facts = {
        "Newest Release": found["Version"],
        "Stored Format": stored if stored == newest else f"{stored}, to become {newest}",
        "Disabled Features": ", ".join(found["DisabledFeatures"]) or None,
    }
    say(pairs(facts))
    servers = [(each["Name"], each["Version"], each["Status"]) for each in found["Servers"]]
    section("Servers", table("Name|Release|Status", servers))
    nodes = [
        (short(each["ID"], view.verbose), each["Name"], each["Version"], each["Status"])
        for each in found["Nodes"]
    ]
    section("Nodes", table("ID|Name|Release|Status", nodes) if nodes else "None.")
    section("Waiting For", "\n".join(found["Waiting"]) or "Nothing.")


def _from_first_release(client: Client) -> Document:
    """A server of 0.1.0 has no such route, but it knows the release of every agent."""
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
