"""The limits on a job's repeated parts."""

import pytest

from steppe.jobspec import limits
from steppe.jobspec.admit import InvalidJob, admit
from steppe.jobspec.canonical import canonical_job
from steppe.jobspec.rules.checks import StricterProblem
from steppe.jobspec.validate import validate_count

RULE = {"LTarget": "${meta.rack}", "Operand": "!=", "RTarget": "x"}
AFFINITY = RULE | {"Weight": 1}
SPREAD = {"Attribute": "${meta.rack}", "Weight": 1}


def document(job=None, group=None, task=None):
    main = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}} | (task or {})
    return {"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [main]} | (group or {})]} | (
        job or {}
    )


def named(key, count, **fields):
    return [{key: f"n{number}", **fields} for number in range(count)]


CASES = {  # the limit, and a job with so many
    "the job has 501 constraints": (500, lambda n: document({"Constraints": [RULE] * n})),
    "the job has 101 affinities": (100, lambda n: document({"Affinities": [AFFINITY] * n})),
    "the job has 257 datacenters": (256, lambda n: document({"Datacenters": ["dc"] * n})),
    'group "g": it has 501 constraints': (
        limits.MAX_CONSTRAINTS,
        lambda n: document({"Constraints": [RULE]}, task={"Constraints": [RULE] * (n - 1)}),
    ),
    'group "g": it has 101 affinities': (
        limits.MAX_AFFINITIES,
        lambda n: document(
            group={"Affinities": [AFFINITY] * (n - 1)}, task={"Affinities": [AFFINITY]}
        ),
    ),
    'group "g": it has 21 spreads': (
        limits.MAX_SPREADS,
        lambda n: document({"Spreads": [SPREAD]}, {"Spreads": [SPREAD] * (n - 1)}),
    ),
    'group "g": it has 5001 ports': (
        limits.MAX_PORTS,
        lambda n: document(group={"Networks": [{"DynamicPorts": named("Label", n)}]}),
    ),
    'group "g": it has 101 device blocks': (
        limits.MAX_DEVICES,
        lambda n: document(task={"Resources": {"Devices": named("Name", n, Count=1)}}),
    ),
    'group "g": it has 101 volumes': (
        limits.MAX_VOLUMES,
        lambda n: document(
            group={"Volumes": {f"v{e}": {"Type": "host", "Source": "s"} for e in range(n)}}
        ),
    ),
    "a spread has 1001 targets": (
        limits.MAX_SPREAD_TARGETS,
        lambda n: document({"Spreads": [SPREAD | {"SpreadTarget": named("Value", n)}]}),
    ),
    'group "g": a constraint\'s value has 8193 characters': (
        limits.MAX_RULE_LENGTH,
        lambda n: document(task={"Constraints": [RULE | {"RTarget": "x" * n}]}),
    ),
}


@pytest.mark.parametrize("words", CASES)
def test_one_past_the_limit_is_refused_but_a_stored_job_can_still_be_scaled(words):
    most, having = CASES[words]
    admit(having(most), namespace="", region="")
    with pytest.raises(InvalidJob) as refused:
        admit(having(most + 1), namespace="", region="")
    [problem] = refused.value.problems
    assert problem.startswith(words) and problem.endswith(f"; the limit is {most}")
    assert isinstance(problem, StricterProblem)
    stored = canonical_job(having(most + 1))
    assert validate_count(stored, stored.task_groups[0]) == []
