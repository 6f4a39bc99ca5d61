import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steppe.api.filter.compiler import compile_filter
from steppe.model.errors import Invalid
from steppe.model.job import Job, ParameterizedJobConfig, TaskGroup
from steppe.model.task import Task

TASK = Task(name="main", config={"args": ["-v"], "port": 80})
JOB = Job(
    id="web",
    priority=60,
    datacenters=("east", "west"),
    meta={"team": "ops", "a.b": 'say "hi"'},
    parameterized_job=ParameterizedJobConfig(),
    task_groups=(TaskGroup(name="app", count=2, tasks=(TASK,)), TaskGroup(name="db")),
)

VERDICTS = {
    'ID == "web"': True,
    "ID != web": False,
    "Priority == 60 and Stop == false": True,
    'ParentID == "" and ParameterizedJob is not nil': True,
    "Periodic is not nil": False,
    'Periodic.Spec == "x"': False,
    "Constraints is empty": True,
    '"east" in Datacenters': True,
    'Datacenters not contains "east"': False,
    '"team" in Meta and Meta.team matches `^o.s$`': True,
    'Meta["a.b"] == "say \\"hi\\""': True,
    '"/Meta/team" == "ops"': True,
    'Meta.absent == "x"': False,
    'ID == "x" and ID == "y" or ID == "web"': True,
    'not (ID == "x" or ID == "web")': False,
    "TaskGroups.0.Count == 2": True,
    'any TaskGroups as group { group.Name == "db" }': True,
    "all TaskGroups as group { group.Count == 2 }": False,
    'any Meta as key, value { key == "team" and value == "ops" }': True,
    'any TaskGroups.0.Tasks as t { t.Config.port == 80 and "-v" in t.Config.args }': True,
}
MISTAKES = {
    "((": "column 3",
    "Priority ==": "expected a selector or a value",
    'Priorty == "1"': 'Did you mean "Priority"',
    'Priority == "high"': "whole number",
    'ID matches "("': "regular expression",
    'ID == "\\q"': "unknown escape",
    "Priority is empty": "does not apply",
    'any ID as c { c == "w" }': "need a list or a map",
    "(" * 100 + "ID == a" + ")" * 100: "nested",
    "ID == " + "a" * 20_000: "longer than",
}
WORDS = sorted({word for text in VERDICTS for word in text.split()})


@pytest.mark.parametrize("text", VERDICTS)
def test_verdict(text):
    assert compile_filter(text, Job)(JOB) is VERDICTS[text]


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:30])
def test_a_mistake_is_named_before_any_record_is_seen(text):
    with pytest.raises(Invalid, match=MISTAKES[text]):
        compile_filter(text, Job)


def test_work_is_bounded():
    text = "all Datacenters as d { " * 25 + 'ID == "web"' + " }" * 25
    with pytest.raises(Invalid, match="steps"):
        compile_filter(text, Job)(JOB)


@pytest.mark.parametrize("pattern", ["a{0,1000}", r"(?i)\PL|" * 20])
def test_compiling_regular_expressions_counts_as_work(pattern):
    with pytest.raises(Invalid, match="steps"):
        compile_filter(" or ".join([f"ID matches `{pattern}`"] * 50), Job)


def test_a_long_list_is_allowed_more_work():
    matches = compile_filter(" or ".join(f'ID == "{each}"' for each in range(100)), Job)
    assert not any(map(matches, [JOB] * 1500))


def test_long_text_counts_as_more_work():
    matches = compile_filter('Name matches "b"', Job)
    with pytest.raises(Invalid, match="steps"):
        any(map(matches, [Job(name="a" * 2**20)] * 100))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join))
def test_any_text_gives_a_verdict_or_a_refusal(text):
    try:
        assert compile_filter(text, Job)(JOB) in (True, False)
    except Invalid as error:
        assert str(error).startswith("invalid filter")
