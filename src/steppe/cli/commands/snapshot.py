"""`steppe operator snapshot`."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from steppe.cli.flags import api_command, argument, command, output_flags, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.show.output import Printer, echo, pairs, print_json, table
from steppe.cli.show.units import size, timestamp
from steppe.model.errors import Invalid

if TYPE_CHECKING:
    from steppe.state.archive import Meta

_ROUTE = "/operator/snapshot"


def _file_path(word: str) -> Path:
    if (path := Path(word)).is_dir():
        raise ValueError(f"{word!r} is a directory.")
    return path


_file = argument("file", type=_file_path)


@api_command()
@_file
@switch("stale", "Take it from any server, and not only from the leader.")
def save(client: ApiClient, file: Path, stale: bool) -> None:
    """Save the cluster's state. The file opens every secret in it, so keep it like one."""
    from steppe.state import archive

    content = b"".join(client.stream(_ROUTE, stale=stale or None))
    archive.verify(content)
    try:
        _replace(file, content)
    except OSError as error:
        raise Invalid(f'cannot write "{file}": {error.strerror}') from None
    echo(f"State file written to {file}")


@api_command()
@_file
def restore(client: ApiClient, file: Path) -> None:
    """Put the cluster's state back to a snapshot's: its jobs, tokens, variables and the rest."""
    content, _ = _read(file)
    client.put(_ROUTE, content)
    echo("Snapshot Restored")


@command()
@_file
@output_flags
def inspect(file: Path, printer: Printer) -> None:
    import msgspec

    _, meta = _read(file)
    if printer.emit({"Meta": msgspec.to_builtins(meta)}):
        return
    details = {
        "Created": timestamp(meta.create_time),
        "ID": meta.id,
        "Size": size(meta.size),
        "Index": meta.index,
        "Version": meta.version,
        "Written By": f"Steppe {meta.steppe_version}",
    }
    largest = sorted(meta.tables.items(), key=lambda each: -each[1].size)
    rows = [(name, each.count, size(each.size)) for name, each in largest if each.count]
    echo(f"{pairs(details)}\n\n{table('Type|Count|Size', rows)}")


@command()
@_file
def state(file: Path) -> None:
    """Print a snapshot's records as JSON, without its keys. Its secrets stay encrypted."""
    import msgspec

    from steppe.state import archive

    tables = archive.unpack(_read(file)[0]).tables
    del tables["keys"]
    print_json(msgspec.to_builtins(tables, enc_hook=dict))  # the hook is for packed task states


def _read(file: Path) -> tuple[bytes, "Meta"]:
    from steppe.state import archive

    try:
        with file.open("rb") as source:
            content = source.read(archive.LARGEST_ARCHIVE + 1)
    except OSError as error:
        raise Invalid(f'cannot read "{file}": {error.strerror}') from None
    archive.check_size(len(content))
    return content, archive.verify(content)


def _replace(file: Path, content: bytes) -> None:
    """Write the file atomically, so that an earlier backup survives a failed write."""
    if file.exists() and not file.is_file():  # a pipe or a device
        file.write_bytes(content)
        return
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".snapshot-") as scratch:
        (draft := Path(scratch, "draft")).touch(mode=0o600)
        with draft.open("wb") as output:
            output.write(content)
            output.flush()
            os.fsync(output.fileno())
        draft.replace(file)


@api_command()
def accept_loss(client: ApiClient) -> None:
    """Carry on with the state that the servers have, after some or all of it was lost.

    Nodes then stop the tasks that the servers do not know, and delete their files. To keep those,
    restore a snapshot instead.
    """
    nodes = client.put("/operator/accept-loss")["Nodes"]
    echo("The loss is accepted, and scheduling goes on.")
    if nodes:
        echo(f"These nodes now stop what the servers do not know: {', '.join(nodes)}.")
