"""The `namespace` commands."""

from pathlib import Path

from steppe.cli.commands.quota import show_usage
from steppe.cli.flags import api_command, argument, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import NAMESPACE, find
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, pairs, print_json, section, sorted_pairs


@api_command()
@output_flags
def list_namespaces(client: ApiClient, printer: Printer) -> None:
    tables.show_list(
        client, printer, "/namespaces", tables.names_and_descriptions, "No namespaces found"
    )


@api_command()
@argument("name")
@output_flags
def status(client: ApiClient, name: str, printer: Printer) -> None:
    show(client, printer, name)


def show(client: ApiClient, printer: Printer, name: str) -> None:
    namespace = find(client, NAMESPACE, name)
    if printer.emit(namespace):
        return
    allowed = namespace["Capabilities"] or {}
    details = {
        "Name": namespace["Name"],
        "Description": namespace["Description"],
        "Quota": namespace["Quota"],
        "EnabledDrivers": ",".join(allowed.get("EnabledTaskDrivers") or "*"),
        "DisabledDrivers": ",".join(allowed.get("DisabledTaskDrivers") or ""),
        "EnabledNetworkModes": ",".join(allowed.get("EnabledNetworkModes") or "*"),
        "DisabledNetworkModes": ",".join(allowed.get("DisabledNetworkModes") or ""),
    }
    echo(pairs(details))
    if namespace["Meta"]:
        section("Metadata", sorted_pairs(namespace["Meta"]))
    if namespace["Quota"]:
        show_usage(client, client.get(route("quota", namespace["Quota"])))


@api_command()
@argument("name")
@output_flags
def inspect(client: ApiClient, name: str, printer: Printer) -> None:
    namespace = find(client, NAMESPACE, name)
    if not printer.emit(namespace):
        print_json(namespace)


@api_command()
@argument("source", metavar="NAME|FILE")
@option("description", "Say what it is for.")
@option("quota", "Name its quota.")
@switch("json", "The file is JSON.", to="is_json")
def apply(
    client: ApiClient, source: str, description: str | None, quota: str | None, is_json: bool
) -> None:
    """Create or update a namespace, from a name, a file, or - for standard input."""
    if is_json or source == "-" or "." in source or Path(source).is_file():  # no name has a dot
        from steppe.cli.files.specfile import read_namespace

        namespace = read_namespace(source, is_json)
    else:
        stored: Document | None = client.get_if_present(route("namespace", source))
        namespace = stored or {"Name": source}
    given = {"Description": description, "Quota": quota}
    client.put("/namespace", namespace | {k: v for k, v in given.items() if v is not None})
    echo(f'Successfully applied namespace "{namespace.get("Name")}"!')


@api_command()
@argument("name")
def delete(client: ApiClient, name: str) -> None:
    client.delete(route("namespace", name))
    echo(f'Successfully deleted namespace "{name}"!')
