"""What is stored with a job must give the same job again, as it does in the web UI's editor."""

import json

import pytest

from steppe.cli.files.jobfile import JobReader
from steppe.jobspec.parse import parse_job

JOB = """
variable "a" { default = "" }
variable "b" { default = "" }
variable "c" {
  type    = map(list(string))
  default = {}
}
job "j" {
  meta { all = jsonencode([var.a, var.b, var.c]) }
}
"""
ODD = json.dumps({"a": '${x} %{y} "é😀"\f\n', "c": {"k": ["1", "2"], "l": []}}, indent=2)
CASES = {  # the environment, the variable files, the flags
    "the environment alone": ({"a": "env"}, [], []),
    "a variable of another job": ({"password": "hunter2"}, [], []),
    "a file beats the environment": ({"a": "env", "b": "env"}, ['a = "file"'], []),
    "a flag beats both": ({"a": "env"}, ['a = "file"'], ["a=flag"]),
    "a later file wins": ({}, ['a = "base"\r\nb = <<EOF\r\nx\r\nEOF\r\n', 'a = "prod"'], []),
    "one JSON file": ({}, [ODD], []),
    "JSON over HCL": ({}, ['a = "base"\nb = "base"', ODD], []),
    "undeclared values": ({}, ['a = "1"\nx = "hunter2"'], ["y=hunter2"]),
}


def load(tmp_path, texts, flags=()):
    files = [tmp_path / f"values{number}" for number in range(len(texts))]
    for file, text in zip([*files, tmp_path / "job"], [*texts, JOB], strict=True):
        file.write_bytes(text.encode())
    return JobReader(flags, list(map(str, files)), strict=False).load(str(tmp_path / "job"))


@pytest.mark.parametrize("case", CASES)
def test_a_submission_gives_the_same_job_again(case, tmp_path, monkeypatch):
    environment, texts, flags = CASES[case]
    for name, value in environment.items():
        monkeypatch.setenv(f"NOMAD_VAR_{name}", value)
    job, submission = load(tmp_path, texts, flags)
    files = [("variables.hcl", submission["Variables"])]
    variables = submission["VariableFlags"]
    assert parse_job(JOB, filename="j", variables=variables, variable_files=files) == job
    assert "hunter2" not in str(submission)


def test_one_variable_file_is_kept_as_it_was_written(tmp_path):
    text = '# why\na  = "1"'
    assert load(tmp_path, [text]).submission["Variables"] == f"{text}\n"
