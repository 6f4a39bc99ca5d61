"""`volume status`, `volume claim` and `plugin status`."""

from collections.abc import Callable, Sequence

from steppe.cli.commands.volume.common import find_volume, type_flag
from steppe.cli.flags import api_command, argument, option, output_flags, paging_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import NODE, ResourceKind, find, match
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, confirm, echo, pairs, section, short_id, table
from steppe.cli.show.units import size
from steppe.cli.values import Choice

_PLUGIN = ResourceKind("plugin", "/plugins", "/plugin/csi", has_uuid=False)
_CLAIM = ResourceKind("claim", "/volumes/claims", "/volumes/claim")


def _host_row(volume: Document, verbose: bool) -> dict[str, object]:
    return {
        "ID": short_id(volume["ID"], verbose),
        "Name": volume["Name"],
        "Namespace": volume["Namespace"],
        "Plugin ID": volume["PluginID"],
        "Node ID": short_id(volume["NodeID"], verbose),
        "Node Pool": volume["NodePool"],
        "State": volume["State"],
    }


def _csi_row(volume: Document, _: bool) -> dict[str, object]:
    return {
        "ID": volume["ID"],
        "Name": volume["Name"],
        "Namespace": volume["Namespace"],
        "Plugin ID": volume["PluginID"],
        "Schedulable": volume["Schedulable"],
        "Access Mode": volume["AccessMode"],
    }


_KINDS: dict[str, tuple[str, Callable[[Document, bool], dict[str, object]]]] = {
    "host": ("Dynamic Host Volumes", _host_row),
    "csi": ("Container Storage Interface", _csi_row),
}


@api_command()
@argument("volume", required=False)
@type_flag
@option("node", "Only the volumes of this node.")
@option("node-pool", "Only the host volumes of this pool.")
@output_flags
def status(
    client: ApiClient,
    volume: str | None,
    kind: str | None,
    node: str | None,
    node_pool: str | None,
    printer: Printer,
) -> None:
    if volume:
        is_csi = not kind and client.get("/volumes", type="csi", prefix=volume, per_page=1)
        _show(client, kind or ("csi" if is_csi else "host"), volume, printer)
        return
    query = {"node_id": node and find(client, NODE, node)["ID"], "node_pool": node_pool}
    found = {
        each: client.get("/volumes", type=each, **query) for each in ([kind] if kind else _KINDS)
    }
    if not printer.emit([each for some in found.values() for each in some]):
        for name, volumes in found.items():
            title, row = _KINDS[name]
            rows = [row(each, printer.verbose) for each in volumes]
            section(title, tables.columns(rows) if rows else "No volumes")


def _show(client: ApiClient, kind: str, prefix: str, printer: Printer) -> None:
    volume = find_volume(client, kind, prefix)
    if printer.emit(volume):
        return
    details = {
        "Capacity": size(volume.get("Capacity") or volume.get("CapacityBytes", 0)),
        "Host Path": volume.get("HostPath"),
        "External ID": volume.get("ExternalID"),
    }
    echo(pairs(_KINDS[kind][1](volume, True) | details))
    if attachments := volume.get("Attachments"):
        rows = (
            [short_id(a["NodeID"], printer.verbose), a["Stage"], a["Problem"]] for a in attachments
        )
        section("Attachments", table("Node ID|Stage|Problem", rows))
    _show_allocations(volume, printer)


def _show_allocations(record: Document, printer: Printer) -> None:
    stubs = record["Allocations"]
    section("Allocations", tables.allocations(stubs, printer.verbose) if stubs else "None")


@api_command()
@argument("plugin", required=False)
@option("type", "The kind of plugin.", type=Choice(["csi"]), ignored=True)
@output_flags
def plugin_status(client: ApiClient, plugin: str | None, printer: Printer) -> None:
    def row(each: Document) -> dict[str, object]:
        return {
            "ID": each["ID"],
            "Provider": each["Provider"],
            "Controllers Healthy/Expected": _share(each, "Controllers"),
            "Nodes Healthy/Expected": _share(each, "Nodes"),
        }

    if not plugin:
        tables.show_list(
            client,
            printer,
            "/plugins",
            lambda some, _: tables.columns(map(row, some)),
            "No plugins",
        )
    elif not printer.emit(found := find(client, _PLUGIN, plugin)):
        echo(pairs(row(found)))
        copies = *(found["Controllers"] or {}).values(), *(found["Nodes"] or {}).values()
        unwell = {it["AllocID"]: it["HealthDescription"] for it in copies if not it["Healthy"]}
        if unwell:
            section("Unhealthy", table("Allocation|Cause", unwell.items()))
        _show_allocations(found, printer)


def _share(plugin: Document, role: str) -> str:
    return f"{plugin[f'{role}Healthy']}/{plugin[f'{role}Expected']}"


@api_command()
@option("job", "Only those of this job.", to="job_id")
@option("group", "Only those of this group.", to="task_group")
@option("volume-name", "Only those on volumes of this name.")
@paging_flags
@output_flags
def list_claims(client: ApiClient, page: Document, printer: Printer, **query: str | None) -> None:
    tables.show_list(client, printer, _CLAIM.list_path, _claims, "No claims", **query, **page)


def _claims(claims: Sequence[Document], verbose: bool) -> str:
    rows = (
        [
            short_id(each["ID"], verbose),
            *(each[field] for field in ("Namespace", "JobID", "TaskGroupName", "VolumeName")),
            short_id(each["VolumeID"], verbose),
        ]
        for each in claims
    )
    return table("ID|Namespace|Job ID|Group|Volume Name|Volume ID", rows)


@api_command()
@argument("claim")
@switch("y", "Do not ask.", to="is_sure")
def delete_claim(client: ApiClient, claim: str, is_sure: bool) -> None:
    """Free a copy of a group from its sticky volume."""
    found = match(client, _CLAIM, claim)
    if is_sure or confirm("Its next allocation may start on a volume without its data. Go on?"):
        client.scoped(found["Namespace"]).delete(route("volumes", "claim", found["ID"]))
        echo(f'Successfully deleted claim "{found["ID"]}"')
