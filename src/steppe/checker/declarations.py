"""Finds the variables that a job file declares."""

from pathlib import Path

from steppe.jobspec.parse import parse_body
from steppe.model.errors import Invalid


def declared_variables(text: str, path: Path) -> set[str]:
    try:
        blocks = parse_body(text, str(path)).blocks
    except Invalid:
        return set()
    single = {name for each in blocks if each.type == "variable" for name in each.labels}
    return single | {n for each in blocks if each.type == "variables" for n in each.body.attributes}
