"""Input past a limit is refused by name, and input that people really write is far from any."""

import json
import subprocess
import sys

import pytest

from steppe import hcl
from steppe.hcl.config import parse_config
from steppe.hcl.limits import MAX_NESTING, MAX_SOURCE_SIZE
from tests.hcl.support import error_of, read, value_of

NESTINGS = {  # what opens a level, what is innermost, what closes a level
    "parentheses": ("(", "1", ")"),
    "tuples": ("[", "1", "]"),
    "objects": ("{a = ", "1", "}"),
    "calls": ("abs(", "1", ")"),
    "try": ("try(", "1", ", 2)"),
    "negations": ("!", "true", ""),
    "conditionals": ("false ? 1 : ", "1", ""),
    "indexes": ("[0][", "0", "]"),
    "splats": ("", "1", "[*]"),
    "loops": ("[for n in ", "[1]", " : n]"),
    "interpolations": ('"a${', "1", '}"'),
    "heredocs": ("<<E\n${", "1", "}\nE\n"),
}


def nested(kind, depth):
    opener, innermost, closer = NESTINGS[kind]
    return opener * depth + innermost + closer * depth


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting(kind):
    assert value_of(nested(kind, MAX_NESTING - 2)) is not None
    assert "levels of nesting" in error_of(value_of, nested(kind, 5000)).cause


@pytest.mark.parametrize("text", ["a {\n" * 5000, 'a = "' + "%{ if true }" * 5000 + '"'], ids=len)
def test_nesting_of_blocks_and_directives(text):
    assert "levels of nesting" in error_of(read, text).cause


@pytest.mark.parametrize("opener", ["a {", 'a "b" ', "a = [[{", '{"a": ['])
def test_nesting_in_configuration(opener):
    assert "levels of nesting" in error_of(parse_config, opener * 5000, "agent.hcl").cause


def test_directives_and_interpolations_nested_in_turn():
    text = "name"
    for _ in range(30):
        text = '"' + "%{ if true }" * 30 + "${" + text + "}" + "%{ endif }" * 30 + '"'
    expression = hcl.parse_expression(text, "test.hcl")
    assert hcl.references(expression) == [("name", None)]
    assert "limit on nesting" in error_of(hcl.evaluate, expression, hcl.Scope()).cause


def test_deepest_value_in_the_deepest_expression_fits_the_stack():
    deep = 1
    for _ in range(MAX_NESTING - 2):
        deep = (deep,)
    text = "strlen(yamlencode(setunion([deep], [deep])))"
    for _ in range(MAX_NESTING - 5):
        text = f'"${{{text} * 0}}0"'
    assert value_of(text, hcl.Scope({"deep": deep})) == "00"


def test_long_chains_are_not_nesting():
    assert value_of(" + ".join(["1"] * 5000)) == 5000
    assert value_of('"' + "${1}" * 5000 + '"') == "1" * 5000


def test_large_real_file_is_within_the_limits():
    groups = {f"group-{n}": {"ports": tuple(range(10)), "note": "x" * 200} for n in range(500)}
    text = (
        'dynamic "group" {\nfor_each = var.groups\nlabels = [group.key]\ncontent {\n'
        'ports = join(",", [for p in var.groups[group.key].ports : format("%s:%d", "a", p)])\n'
        "meta = jsonencode(merge(group.value, {name = upper(group.key)}))\n}\n}\n"
        "data = <<E\n" + "a line of a large embedded file\n" * 30_000 + "E\n"
    )
    assert len(read(text, var={"groups": groups})["group"]) == 500


def test_large_file_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(100 * MAX_SOURCE_SIZE)
    assert "limit of 8 MiB" in error_of(value_of, 'file("large")', hcl.Scope({}, tmp_path)).cause


def test_excess_is_refused_under_a_memory_cap(pytestconfig):
    command = [sys.executable, "-m", "tests.hcl.excess"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, timeout=600)
    outcomes = json.loads(printed)
    assert outcomes
    assert {name: cause for name, limit, cause in outcomes if limit not in cause} == {}
