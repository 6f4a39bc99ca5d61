"""The `service` commands and `alloc checks`, for the built-in service discovery."""

from steppe.cli.flags import api_command, argument, option, output_flags, paging_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import ALLOCATION, find
from steppe.cli.show.output import Printer, echo, note_next_page, pairs, short_id, table
from steppe.cli.show.units import SECOND, timestamp
from steppe.model.errors import Invalid

_NONE_FOUND = "No service registrations found"


@api_command()
@option("name", "Only the services whose names begin with this.", default="")
@output_flags
def list_services(client: ApiClient, name: str, printer: Printer) -> None:
    listed = [
        space | {"Services": [it for it in space["Services"] if it["ServiceName"].startswith(name)]}
        for space in client.get("/services")
    ]
    if printer.emit(listed):
        return
    rows = [
        [service["ServiceName"], space["Namespace"], _tags(service)]
        for space in listed
        for service in space["Services"]
    ]
    if not rows:
        echo(_NONE_FOUND)
    elif client.namespace == "*":
        echo(table("Service Name|Namespace|Tags", rows))
    else:
        echo(table("Service Name|Tags", ([name, tags] for name, _, tags in rows)))


@api_command()
@argument("name")
@switch("passing", "List only the healthy instances.")
@paging_flags
@output_flags
def info(
    client: ApiClient, name: str, passing: bool, page: dict[str, object], printer: Printer
) -> None:
    """List the instances of a service. NAME may be the beginning of its name."""
    namespace, name = _resolve_prefix(client, name)
    answer = client.scoped(namespace).request(
        "GET", route("service", name), None, passing=passing or None, all=True, **page
    )
    if not printer.emit(answer.body):
        echo(_describe(answer.body, printer.verbose) if answer.body else _NONE_FOUND)
    note_next_page(answer.next_token)


@api_command()
@argument("name")
@argument("instance_id", metavar="ID")
def delete(client: ApiClient, name: str, instance_id: str) -> None:
    """Remove one instance of a service. `service info -verbose` shows the IDs."""
    client.delete(route("service", name, instance_id))
    echo("Successfully deleted service registration")


@api_command()
@argument("allocation")
@output_flags
def checks(client: ApiClient, allocation: str, printer: Printer) -> None:
    alloc_id = find(client, ALLOCATION, allocation)["ID"]
    results = client.get(route("client", "allocation", alloc_id, "checks"))
    if not printer.emit(results):
        blocks = (pairs(_check_details(each)) for each in results.values())
        echo("\n\n".join([f"Status of {len(results)} Service Checks", *blocks]))


def _resolve_prefix(client: ApiClient, prefix: str) -> tuple[str, str]:
    """The namespace and the name of the one service that starts with `prefix`."""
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
        return "\n\n".join(pairs(_instance_details(each)) for each in instances)
    return table("Job ID|Address|Tags|Node ID|Alloc ID|Health", map(_instance_row, instances))


def _instance_row(instance: Document) -> list[object]:
    ids = short_id(instance["NodeID"]), short_id(instance["AllocID"])
    return [instance["JobID"], _address(instance), _tags(instance), *ids, instance.get("Health")]


def _instance_details(instance: Document) -> dict[str, object]:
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


def _check_details(result: Document) -> dict[str, object]:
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
