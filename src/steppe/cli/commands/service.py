"""Services in Steppe's own discovery, and their checks."""

import click

from steppe.cli.flags import api_command, paged, shows, switch
from steppe.cli.http.client import Client, Document, route
from steppe.cli.http.lookup import ALLOCATION, find
from steppe.cli.show.output import View, note_next_page, pairs, say, short, table
from steppe.cli.show.units import SECOND, timestamp
from steppe.model.errors import Invalid

_NONE_FOUND = "No service registrations found"


@api_command()
@shows
def list_services(client: Client, view: View) -> None:
    listed = client.get("/services")
    if view.emit(listed):
        return
    rows = [
        [service["ServiceName"], space["Namespace"], _tags(service)]
        for space in listed
        for service in space["Services"]
    ]
    if not rows:
        say(_NONE_FOUND)
    elif client.namespace == "*":
        say(table("Service Name|Namespace|Tags", rows))
    else:
        say(table("Service Name|Tags", ([name, tags] for name, _, tags in rows)))


@api_command()
@click.argument("name")
@switch("passing", "List only the healthy instances.")
@paged
@shows
def info(client: Client, name: str, passing: bool, page: dict[str, object], view: View) -> None:
    """List the instances of a service. NAME may be the beginning of its name."""
    namespace, name = _complete(client, name)
    answer = client.within(namespace).request(
        "GET", route("service", name), None, passing=passing or None, **page
    )
    if not view.emit(answer.body):
        say(_describe(answer.body, view.verbose) if answer.body else _NONE_FOUND)
    note_next_page(answer.next_token)


@api_command()
@click.argument("name")
@click.argument("instance_id", metavar="ID")
def delete(client: Client, name: str, instance_id: str) -> None:
    """Remove one instance of a service. `service info -verbose` shows the IDs."""
    client.delete(route("service", name, instance_id))
    say("Successfully deleted service registration")


@api_command()
@click.argument("allocation")
@shows
def checks(client: Client, allocation: str, view: View) -> None:
    alloc_id = find(client, ALLOCATION, allocation)["ID"]
    results = client.get(route("client", "allocation", alloc_id, "checks"))
    if not view.emit(results):
        blocks = (pairs(_check_facts(each)) for each in results.values())
        say("\n\n".join([f"Status of {len(results)} Service Checks", *blocks]))


def _complete(client: Client, prefix: str) -> tuple[str, str]:
    """The namespace and the name of the one service that is meant."""
    found = [
        (space["Namespace"], service["ServiceName"])
        for space in client.get("/services", prefix=prefix)
        for service in space["Services"]
        if service["ServiceName"].startswith(prefix)
    ]
    found = [each for each in found if each[1] == prefix] or found
    if len(found) > 1:
        choices = table("Namespace|Service Name", found)
        raise Invalid(f'"{prefix}" matches several services:\n\n{choices}')
    return found[0] if found else (client.namespace, prefix)


def _describe(instances: list[Document], verbose: bool) -> str:
    if verbose:
        return "\n\n".join(pairs(_instance_facts(each)) for each in instances)
    return table("Job ID|Address|Tags|Node ID|Alloc ID|Health", map(_instance_row, instances))


def _instance_row(instance: Document) -> list[object]:
    ids = short(instance["NodeID"]), short(instance["AllocID"])
    return [instance["JobID"], _address(instance), _tags(instance), *ids, instance.get("Health")]


def _instance_facts(instance: Document) -> dict[str, object]:
    return {
        "ID": instance["ID"],
        "Service Name": instance["ServiceName"],
        "Namespace": instance["Namespace"],
        "Job ID": instance["JobID"],
        "Alloc ID": instance["AllocID"],
        "Node ID": instance["NodeID"],
        "Datacenter": instance["Datacenter"],
        "Address": _address(instance),
        "Tags": _tags(instance),
        "Health": instance.get("Health"),
    }


def _check_facts(result: Document) -> dict[str, object]:
    return {
        "ID": result["ID"],
        "Name": result["Check"],
        "Group": result["Group"],
        "Task": result.get("Task") or "(group)",
        "Service": result["Service"],
        "Status": result["Status"],
        "StatusCode": result.get("StatusCode") or None,
        "Mode": result["Mode"],
        "Timestamp": timestamp(result["Timestamp"] * SECOND),
        "Output": result["Output"],
    }


def _address(instance: Document) -> str:
    host, port = instance["Address"], instance["Port"]
    if not port:
        return str(host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _tags(tagged: Document) -> str:
    return f"[{','.join(tagged['Tags'] or ())}]"
