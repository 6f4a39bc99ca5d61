"""One line of an import's plan."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from steppe.cli.http.client import Document


class Action(StrEnum):
    COPY = "copy"
    SAME = "same"
    DIFFERS = "differs"  # and the target's is kept
    REFUSED = "refused"
    LEFT_OUT = "left out"


class Write(NamedTuple):
    path: str
    body: Document
    query: Mapping[str, object] = {}


class Step(NamedTuple):
    action: Action
    kind: str
    name: str
    notes: tuple[str, ...] = ()
    writes: tuple[Write, ...] = ()


def differing(kind: str, name: str, fields: list[str]) -> Step:
    """Names the fields and never their values, which may be secret."""
    note = f"the target's differs in {', '.join(fields)}, and is not overwritten"
    return Step(Action.DIFFERS, kind, name, (note,))
