"""Reads a job file into the API's JSON, and keeps its source to be submitted with it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from steppe.cli.files.sources import display_name, read_text
from steppe.cli.flags import flag_group, key_values, option, switch
from steppe.cli.http.client import ApiClient, Document

_VARIABLE_PREFIX = "NOMAD_VAR_"


class JobFile(NamedTuple):
    job: Document
    submission: Document  # the source, which `job inspect -hcl` gives back


def client_for_job(job: Document, client: ApiClient) -> ApiClient:
    """A client for the job's namespace and region, which override the flags."""
    return client.scoped(job.get("Namespace"), job.get("Region"))


class JobReader(NamedTuple):
    """Reads job files. Its fields are the command's flags."""

    variables: Sequence[str] = ()  # each `name=value`
    variable_files: Sequence[str] = ()
    is_json: bool = False
    strict: bool = True

    def flags(self) -> list[str]:
        """The same flags as command-line arguments, to print in a suggested command."""
        return [
            *(f"-var={each}" for each in self.variables),
            *(f"-var-file={each}" for each in self.variable_files),
            *["-json"] * self.is_json,
            *["-hcl2-strict=false"] * (not self.strict),
        ]

    def load(self, path: str) -> JobFile:
        from steppe.jobspec.json_blocks import has_job_block, is_json
        from steppe.jobspec.parse import parse_job, parse_json_job

        text, filename = read_text(path), display_name(path)
        if (self.is_json or is_json(text)) and not has_job_block(text, filename):
            return JobFile(parse_json_job(text, filename=filename), _submission(text, "json"))
        variables = key_values(self.variables)
        files = [(name, read_text(name)) for name in self.variable_files]
        job = parse_job(
            text,
            filename=filename,
            variables=variables,
            variable_files=files,
            environment=os.environ,
            base_dir=Path.cwd(),
            strict=self.strict,
        )
        inherited = {
            name.removeprefix(_VARIABLE_PREFIX): value
            for name, value in os.environ.items()
            if name.startswith(_VARIABLE_PREFIX)
        }
        if not (inherited or files or (variables and not self.strict)):
            return JobFile(job, _submission(text, "hcl2", variables))
        from steppe.cli.files.job_variables import stored_variables

        stored = stored_variables(text, inherited, [content for _, content in files], variables)
        return JobFile(job, _submission(text, "hcl2", *stored))


def _submission(
    source: str, format: str, flags: Mapping[str, str] | None = None, variables: str = ""
) -> Document:
    return {"Source": source, "Format": format, "VariableFlags": flags, "Variables": variables}


job_file_flags = flag_group(
    "reader",
    JobReader,
    option("var", "Set a variable.", to="variables", multiple=True, metavar="NAME=VALUE"),
    option("var-file", "Read variables.", to="variable_files", multiple=True, metavar="FILE"),
    switch("json", "The job file is JSON.", to="is_json"),
    switch("hcl2-strict", "Allow values for undeclared variables.", default=True, to="strict"),
)
