"""Renders each case of `table.py`, which an acceptance test also runs on the real Nomad."""

import pytest

from steppe.templates.env_file import parse_env
from tests.templates.table import CASES, ENV_FILE, ENV_VALUES
from tests.templates.world import render


@pytest.mark.parametrize("case", CASES)
def test_renders(case):
    source, expected, *delimiters = CASES[case]
    outcome = render(source, delimiters=tuple(delimiters) or ("{{", "}}"))
    assert (outcome.error, outcome.output) == ("", expected.encode())


def test_environment():
    assert parse_env(ENV_FILE.encode()) == ENV_VALUES
