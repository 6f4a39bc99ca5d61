"""Parses the arguments of `var put`: a path, a file, and KEY=VALUE pairs."""

from collections.abc import Sequence

from steppe.cli.files.sources import display_name, read_bytes
from steppe.cli.http.client import Document
from steppe.cli.invocation import UsageError
from steppe.model.errors import Invalid


def _is_file(word: str) -> bool:
    return word == "-" or word.startswith("@")


def compose_variable(words: Sequence[str], syntax: str | None) -> Document:
    """Build the variable from the arguments. The path and the pairs override the file."""
    rest = list(words)
    variable: Document = {}
    path = None if _is_file(rest[0]) else rest.pop(0)
    if sum(word == "-" or word.partition("=")[2] == "-" for word in rest) > 1:
        raise UsageError("Standard input can be read only once.")
    if rest and _is_file(rest[0]):
        from steppe.cli.files.variable_file import read_variable

        variable = read_variable(rest.pop(0).removeprefix("@"), syntax)
    items = _with_pairs(variable.get("Items", {}), rest)
    if not (path := path or variable.get("Path")):
        raise UsageError("Name the variable's path, first or in the file.")
    if not items:
        raise UsageError("Give at least one item, as KEY=VALUE or in a file.")
    return variable | {"Path": path, "Items": items}


def _with_pairs(given: dict[str, str], words: Sequence[str]) -> dict[str, str]:
    items = dict(given)
    for number, word in enumerate(words, 1):
        key, equals, value = word.partition("=")
        if not (key and equals):  # the word may be a secret, so the error does not quote it
            raise UsageError(f"Item {number} is not of the form KEY=VALUE.")
        if not value:
            items.pop(key, None)
        elif _is_file(value):
            items[key] = _read_value(value.removeprefix("@"))
        else:
            items[key] = value.removeprefix("\\") if value.startswith("\\@") else value
    return items


def _read_value(path: str) -> str:
    """A file's exact content, including any final line break."""
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError:
        raise Invalid(f"{display_name(path)} is not UTF-8 text: encode it, as in Base64") from None
