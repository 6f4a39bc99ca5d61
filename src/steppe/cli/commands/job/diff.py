"""Prints the difference between two versions of a job, for `job plan` and `job history`."""

import json
from collections.abc import Iterator, Sequence

from steppe.cli.http.client import Document
from steppe.cli.show.output import echo

_MARKS = {"Added": ("+", "green"), "Deleted": ("-", "red"), "Edited": ("+/-", "yellow")}

_Line = tuple[int, str, str]  # depth, kind of change, text


def print_diff(diff: Document, verbose: bool) -> None:
    """Print a diff. The contents of an added or deleted part are shown only if `verbose`."""
    for depth, kind, text in _job(diff, verbose):
        mark, colour = _MARKS.get(kind, ("", None))
        echo(f"{'  ' * depth}{mark:<3} {text}", colour)


def _job(job: Document, verbose: bool) -> Iterator[_Line]:
    yield 0, job["Type"], f"Job: {_quoted(job['ID'])}"
    yield from _contents(job, 1, verbose)
    for group in job["TaskGroups"] or ():
        updates = [f"{count} {label}" for label, count in sorted((group["Updates"] or {}).items())]
        yield 0, group["Type"], f"Task Group: {_quoted(group['Name'])}{_noted(updates)}"
        yield from _contents(group, 1, verbose)
        for task in group["Tasks"] or ():
            yield 1, task["Type"], f"Task: {_quoted(task['Name'])}{_noted(task['Annotations'])}"
            yield from _contents(task, 2, verbose)


def _contents(part: Document, depth: int, verbose: bool) -> Iterator[_Line]:
    if part["Type"] != "Edited" and not verbose:
        return
    for field in part["Fields"] or ():
        old, new = _quoted(field["Old"]), _quoted(field["New"])
        value = {"Added": new, "Edited": f"{old} => {new}"}.get(field["Type"], old)
        yield depth, field["Type"], f"{field['Name']}: {value}{_noted(field['Annotations'])}"
    for inner in part["Objects"] or ():
        yield depth, inner["Type"], f"{inner['Name']} {{"
        yield from _contents(inner, depth + 1, verbose=True)
        yield depth, "None", "}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _noted(notes: Sequence[str] | None) -> str:
    return f" ({', '.join(notes)})" if notes else ""
