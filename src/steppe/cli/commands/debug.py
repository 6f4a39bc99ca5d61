"""`operator debug`: an archive of what the API shows, for a report of a fault."""

import io
import json
import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from steppe.cli.flags import api_command, option
from steppe.cli.http.client import ApiClient, ApiError
from steppe.cli.show.output import echo
from steppe.cli.values import duration
from steppe.model.errors import Invalid
from steppe.model.time import SECOND

# Lists only: a whole job or allocation may hold a secret in its `env` or its templates.
_ONCE = (
    "agent/self", "agent/host", "agent/members", "agent/health", "namespaces", "node/pools",
    "operator/upgrade", "operator/scheduler/configuration",
)  # fmt: skip
_REPEATED = (
    "jobs", "allocations", "deployments", "evaluations", "nodes", "plugins", "volumes",
    "volumes?type=host", "metrics", "operator/autopilot/health",
)  # fmt: skip


@api_command()
@option("duration", "Collect for this long.", type=duration, default="0s")
@option("interval", "The time between two looks.", type=duration, default="30s")
@option("output", "Where to write it.", type=Path, default=".", metavar="DIR")
def debug(client: ApiClient, duration: int, interval: int, output: Path) -> None:
    """Write an archive of the cluster's lists, metrics and health. It holds no secret."""
    name = time.strftime("steppe-debug-%Y-%m-%d-%H%M%SZ", time.gmtime())
    path, looks = output / f"{name}.tar.gz", duration // max(interval, SECOND) + 1
    try:
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise Invalid(f'cannot write "{path}": {error.strerror}') from None
    with file, tarfile.open(fileobj=file, mode="w:gz") as archive:
        for member, content in _collect(client.scoped("*"), looks, interval / SECOND):
            entry = tarfile.TarInfo(f"{name}/{member}.json")
            entry.size, entry.mtime = len(content), time.time()
            archive.addfile(entry, io.BytesIO(content))
    echo(f"Created debug archive: {path}")


def _collect(client: ApiClient, looks: int, pause: float) -> Iterator[tuple[str, bytes]]:
    yield from (_answer(client, "cluster", each) for each in _ONCE)
    for number in range(looks):
        time.sleep(pause if number else 0)
        yield from (_answer(client, f"interval/{number:04}", each) for each in _REPEATED)


def _answer(client: ApiClient, directory: str, target: str) -> tuple[str, bytes]:
    path, _, kind = target.partition("?type=")
    name = f"{directory}/{'-'.join(filter(None, [kind, *path.split('/')]))}"
    try:
        return name, b"".join(client.stream(f"/{path}", type=kind or None))
    except ApiError as error:
        return name, json.dumps({"Status": error.status, "Error": error.message}).encode()
