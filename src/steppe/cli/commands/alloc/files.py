"""`alloc logs` and `alloc fs`."""

import base64
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from steppe.cli.commands.alloc.target import AllocSelector, selector_flags, task_of
from steppe.cli.flags import COUNT, api_command, argument, flag_group, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.parallel import in_parallel
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import Printer, echo, table, write_bytes
from steppe.cli.show.units import size, timestamp

_TAIL_LINES = 10
_TYPICAL_LINE_BYTES = 128

_Reader = Callable[..., Iterator[bytes]]  # takes `origin`, `offset` and `follow`


class TailOptions(NamedTuple):
    """The flags that say how much of a file or a log to print."""

    follow: bool = False
    tail: bool = False
    lines: int | None = None
    size: int | None = None

    @property
    def is_from_end(self) -> bool:
        return self.tail or self.lines is not None or self.size is not None

    def read(self, source: _Reader) -> Iterator[bytes]:
        if self.lines is not None and self.size is not None:
            raise UsageError("Give -n or -c, not both.")
        if not self.is_from_end:
            return source(origin="start", offset=0, follow=self.follow)
        if self.size is not None:
            return source(origin="end", offset=self.size, follow=self.follow)
        last = _last_lines(source, _TAIL_LINES if self.lines is None else self.lines)
        return source(origin="end", offset=len(last), follow=True) if self.follow else iter([last])


def _last_lines(source: _Reader, count: int) -> bytes:
    """The last `count` lines. Reads ever more of the end, until it has them or the whole file."""
    reach = count * _TYPICAL_LINE_BYTES
    while count:
        data = b"".join(source(origin="end", offset=reach, follow=False))
        before, *lines = data.removesuffix(b"\n").rsplit(b"\n", count)
        if len(lines) == count:
            return data[len(before) + 1 :]
        if len(data) < reach:
            return data
        reach *= 4
    return b""


_tail_flags = flag_group(
    "tail_options",
    TailOptions,
    switch("f", "Keep printing what is added.", to="follow"),
    switch("tail", f"Print only the end: {_TAIL_LINES} lines, unless -n or -c is given."),
    option("n", "Print the last N lines.", to="lines", type=COUNT),
    option("c", "Print the last N bytes.", to="size", type=COUNT),
)


@api_command()
@argument("allocation")
@argument("task_argument", required=False, metavar="[TASK]")
@option("task", "The task, if there is more than one.")
@switch("stdout", "Print its standard output, as is the default.")
@switch("stderr", "Print its standard error.")
@switch("verbose", "Has no effect.", hidden=True, ignored=True)
@selector_flags
@_tail_flags
def logs(
    client: ApiClient, allocation: str, task_argument: str | None, task: str | None, stdout: bool,
    stderr: bool, selector: AllocSelector, tail_options: TailOptions,
) -> None:  # fmt: skip
    """Print a task's output. -f alone follows both streams, from their last lines on."""
    found = selector.select(client, allocation, task or task_argument)
    path, task = route("client", "fs", "logs", found["ID"]), task_of(found, task or task_argument)
    if tail_options.follow and not (stdout or stderr or tail_options.is_from_end):
        stdout, stderr, tail_options = True, True, tail_options._replace(tail=True)
    streams = ["stdout"] * (stdout or not stderr) + ["stderr"] * stderr

    def copy(stream: str) -> None:
        for data in tail_options.read(
            partial(client.stream, path, task=task, type=stream, plain=True)
        ):
            write_bytes(data, error=stream != streams[0])

    in_parallel(copy, streams)


@api_command()
@argument("allocation")
@argument("path", default="/")
@switch("stat", "Describe the file or directory itself.")
@switch("H", "Give sizes in bytes.", to="exact")
@selector_flags
@_tail_flags
@output_flags
def fs(
    client: ApiClient, allocation: str, path: str, stat: bool, exact: bool, selector: AllocSelector,
    tail_options: TailOptions, printer: Printer,
) -> None:  # fmt: skip
    """List a directory of an allocation, or print a file. With -json or -t, describe them."""
    alloc_id = selector.select(client, allocation)["ID"]
    entry = client.get(route("client", "fs", "stat", alloc_id), path=path)
    if entry["IsDir"] and not stat:
        entries = client.get(route("client", "fs", "ls", alloc_id), path=path)
        if not printer.emit(entries):
            echo(_listing(entries, exact))
    elif stat or printer.is_formatted:
        if not printer.emit(entry):
            echo(_listing([entry], exact))
    else:
        for data in tail_options.read(partial(_contents, client, alloc_id, path)):
            write_bytes(data)


def _contents(client: ApiClient, alloc_id: str, path: str, **query: object) -> Iterator[bytes]:
    for frame in client.stream_json(route("client", "fs", "stream", alloc_id), path=path, **query):
        yield base64.b64decode(frame.get("Data") or "")


def _listing(entries: Sequence[Document], exact: bool) -> str:
    rows = (
        [
            each["FileMode"],
            each["Size"] if exact else size(each["Size"]),
            timestamp(each["ModTime"]),
            each["Name"] + "/" * each["IsDir"],
        ]
        for each in entries
    )
    return table("Mode|Size|Modified Time|Name", rows)
