"""The tables of cases hold for Steppe, and for the real Nomad."""

import json
import re
import shutil
import subprocess

import pytest

from steppe import hcl
from steppe.hcl.functions.catalog import FUNCTIONS
from tests.hcl.expression_cases import DYNAMIC_BLOCKS, EXPRESSIONS
from tests.hcl.function_cases import CALLS
from tests.hcl.support import REFUSED, error_of, read, value_of

CASES = EXPRESSIONS | CALLS

needs_nomad = pytest.mark.skipif(not shutil.which("nomad"), reason="needs the nomad program")


def spelt(value):
    """Python's own `==` takes 1 for True."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("expression", CASES)
def test_value(expression, base_dir):
    scope = hcl.Scope(base_dir=base_dir, keep_unknown=True)
    if CASES[expression] == REFUSED:
        assert value_of(f"can({expression})", scope) is False
        assert error_of(value_of, expression, scope).span.line == 1
    else:
        assert spelt(value_of(expression, scope)) == spelt(CASES[expression])


@pytest.mark.parametrize("case", DYNAMIC_BLOCKS)
def test_dynamic_block(case):
    text, expected = DYNAMIC_BLOCKS[case]
    groups = read(text).get("group", [])
    assert [(name, [task for task, _ in body.get("task", [])]) for name, body in groups] == expected


def test_every_function_has_a_case():
    assert FUNCTIONS.keys() - set(re.findall(r"(\w+)\(", " ".join(CALLS))) == set()


def job_by_nomad(inside, directory):
    (directory / "job.hcl").write_text(f'job "cases" {{\n{inside}\n}}\n', encoding="utf-8")
    command = ["nomad", "job", "run", "-output", "job.hcl"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["Job"]


@needs_nomad
def test_nomad_gives_the_same_values(base_dir):
    lines = [
        f'case{number} = try(jsonencode({expression}\n), jsonencode("{REFUSED}"))'
        for number, expression in enumerate(CASES)
    ]
    meta = job_by_nomad("\n".join(["meta {", *lines, "}"]), base_dir)["Meta"]
    found = {case: json.loads(meta[f"case{number}"]) for number, case in enumerate(CASES)}
    assert {case: found[case] for case in CASES if spelt(found[case]) != spelt(CASES[case])} == {}


@needs_nomad
def test_nomad_makes_the_same_blocks(tmp_path):
    for case, (text, expected) in DYNAMIC_BLOCKS.items():
        groups = job_by_nomad(text, tmp_path)["TaskGroups"] or []
        found = [(g["Name"], [task["Name"] for task in g["Tasks"] or []]) for g in groups]
        assert found == expected, case
