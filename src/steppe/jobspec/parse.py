"""Parses a job file into the JSON job that `job run -output` prints and the API accepts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from steppe import hcl
from steppe.hcl import Block, Body, HclError, Scope
from steppe.jobspec.decode import decode_block, unknown
from steppe.jobspec.json_blocks import is_json, parse_json_blocks
from steppe.jobspec.local_values import resolve_locals
from steppe.jobspec.schema.job import JOB
from steppe.jobspec.schema.shapes import Document
from steppe.jobspec.variables import VariableInputs, resolve_variables

_TOP_LEVEL = ("job", "variable", "variables", "locals")


def parse_job(
    text: str,
    *,
    filename: str,
    variables: Mapping[str, str] | None = None,
    variable_files: Iterable[tuple[str, str]] = (),
    environment: Mapping[str, str] | None = None,
    base_dir: Path | None = None,
    strict: bool = True,
) -> Document:
    """Raises Invalid, with the place in the file.

    `variable_files` holds each file's name and text. Functions read files from `base_dir`, and
    none at all without it. `strict` refuses a value for a variable that is not declared.
    """
    inputs = VariableInputs(environment or {}, variable_files, variables or {}, strict)
    return decode_job(parse_body(text, filename), inputs, base_dir)


def parse_body(text: str, filename: str) -> Body:
    return (parse_json_blocks if is_json(text) else hcl.parse)(text, filename)


def decode_job(body: Body, inputs: VariableInputs, base_dir: Path | None) -> Document:
    job = _job_block(body)
    bare = Scope(base_dir=base_dir)
    values = resolve_variables(_blocks(body, "variable", "variables"), inputs, bare)
    # A name that is unknown here, such as ${NOMAD_PORT_http}, is for the node to fill in.
    scope = replace(bare, variables={"var": values}, keep_unknown=True)
    local = resolve_locals(_blocks(body, "locals"), scope)
    return decode_block(job, JOB, scope.child({"local": local}))


def parse_json_job(text: str, *, filename: str) -> Document:
    """Parses a job in the API's JSON, with or without `{"Job": ...}` around it."""
    body, scope = hcl.parse_json(text, filename), Scope()
    document = {
        name: hcl.to_plain(hcl.evaluate(attribute.expression, scope))
        for name, attribute in body.attributes.items()
    }
    job = next((value for key, value in document.items() if key.lower() == "job"), document)
    if not isinstance(job, dict) or not any(key.lower() == "id" and job[key] for key in job):
        example = '{"Job": {"ID": "web", ...}}'
        raise HclError(body.span, f"a JSON job has the API's form and an ID, as in {example}")
    return job


def _blocks(body: Body, *types: str) -> list[Block]:
    return [block for block in body.blocks if block.type in types]


def _job_block(body: Body) -> Block:
    for stray in body.attributes.values():
        raise unknown(stray, "a job file", ())
    for block in body.blocks:
        if block.type not in _TOP_LEVEL:
            raise unknown(block, "a job file", _TOP_LEVEL)
    match _blocks(body, "job"):
        case [job]:
            return job
        case [first, second, *_]:
            raise HclError(second.span, f"a file holds one job, and line {first.span.line} has one")
    raise HclError(body.span, 'the file has no job: write job "name" { ... }')
