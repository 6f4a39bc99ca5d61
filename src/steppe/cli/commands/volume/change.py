"""The commands that make and remove volumes."""

from pathlib import Path

from steppe.cli.commands.volume.common import find_volume, secret_flag, type_flag, with_secrets
from steppe.cli.files.sources import write_new
from steppe.cli.flags import api_command, argument, command, option, switch
from steppe.cli.http.client import ApiClient, route
from steppe.cli.http.lookup import NODE, find
from steppe.cli.show.output import echo

_CAPABILITY = """
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
"""
_EXAMPLES = {
    "host": f'type      = "host"\nname      = "data"\nplugin_id = "mkdir"\n{_CAPABILITY}',
    "csi": f"""\
type         = "csi"
id           = "data"
name         = "data"
plugin_id    = "nfs"
capacity_min = "10GiB"
{_CAPABILITY}""",
}

_id_flag = option("id", "Update the host volume with this ID.", to="volume_id")


@api_command()
@argument("file")
@_id_flag
@switch("detach", "Steppe answers once the volume is made.", ignored=True)
def create(client: ApiClient, file: str, volume_id: str | None) -> None:
    """Have a plugin make a volume, or grow one. FILE may be - for standard input."""
    _submit(client, file, volume_id, is_new=True)


@api_command()
@argument("file")
@_id_flag
def register(client: ApiClient, file: str, volume_id: str | None) -> None:
    """Make a volume that exists known to the cluster. FILE may be - for standard input."""
    _submit(client, file, volume_id, is_new=False)


def _submit(client: ApiClient, file: str, volume_id: str | None, *, is_new: bool) -> None:
    from steppe.cli.files.volume_file import read_volume

    volume, done = read_volume(file), "Created" if is_new else "Registered"
    if volume.pop("Type") == "host":
        if volume_id:
            volume["ID"] = find_volume(client, "host", volume_id)["ID"]
        path = route("volume", "host", "create" if is_new else "register")
        made = client.put(path, {"Volume": volume})["Volume"]
        echo(f"{done} host volume {made['Name']} with ID {made['ID']}")
    else:
        path = route("volume", "csi", volume.get("ID") or "-", *["create"] * is_new)
        (made,) = client.put(path, {"Volumes": [volume]})["Volumes"]
        echo(f"{done} external volume {made['ExternalID']} with ID {made['ID']}")


@api_command()
@argument("volume")
@type_flag
@secret_flag
@switch("force", "Forget a host volume whose node is gone.")
def delete(
    client: ApiClient, volume: str, kind: str | None, secrets: tuple[str, ...], force: bool
) -> None:
    """Delete a volume and its data. It takes the whole ID."""
    path = route("volume", kind or "csi", volume, "delete")
    with_secrets(client, secrets).delete(path, force=force or None)
    echo(f'Successfully deleted volume "{volume}"!')


@api_command()
@argument("volume")
@switch("force", "Also drop the claims of allocations that have ended.")
def deregister(client: ApiClient, volume: str, force: bool) -> None:
    """Forget a CSI volume. Its data stays in the storage system."""
    found = find_volume(client, "csi", volume)
    client.scoped(found["Namespace"]).delete(route("volume", "csi", found["ID"]), force=force)
    echo(f'Successfully deregistered volume "{found["ID"]}"!')


@api_command()
@argument("volume")
@argument("node")
def detach(client: ApiClient, volume: str, node: str) -> None:
    """Take a CSI volume from a node. If that is out of reach, first make sure that it is off."""
    found = find_volume(client, "csi", volume)
    attached = [each["NodeID"] for each in found["Attachments"] or ()]
    node_id = node if node in attached else find(client, NODE, node)["ID"]
    path = route("volume", "csi", found["ID"], "detach")
    client.scoped(found["Namespace"]).delete(path, node=node_id)


@command()
@argument("file", default="volume.hcl", type=Path)
@type_flag
def init(file: Path, kind: str | None) -> None:
    write_new(file, _EXAMPLES[kind or "csi"])
    echo(f"Example volume specification written to {file}")
