"""The `var` commands."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from steppe.cli.files.variable_arguments import compose_variable
from steppe.cli.flags import (
    COUNT,
    Decorator,
    api_command,
    argument,
    command,
    flag_group,
    option,
    paging_flags,
    switch,
    ui_flag,
)
from steppe.cli.http.client import ApiClient, ApiError, Document, route
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import (
    Printer,
    echo,
    echo_err,
    note_next_page,
    pairs,
    print_json,
    print_source,
    section,
    sorted_pairs,
    table,
)
from steppe.cli.show.units import timestamp
from steppe.cli.values import Choice
from steppe.model.errors import Conflict, NotFound

_EXAMPLES = {
    "hcl": """\
# Store this with "steppe var put @FILE", or name the path there: "steppe var put PATH @FILE".
# path      = "path/to/variable"
# namespace = "default"

# The items are encrypted together. Write items = { "any key" = "value" } for unusual keys.
items {
  key1 = "value 1"
  key2 = "value 2"
}
""",
    "json": """\
{
  "Namespace": "default",
  "Path": "path/to/variable",
  "Items": {
    "key1": "value 1",
    "key2": "value 2"
  }
}
""",
}
_FILE_FORMATS = Choice(list(_EXAMPLES))
_PLAIN_KEY = re.compile(r"[^\W\d]\w*")


class VariableFormat(NamedTuple):
    format: str
    template: str | None


def _format_flags(in_terminal: str, *others: str) -> Decorator:
    """Declare the output flags. `in_terminal` is the default format on a terminal."""

    def choose(
        out: str | None, template: str | None, as_json: bool, t: str | None
    ) -> VariableFormat:
        if sum(map(bool, (out or template, as_json, t))) > 1:
            raise UsageError("Choose one of -out, -json and -t.")
        if as_json or t:
            return VariableFormat("go-template" if t else "json", t)
        if bool(template) != (out == "go-template"):
            raise UsageError("-out=go-template and -template go together.")
        return VariableFormat(out or (in_terminal if sys.stdout.isatty() else "json"), template)

    formats = Choice(sorted({in_terminal, "json", "go-template", *others}))
    return flag_group(
        "output",
        choose,
        option("out", f"The format: {in_terminal} in a terminal, else json.", type=formats),
        option("template", "The Go template for -out=go-template."),
        switch("json", "Short for -out=json.", to="as_json"),
        option("t", "Short for -out=go-template -template.", metavar="TEMPLATE"),
    )


_check_index = option("check-index", "Act only if this is its modify index.", type=COUNT)


@api_command()
@argument("path")
@option("item", "Print only this item's value, with no line break after it.", metavar="KEY")
@_format_flags("table", "hcl", "none")
@ui_flag()
def get(client: ApiClient, path: str, item: str | None, output: VariableFormat) -> None:
    variable = client.get_if_present(_route(path))
    if variable is None:
        raise NotFound("Variable not found")
    if item is None:
        _show(variable, output)
    elif item in variable["Items"]:
        print_source(variable["Items"][item])
    else:
        raise NotFound(f'Variable does not contain "{item}" item')


@api_command()
@argument("words", multiple=True, required=True, metavar="[PATH] [@FILE|-] [KEY=VALUE]...")
@_check_index
@switch("force", "Replace the variable whatever its index is.")
@option("in", "The file's format, if its name does not tell.", to="syntax", type=_FILE_FORMATS)
@_format_flags("none", "hcl", "table")
@switch("verbose", "Say where it is written.")
@ui_flag()
def put(
    client: ApiClient,
    words: tuple[str, ...],
    check_index: int | None,
    force: bool,
    syntax: str | None,
    output: VariableFormat,
    verbose: bool,
) -> None:
    """Create or replace a variable.

    A value of @FILE is that file's content, - is standard input, and an empty one drops the item.
    """
    if force and check_index is not None:
        raise UsageError("-force does not go with -check-index.")
    variable = compose_variable(words, syntax)
    if check_index is None:
        check_index = variable.get("ModifyIndex") or 0
    path, items = variable["Path"], variable["Items"]
    if verbose:
        echo_err(f'Writing to path "{path}"')
    if not client.namespace:
        client = client.scoped(variable.get("Namespace"))
    with _explaining_conflict(check_index, "-force or "):
        stored = client.put(_route(path), {"Items": items}, cas=None if force else check_index)
    if unusual := [
        json.dumps(key, ensure_ascii=False) for key in items if not _PLAIN_KEY.fullmatch(key)
    ]:
        echo_err(f'Note: a template needs the "index" function to reach {", ".join(unusual)}.')
    if output.format == "none":
        verb = "Created" if stored["CreateIndex"] == stored["ModifyIndex"] else "Updated"
        echo(f'{verb} variable "{stored["Path"]}" with modify index {stored["ModifyIndex"]}')
    _show(stored, output)


@api_command()
@argument("prefix", default="")
@paging_flags
@_format_flags("table", "terse")
@ui_flag()
def list_variables(client: ApiClient, prefix: str, page: Document, output: VariableFormat) -> None:
    found, index, token, _ = client.request("GET", "/vars", prefix=prefix or None, **page)
    if output.format == "json":
        meta = {"LastIndex": index, "NextToken": token}
        print_json({"Data": found, "QueryMeta": meta} if page["per_page"] else found)
        return
    if output.template:
        Printer(template=output.template).emit(found)
    elif not found:
        echo_err("No matching variables found")
    else:
        rows = [(each["Namespace"], each["Path"], timestamp(each["ModifyTime"])) for each in found]
        if output.format == "table":
            echo(table("Namespace|Path|Last Updated", rows))
        elif client.namespace == "*":
            echo(table("|", [row[:2] for row in rows]).partition("\n")[2])
        else:
            echo("\n".join(path for _, path, _ in rows))
    note_next_page(token)


@api_command()
@argument("path")
@_check_index
def purge(client: ApiClient, path: str, check_index: int | None) -> None:
    with _explaining_conflict(check_index):
        client.delete(_route(path), cas=check_index)
    echo(f'Successfully purged variable "{path}"!')


@command()
@argument("file", required=False)
@option("out", "The file's format.", type=_FILE_FORMATS, default="hcl")
@switch("quiet", "Print nothing.")
def init(file: str | None, out: str, quiet: bool) -> None:
    path = Path(file or f"spec.nv.{out}")
    try:
        path.touch(mode=0o600, exist_ok=False)  # secrets are about to go in it
    except FileExistsError:
        raise Conflict(f'"{path}" already exists. Give another name.') from None
    path.write_text(_EXAMPLES[out])
    if not quiet:
        echo(f"Example variable specification written to {path}")


def _route(path: str) -> str:
    if not (path := path.strip(" /")):
        raise UsageError("The path is empty.")
    return route("var", *path.split("/"))


@contextlib.contextmanager
def _explaining_conflict(expected: int | None, alternative: str = "") -> Iterator[None]:
    """Reword a check-and-set conflict. The response holds secrets, and must not be printed."""
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        current = json.loads(error.message)
        index = current["ModifyIndex"]
        written = f"was written at {timestamp(current['ModifyTime'])} with index {index}"
        raise Conflict(
            f"Check-and-Set conflict: the check index is {expected}, but the variable "
            f"{written if index else 'does not exist'}. "
            f"To go ahead, use {alternative}-check-index={index}."
        ) from None


def _show(variable: Document, output: VariableFormat) -> None:
    match output.format:
        case "json":
            print_json(variable, indent=2)
        case "go-template":
            Printer(template=output.template).emit(variable)
        case "hcl":
            from steppe.cli.files.variable_file import as_hcl

            echo(as_hcl(variable))
        case "table":
            details = {
                "Namespace": variable["Namespace"],
                "Path": variable["Path"],
                "Create Time": timestamp(variable["CreateTime"]),
                "Modify Time": timestamp(variable["ModifyTime"]),
                "Check Index": variable["ModifyIndex"],
            }
            echo(pairs(details))
            section("Items", sorted_pairs(variable["Items"]))
