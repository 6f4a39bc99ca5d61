"""Intentions: which services may call which."""

import click

from steppe.cli.flags import api_command, shows, switch, together
from steppe.cli.http.client import Client, Document, route
from steppe.cli.show.output import View, say, table


def _named(_: click.Context, __: click.Parameter, text: str) -> str:
    if not text:
        raise click.BadParameter("give a service's name, or *.")
    return text


_pair = together(*(click.argument(name, callback=_named) for name in ("source", "destination")))


@api_command()
@_pair
@switch("deny", "Deny the calls, rather than allow them.")
@shows
def create(client: Client, source: str, destination: str, deny: bool, view: View) -> None:
    """Allow or deny calls from SOURCE to DESTINATION, in place of any intention for that pair.

    Each is NAME, NAMESPACE/NAME, NAMESPACE/* or */*. A bare * is every caller as a source, and
    every service of this namespace as a destination.
    """
    action = "deny" if deny else "allow"
    stored = client.put(route("intention", source, destination), {"Action": action})
    if not view.emit(stored):
        verb = "Created" if stored["CreateIndex"] == stored["ModifyIndex"] else "Replaced"
        say(f"{verb}: {_calls(client, stored)} ({action})")


@api_command()
@shows
def list_intentions(client: Client, view: View) -> None:
    """List the intentions about calls into a namespace. The first that fits a call decides."""
    listed = client.get("/intentions")
    if view.emit(listed):
        return
    rows = [[*_ends(client, each), each["Action"]] for each in listed]
    say(table("Source|Destination|Action", rows) if rows else "No intentions found")


@api_command(failure_code=2)
@_pair
@shows
def check(client: Client, source: str, destination: str, view: View) -> int:
    """Say whether SOURCE may call DESTINATION. Exits with 0 if so, 1 if not, and 2 on an error."""
    verdict = client.get(route("intention", source, destination, "check"))
    if not view.emit(verdict):
        intention = verdict["Intention"]
        reason = f"the intention {_calls(client, intention)}" if intention else "default"
        say(f"{'Allowed' if verdict['Allowed'] else 'Denied'} by {reason}")
    return 0 if verdict["Allowed"] else 1


@api_command()
@_pair
def delete(client: Client, source: str, destination: str) -> None:
    client.delete(route("intention", source, destination))
    say(f"Deleted: {source} => {destination}")


def service_name(client: Client, service: Document) -> str:
    """As it would be typed in the same namespace. A wildcard always says how far it reaches."""
    is_local = service["Namespace"] == (client.namespace or "default") and service["Name"] != "*"
    return str(service["Name"]) if is_local else f"{service['Namespace']}/{service['Name']}"


def _ends(client: Client, intention: Document) -> list[str]:
    return [service_name(client, intention[end]) for end in ("Source", "Destination")]


def _calls(client: Client, intention: Document) -> str:
    return " => ".join(_ends(client, intention))
