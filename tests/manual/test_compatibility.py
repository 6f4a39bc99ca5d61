"""docs/reference/compatibility.md agrees with the code."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from fnmatch import fnmatchcase

import pytest

from steppe.api.table import ROUTES
from steppe.checker.advice import DIFFERENCES
from steppe.cli.catalog import COMMANDS
from steppe.jobspec import support
from steppe.jobspec.schema.job import JOB
from steppe.jobspec.schema.shapes import Argument, Nested
from tests.manual.pages import ROOT
from tests.manual.reference import setting_defaults

PRESENT = ("Supported", "Different", "Steppe's own")


def rows(section):
    """Each status, name and row. The names are the code in the column that a status heads."""
    page = (ROOT / "docs/reference/compatibility.md").read_text()
    text = page.split(f"\n## {section}\n")[1].split("\n## ")[0]
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        head, _, *body = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
        (status,) = {*PRESENT, "Absent"}.intersection(head)
        for row in (dict(zip(head, cells, strict=True)) for cells in body):
            for name in re.findall(r"`(.+?)`", row[status]):
                yield status, name, row


def listed(section):
    names = defaultdict(set)
    for status, name, _ in rows(section):
        names[status].add(name)
    return {name for status in PRESENT for name in names[status]}, names["Absent"]


def assert_in_step(patterns, real, where, also_allowed=()):
    """A name in the page may end in `*`."""
    missing = [name for name in real if not any(fnmatchcase(name, each) for each in patterns)]
    known = [*real, *also_allowed]
    stale = [each for each in patterns if not any(fnmatchcase(name, each) for name in known)]
    advice = [
        *(f"add `{name}` to {where}" for name in sorted(missing)),
        *(f"take `{name}` out of {where}" for name in sorted(stale)),
    ]
    assert not advice, "In docs/reference/compatibility.md:\n" + "\n".join(advice)


def members(shape, within, unopened):
    """Each block and argument, with the name of the block that holds it."""
    for name, member in shape.members.items():
        yield within, name, member
        if isinstance(member, Nested) and name not in unopened:
            yield from members(member.shape, name, unopened)


def test_job_blocks():
    present, absent = listed("Job files")
    schema = list(members(JOB, "job", unopened={*absent, "gateway", "volume"}))
    blocks = {
        name
        for within, name, member in schema
        if isinstance(member, Nested) or (within == "task" and not isinstance(member, Argument))
    }
    parts = [each for within, name, _ in schema for each in (name, f"{within}.{name}")]
    where = '"Job files", as supported or different'
    assert_in_step(present, {"job"} | blocks - absent, where, [*parts, *DIFFERENCES])


def test_whatever_check_calls_different_is_listed_so():
    both = [*rows("Job files"), *rows("Agent settings")]
    different = {name for status, name, _ in both if status == "Different"}
    assert_in_step(different, DIFFERENCES, 'a table "Different"', also_allowed=different)


@pytest.mark.parametrize("outcome", ["The group is not placed", "The group runs without it"])
def test_what_jobs_are_warned_of(outcome):
    gaps = [gap for gap in support._UNSUPPORTED if gap.blocks == ("not placed" in outcome)]
    names = {
        name
        for status, name, row in rows("Job files")
        if status == "Absent" and row["Outcome"].startswith(outcome)
    }
    assert_in_step(names, {gap.name.format("NAME") for gap in gaps}, f'the rows "{outcome}"')


def assert_real(names, real):
    stale = [each for each in names if not any(fnmatchcase(name, each) for name in real)]
    assert names and not stale, f"Take these out of compatibility.md: {stale}"


def test_agent_settings():
    different, absent = listed("Agent settings")
    real = setting_defaults()
    assert_real(different, real)
    built = [name for name in absent for key in real if f"{key}.".startswith(f"{name}.")]
    assert not built, f"In compatibility.md, these settings are no longer absent: {built}"


def test_routes():
    different, _ = listed("Routes")
    assert_real(different, {re.sub(r"\{(\w+)\*?\}", r":\1", each.pattern) for each in ROUTES})


def test_commands():
    different, _ = listed("Commands")
    assert_real(different, COMMANDS)


def nomad_commands(group=""):
    """Those that its help lists. A group that Steppe lacks is not opened."""
    argv = ["nomad", *group.split(), "-help"]
    env = {"PATH": os.environ["PATH"], "CHECKPOINT_DISABLE": "1"}
    done = subprocess.run(
        argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    listing = re.split(r"^(?:Subcommands|Common commands):$", done.stdout, flags=re.MULTILINE)[1]
    for word in re.findall(r"^    ([a-z-]+)  ", listing, re.MULTILINE):
        yield (name := f"{group} {word}".lstrip())
        if name in COMMANDS and not COMMANDS[name].target:
            yield from nomad_commands(name)


@pytest.mark.skipif(not shutil.which("nomad"), reason="needs the nomad program")
def test_absent_commands_are_the_rest_of_nomads():
    _, absent = listed("Commands")
    assert_in_step(absent, set(nomad_commands()) - COMMANDS.keys(), '"Commands", as absent')
