"""The `intention` commands. An intention allows or denies calls between two services."""

from steppe.cli.flags import api_command, argument, combine, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show.output import Printer, echo, table


def _require_name(text: str) -> str:
    if not text:
        raise ValueError("give a service's name, or *.")
    return text


_pair = combine(*(argument(name, type=_require_name) for name in ("source", "destination")))


@api_command()
@_pair
@switch("deny", "Deny the calls, rather than allow them.")
@output_flags
def create(client: ApiClient, source: str, destination: str, deny: bool, printer: Printer) -> None:
    """Allow or deny calls from SOURCE to DESTINATION, in place of any intention for that pair.

    Each is NAME, NAMESPACE/NAME, NAMESPACE/* or */*. A bare * is every caller as a source, and
    every service of this namespace as a destination.
    """
    action = "deny" if deny else "allow"
    stored = client.put(route("intention", source, destination), {"Action": action})
    if not printer.emit(stored):
        verb = "Created" if stored["CreateIndex"] == stored["ModifyIndex"] else "Replaced"
        echo(f"{verb}: {_describe(client, stored)} ({action})")


@api_command()
@output_flags
def list_intentions(client: ApiClient, printer: Printer) -> None:
    """List the intentions about calls into a namespace. The first that fits a call decides."""
    listed = client.get("/intentions")
    if printer.emit(listed):
        return
    rows = [[*_ends(client, each), each["Action"]] for each in listed]
    echo(table("Source|Destination|Action", rows) if rows else "No intentions found")


@api_command(failure_code=2)
@_pair
@output_flags
def check(client: ApiClient, source: str, destination: str, printer: Printer) -> int:
    """Say whether SOURCE may call DESTINATION. Exits with 0 if so, 1 if not, and 2 on an error."""
    verdict = client.get(route("intention", source, destination, "check"))
    if not printer.emit(verdict):
        intention = verdict["Intention"]
        reason = f"the intention {_describe(client, intention)}" if intention else "default"
        echo(f"{'Allowed' if verdict['Allowed'] else 'Denied'} by {reason}")
    return 0 if verdict["Allowed"] else 1


@api_command()
@_pair
def delete(client: ApiClient, source: str, destination: str) -> None:
    client.delete(route("intention", source, destination))
    echo(f"Deleted: {source} => {destination}")


def service_name(client: ApiClient, service: Document) -> str:
    """A service's name as a user would type it. A wildcard always has its namespace."""
    is_local = service["Namespace"] == (client.namespace or "default") and service["Name"] != "*"
    return str(service["Name"]) if is_local else f"{service['Namespace']}/{service['Name']}"


def _ends(client: ApiClient, intention: Document) -> list[str]:
    return [service_name(client, intention[end]) for end in ("Source", "Destination")]


def _describe(client: ApiClient, intention: Document) -> str:
    return " => ".join(_ends(client, intention))
