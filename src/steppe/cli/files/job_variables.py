"""Reduces a job's HCL variables to the form stored with it: one file, and overriding flags."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from steppe import hcl
from steppe.checker.declarations import declared_variables
from steppe.cli.files.literals import hcl_literal
from steppe.jobspec.json_blocks import is_json

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


def stored_variables(
    job: str, inherited: Mapping[str, str], files: Sequence[str], flags: Mapping[str, str]
) -> tuple[dict[str, str], str]:
    """The `-var` flags and the one variable file that reproduce the same job.

    `inherited` holds the values from NOMAD_VAR_ variables.
    """
    declared = declared_variables(job, Path())
    lines = {name: line for text in files for name, line in _assignments(text).items()}
    given = {name: value for name, value in inherited.items() if name not in lines} | dict(flags)
    if len(files) > 1 or lines.keys() - declared:
        files = [line for name, line in lines.items() if name in declared]
    kept = {name: value for name, value in given.items() if name in declared}
    return kept, "".join(f"{each}\n" for each in files)


def _assignments(text: str) -> dict[str, str]:
    if not is_json(text):
        return {name: each.span.text for name, each in hcl.parse(text, "").attributes.items()}
    attributes = hcl.parse_json(text, "").attributes.values()
    return {each.name: f"{each.name} = {_as_hcl(each.expression.span.text)}" for each in attributes}


def _as_hcl(value: str) -> str:
    """Convert a JSON value to HCL, by putting it on one line and escaping its strings again."""
    line = re.sub(r"[\r\n]\s*", " ", value)
    return _JSON_STRING.sub(lambda string: hcl_literal(json.loads(string[0])), line)
