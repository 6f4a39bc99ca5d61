"""The `mesh` commands, for the built-in service mesh's proxies and certificate authority."""

from collections.abc import Sequence

from steppe.cli.commands.intention import service_name
from steppe.cli.flags import api_command, output_flags
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, section, short_id, table
from steppe.cli.show.units import timestamp


@api_command()
@output_flags
def status(client: ApiClient, printer: Printer) -> None:
    """Show each proxy, the health of its upstreams, and any configuration that Envoy rejected."""
    proxies = client.get("/mesh/status")
    if printer.emit(proxies):
        return
    if not proxies:
        echo("No proxies found")
        return
    named = [
        ([service_name(client, each["Service"]), short_id(each["AllocID"], printer.verbose)], each)
        for each in proxies
    ]
    rows = ([*name, *_details(proxy, printer.verbose)] for name, proxy in named)
    echo(table("Service|Alloc ID|Node ID|Kind|State|Envoy|Certificate Expires", rows))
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
@output_flags
def list_roots(client: ApiClient, printer: Printer) -> None:
    nothing = "The mesh has no CA yet. It is made for the first job that needs one"
    tables.show_list(client, printer, "/mesh/ca/roots", _roots, nothing)


@api_command()
@output_flags
def rotate(client: ApiClient, printer: Printer) -> None:
    """Replace the mesh's root certificate, without dropping a connection."""
    root = client.put("/mesh/ca/rotate")
    if printer.emit(root):
        return
    echo(_roots([root], printer.verbose))
    if root["State"] == "pending":
        echo('\nIt signs once every proxy trusts it. "steppe mesh ca list" shows when.')


def _details(proxy: Document, verbose: bool) -> list[object]:
    node, expiry = short_id(proxy["NodeID"], verbose), timestamp(proxy["CertificateExpiresAt"])
    return [node, proxy["Kind"], proxy["State"], proxy["EnvoyVersion"], expiry]


def _health(upstream: Document) -> str:
    if not upstream["Instances"]:
        return "no instances"
    return f"{upstream['Healthy']} of {upstream['Instances']} healthy"


def _roots(roots: Sequence[Document], verbose: bool) -> str:
    rows = (
        [short_id(r["ID"], verbose), r["State"], timestamp(r["CreateTime"]), timestamp(r["Until"])]
        for r in roots
    )
    return table("Root|State|Created|Until", rows)
