"""Job files, parsed here and sent with their source."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from steppe.cli.files.sources import display_name, read_text
from steppe.cli.flags import bundle, key_values, option, switch
from steppe.cli.http.client import Client, Document

_VARIABLE_PREFIX = "NOMAD_VAR_"


class JobFile(NamedTuple):
    job: Document
    submission: Document  # the source, which `job inspect -hcl` gives back


def scope_of(job: Document, client: Client) -> Client:
    """A namespace or region in the job wins over the flags."""
    return client.within(job.get("Namespace"), job.get("Region"))


class JobReader(NamedTuple):
    """The flags that say how to read a job file."""

    variables: Sequence[str] = ()  # each `name=value`
    variable_files: Sequence[str] = ()
    is_json: bool = False
    strict: bool = True

    def flags(self) -> list[str]:
        """As they would be given again."""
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
        from steppe.cli.files.job_variables import as_stored

        stored = as_stored(text, inherited, [content for _, content in files], variables)
        return JobFile(job, _submission(text, "hcl2", *stored))


def _submission(
    source: str, format: str, flags: Mapping[str, str] | None = None, variables: str = ""
) -> Document:
    return {"Source": source, "Format": format, "VariableFlags": flags, "Variables": variables}


reads_jobs = bundle(
    "reader",
    JobReader,
    option("var", "Set a variable.", to="variables", multiple=True, metavar="NAME=VALUE"),
    option("var-file", "Read variables.", to="variable_files", multiple=True, metavar="FILE"),
    switch("json", "The job file is JSON.", to="is_json"),
    switch("hcl2-strict", "Allow values for undeclared variables.", default=True, to="strict"),
)
