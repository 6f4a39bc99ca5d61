"""What the manual tells its reader to type or save is accepted."""

import re
import shlex

import pytest

from steppe import hcl
from steppe.agent.config import read_config
from steppe.agent.settings import Settings
from steppe.auth.policy import parse_policy
from steppe.cli.catalog import COMMANDS, load
from steppe.cli.files.quota_file import read_quota
from steppe.cli.files.specfile import read_namespace
from steppe.jobspec.admit import admit
from steppe.jobspec.parse import parse_job
from steppe.model.errors import Invalid
from tests.manual.pages import HAND_WRITTEN, prose, snippets

HCL = dict(each for page in HAND_WRITTEN for each in snippets(page, "hcl"))


def as_job(file):
    """An excerpt may leave out its task, its driver and its ports."""
    job = parse_job(file.read_text(), filename=file.name)
    for group in job["TaskGroups"]:
        group["Networks"] = group["Networks"] or [{"DynamicPorts": [{"Label": "http"}]}]
        group["Tasks"] = group["Tasks"] or [{"Name": "task", "Driver": ""}]
        for task in group["Tasks"]:
            if not task["Driver"]:
                task.update(Driver="exec", Config={"command": "true"})
    _, warnings = admit(job, namespace="default", region="global")
    if warnings:
        raise Invalid("; ".join(warnings))


def as_agent(file):
    defaults = {("data_dir",): "/var/lib/steppe", ("server", "enabled"): True}
    if unsupported := read_config(Settings.load([file], defaults, {})).unsupported:
        raise Invalid(f"no such settings: {unsupported}")


READINGS = {  # what a snippet may be: the text around it, and what reads it
    "a job": ("%s", as_job),
    "part of a job": ('job "job" {\n%s}', as_job),
    "part of a group": ('job "job" {\ngroup "group" {\n%s}\n}', as_job),
    "part of a task": ('job "job" {\ntask "task" {\n%s}\n}', as_job),
    "an agent's configuration": ("%s", as_agent),
    "part of a client block": ("client {\n%s}", as_agent),
    "a policy": ("%s", lambda file: parse_policy(file.read_text())),
    "a quota": ("%s", lambda file: read_quota(str(file), is_json=False)),
    "a namespace": ("%s", lambda file: read_namespace(str(file), is_json=False)),
}


@pytest.mark.parametrize("place", HCL)
def test_hcl_is_valid_as_something(place, tmp_path):
    text = re.sub(r"/srv/\w+", str(tmp_path), HCL[place])  # a host volume must exist
    if "service_prefix" in text:  # a policy of Consul's
        assert hcl.parse(text, place).blocks
        return
    refusals = []
    for kind, (frame, read) in READINGS.items():
        (file := tmp_path / "snippet.hcl").write_text(frame % text)
        try:
            read(file)
        except Invalid as refusal:
            refusals.append(f"as {kind}: {refusal}")
    assert len(refusals) < len(READINGS), "\n".join(refusals)


def command_lines(page):
    """What follows `steppe` in shell snippets and in inline code, up to any shell syntax."""
    shell = "\n".join(text.replace("\\\n", " ") for _, text in snippets(page, "sh"))
    inline = re.findall(r"`([^`]+)`", prose(page))
    for line in [*shell.splitlines(), *(each.replace("\n", " ") for each in inline)]:
        for found in re.findall(r"(?:^|[ (]|scripts/)steppe ((?:'.*?'|\".*?\"|[^#|<>)\\])+)", line):
            yield shlex.split(found)


def mistake_in(words):
    name = ""
    while words and (longer := f"{name} {words[0]}".lstrip()) in COMMANDS:
        name, words = longer, words[1:]
    if not COMMANDS[name].target:
        is_placeholder = not words or words[0].isupper() or words[0] == "-help"
        return None if is_placeholder else f'"steppe {name}" has no command "{words[0]}"'
    known = {"-help", *(each.flag for each in load(name).options)}
    flags = {word.partition("=")[0] for word in words if re.match(r"-[a-z]", word)}
    return f'"steppe {name}" has no flag {flags - known}' if flags - known else None


def test_commands_and_their_flags_exist():
    lines = [(page, words) for page in HAND_WRITTEN for words in command_lines(page)]
    mistakes = [f"{page.name}: {found}" for page, words in lines if (found := mistake_in(words))]
    assert lines and not mistakes, "\n".join(mistakes)
