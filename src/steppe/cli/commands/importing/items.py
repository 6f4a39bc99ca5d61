"""The records of an import's plan."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from steppe.cli.http.client import Document


class ImportAction(StrEnum):
    COPY = "copy"
    SAME = "same"
    DIFFERS = "differs"  # the target has a different one, which is kept
    REFUSED = "refused"
    LEFT_OUT = "left out"


class ApiWrite(NamedTuple):
    path: str
    body: Document
    query: Mapping[str, object] = {}


class ImportItem(NamedTuple):
    """One line of the plan: an object of the source, what happens to it, and the writes needed."""

    action: ImportAction
    kind: str
    name: str
    notes: tuple[str, ...] = ()
    writes: tuple[ApiWrite, ...] = ()


def differing(kind: str, name: str, fields: list[str]) -> ImportItem:
    """An item that differs on the target. Names the fields only, as the values may be secret."""
    note = f"the target's differs in {', '.join(fields)}, and is not overwritten"
    return ImportItem(ImportAction.DIFFERS, kind, name, (note,))
