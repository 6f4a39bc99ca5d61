"""Steppe's own mesh: its proxies and its certificate authority."""

from collections.abc import Sequence

from steppe.cli.commands.intention import service_name
from steppe.cli.flags import api_command, shows
from steppe.cli.http.client import Client, Document
from steppe.cli.show import tables
from steppe.cli.show.output import View, say, section, short, table
from steppe.cli.show.units import timestamp


@api_command()
@shows
def status(client: Client, view: View) -> None:
    """Show each proxy, the health of its upstreams, and any configuration that Envoy rejected."""
    proxies = client.get("/mesh/status")
    if view.emit(proxies):
        return
    if not proxies:
        say("No proxies found")
        return
    named = [
        ([service_name(client, each["Service"]), short(each["AllocID"], view.verbose)], each)
        for each in proxies
    ]
    rows = ([*name, *_facts(proxy, view.verbose)] for name, proxy in named)
    say(table("Service|Alloc ID|Node ID|Kind|State|Envoy|Certificate Expires", rows))
    upstreams = [
        [*name, service_name(client, each["Destination"]), each["Address"], _health(each)]
        for name, proxy in named
        for each in proxy["Upstreams"]
    ]
    rejected = [[*name, reason] for name, proxy in named for reason in proxy["Rejected"]]
    problems = [[*name, proxy["Problem"]] for name, proxy in named if proxy["Problem"]]
    for title, header, found in (
        ("Upstreams", "Upstream|Address|Health", upstreams),
        ("Rejected Configuration", "Reason", rejected),
        ("Problems", "Problem", problems),
    ):
        if found:
            section(title, table(f"Service|Alloc ID|{header}", found))


@api_command()
@shows
def list_roots(client: Client, view: View) -> None:
    nothing = "The mesh has no CA yet. It is made for the first job that needs one"
    tables.show_list(client, view, "/mesh/ca/roots", _roots, nothing)


@api_command()
@shows
def rotate(client: Client, view: View) -> None:
    """Replace the mesh's root certificate, without dropping a connection."""
    root = client.put("/mesh/ca/rotate")
    if view.emit(root):
        return
    say(_roots([root], view.verbose))
    if root["State"] == "pending":
        say('\nIt signs once every proxy trusts it. "steppe mesh ca list" shows when.')


def _facts(proxy: Document, verbose: bool) -> list[object]:
    node, expiry = short(proxy["NodeID"], verbose), timestamp(proxy["CertificateExpiresAt"])
    return [node, proxy["Kind"], proxy["State"], proxy["EnvoyVersion"], expiry]


def _health(upstream: Document) -> str:
    if not upstream["Instances"]:
        return "no instances"
    return f"{upstream['Healthy']} of {upstream['Instances']} healthy"


def _roots(roots: Sequence[Document], verbose: bool) -> str:
    rows = (
        [short(r["ID"], verbose), r["State"], timestamp(r["CreateTime"]), timestamp(r["Until"])]
        for r in roots
    )
    return table("Root|State|Created|Until", rows)
