"""What the commands for volumes share: their flags, and finding a volume by a prefix."""

from steppe.cli.flags import key_values, option
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import ResourceKind, find
from steppe.cli.values import Choice
from steppe.model.errors import Invalid

type_flag = option("type", "The kind of volume.", to="kind", type=Choice(["csi", "host"]))
secret_flag = option(
    "secret", "A secret for the plugin.", to="secrets", multiple=True, metavar="KEY=VALUE"
)


def find_volume(client: ApiClient, kind: str, prefix: str) -> Document:
    query = {"type": kind}
    resource = ResourceKind("volume", "/volumes", f"/volume/{kind}", "ID", kind == "host", query)
    return find(client, resource, prefix)


def with_secrets(client: ApiClient, secrets: tuple[str, ...]) -> ApiClient:
    if secrets:
        header = ",".join(f"{key}={value}" for key, value in key_values(secrets).items())
        if header.count(",") >= len(secrets) or not (header.isascii() and header.isprintable()):
            raise Invalid("a -secret holds printable ASCII, and no comma")
        client.more_headers["X-Nomad-CSI-Secrets"] = header
    return client
