"""Rules for constraints, affinities and spreads."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from steppe.base.caches import sized_cache
from steppe.hcl.errors import quoted
from steppe.jobspec.limits import (
    MAX_PATTERN_CHARACTERS,
    MAX_PATTERN_INSTRUCTIONS,
    MAX_PATTERN_LENGTH,
    MAX_PATTERN_MEMORY,
    MAX_PATTERNS,
    StricterError,
)
from steppe.jobspec.rules.checks import (
    Problems,
    StricterProblem,
    between,
    one_of,
    parses,
    required,
    unique,
    within,
)
from steppe.jobspec.versions import parse_constraint
from steppe.model.job import Job, TaskGroup
from steppe.model.patterns import BadPattern, compile_pattern
from steppe.model.placement import Affinity, Constraint, Spread
from steppe.model.resources import RequestedDevice
from steppe.model.task import Task

_COMPARISONS = (
    "=", "==", "is", "!=", "not", "<", "<=", ">", ">=", "regexp", "version", "semver",
    "set_contains", "set_contains_all", "set_contains_any",
)  # fmt: skip
_PRESENCE = ("is_set", "is_not_set")
_DISTINCT = ("distinct_hosts", "distinct_property")
_FAMILIES = ("${attr.", "${meta.", "${node.", "${device.")

Placeable = Job | TaskGroup | Task | RequestedDevice


class _Compiled(NamedTuple):
    instructions: int
    problem: str = ""


def check_pattern_cost(job: Job) -> Problems:
    """Limits a job's regular expressions, which take time to compile here and in the scheduler."""
    patterns = {
        rule.r_target
        for part in _parts(job)
        for rules in (part.constraints, part.affinities)
        for rule in rules
        if rule.operand == "regexp"
    }
    if not patterns:
        return
    if len(patterns) > MAX_PATTERNS:
        yield StricterProblem(
            f"the job has {len(patterns)} regular expressions; the limit is {MAX_PATTERNS}"
        )
    elif sum(map(len, patterns)) > MAX_PATTERN_CHARACTERS:
        yield StricterProblem(
            f"the job's regular expressions pass {MAX_PATTERN_CHARACTERS} characters in all"
        )
    elif any(
        total > MAX_PATTERN_INSTRUCTIONS
        for total in accumulate(_compile(each).instructions for each in patterns)
    ):
        yield StricterProblem(
            "the job's regular expressions are too complex: use fewer or smaller {n,m} counts"
        )


def _parts(job: Job) -> Iterator[Placeable]:
    yield job
    for group in job.task_groups:
        yield group
        for task in group.tasks:
            yield task
            yield from task.resources.devices


def has_rules(part: Placeable) -> bool:
    """Most parts of most jobs have none, and then need no check."""
    return bool(part.constraints or part.affinities or getattr(part, "spreads", ()))


def check_placement(part: Placeable, job_type: str) -> Problems:
    if not has_rules(part):
        return
    spreads = part.spreads if isinstance(part, Job | TaskGroup) else ()
    yield from check_constraints(
        part.constraints, may_be_distinct=isinstance(part, Job | TaskGroup)
    )
    for affinity in part.affinities:
        yield from within("affinity", affinity.l_target, _affinity(affinity))
    for spread in spreads:
        yield from within("spread", spread.attribute, _spread(spread))
    if job_type == "system" and not isinstance(part, RequestedDevice):
        for name, blocks in (("affinity", part.affinities), ("spread", spreads)):
            if blocks:
                yield f"a system job runs on every node, so it takes no {name} block"


def check_constraints(constraints: Iterable[Constraint], *, may_be_distinct: bool) -> Problems:
    for constraint in constraints:
        yield from within("constraint", str(constraint).strip(), _constraint(constraint))
        if constraint.operand in _DISTINCT and not may_be_distinct:
            yield f"a {constraint.operand} constraint belongs in a job or a group"


def _constraint(constraint: Constraint) -> Problems:
    operator, value = constraint.operand, constraint.r_target
    yield from one_of("operator", operator, *_COMPARISONS, *_PRESENCE, *_DISTINCT)
    if operator != "distinct_hosts":
        yield from _attribute(constraint.l_target)
    if operator in _COMPARISONS:
        yield from _value(operator, value)
    elif operator in _PRESENCE and value:
        yield f"{operator} takes no value"
    elif operator == "distinct_property" and value and not _is_count(value):
        yield f"value must be a whole number from 1, not {quoted(value)}"


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19 and int(text) > 0


def _affinity(affinity: Affinity) -> Problems:
    yield from one_of("operator", affinity.operand, *_COMPARISONS)
    yield from required(attribute=affinity.l_target)
    yield from _value(affinity.operand, affinity.r_target)
    yield from between(-100, 100, weight=affinity.weight)
    if not affinity.weight:
        yield "weight must not be zero"


def _attribute(attribute: str) -> Problems:
    yield from required(attribute=attribute)
    if attribute.startswith("${") and not (
        attribute.startswith(_FAMILIES) and attribute[-1] == "}"
    ):
        yield "attribute must be one of ${attr.NAME}, ${meta.NAME}, ${node.NAME} or ${device.NAME}"


def _value(operator: str, value: str) -> Problems:
    if operator == "regexp":
        yield from parses("regular expression", value, _check_pattern)
    elif operator in ("version", "semver"):
        read = partial(parse_constraint, semver=operator == "semver")
        yield from parses(f"{operator} constraint", value, read)
    else:
        yield from required(value=value)


def _check_pattern(pattern: str) -> None:
    if problem := _compile(pattern).problem:
        raise StricterError(problem) if len(pattern) > MAX_PATTERN_LENGTH else ValueError(problem)


@sized_cache(2**18, len)
def _compile(pattern: str) -> _Compiled:
    """Returns the error and does not raise it, so that it is cached too."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        return _Compiled(0, f"it passes the limit of {MAX_PATTERN_LENGTH} characters")
    try:
        return _Compiled(compile_pattern(pattern, MAX_PATTERN_MEMORY).programsize)
    except BadPattern as error:
        return _Compiled(0, str(error)[:200])


def _spread(spread: Spread) -> Problems:
    yield from required(attribute=spread.attribute)
    yield from between(1, 100, weight=spread.weight)
    yield from unique("target", (target.value for target in spread.spread_target))
    for target in spread.spread_target:
        yield from within("target", target.value, between(0, 100, percent=target.percent))
    if (total := sum(target.percent for target in spread.spread_target)) > 100:
        yield f"its targets add up to {total} percent, which is more than 100"
