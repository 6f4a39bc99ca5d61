"""What there is to say of a valid job: what Steppe lacks for it, and what it does differently."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import gotpl
from gotpl.parse.lexer import lex
from gotpl.parse.tokens import TokenKind

from steppe.artifacts.source import parse_source
from steppe.checker.advice import DIFFERENCES, GAPS
from steppe.checker.findings import Finding, Verdict
from steppe.checker.outline import Path, Step
from steppe.hcl.errors import quoted
from steppe.jobspec.support import uses_of_gaps
from steppe.model.errors import Invalid
from steppe.model.job import Job, TaskGroup
from steppe.model.service import Service
from steppe.model.task import Artifact, Task, Template
from steppe.templates import engine
from steppe.templates.functions.catalog import WHY_UNAVAILABLE
from steppe.templates.reads import Reads
from steppe.templates.rendering import Request

_CLOUD_ATTRIBUTE = re.compile(r"\$\{attr\.(?:unique\.)?platform\.")
_REFERENCE = re.compile(r"\$\{[^{}]*\}")
_EQUALS = ("=", "==", "is")


class Remark(NamedTuple):
    finding: Finding
    path: Path
    lines_down: int = 0  # within a template's text


def remarks_on(job: Job) -> Iterator[Remark]:
    yield from _placement(job, ())
    for group in job.task_groups:
        in_group = (Step("group", group.name),)
        yield from _gaps(job, group)
        yield from _placement(group, in_group)
        for task in group.tasks:
            yield from _task(task, (*in_group, Step("task", task.name)))


def difference(name: str) -> Finding:
    return Finding(Verdict.DIFFERS, name, *DIFFERENCES[name])


def _gaps(job: Job, group: TaskGroup) -> Iterator[Remark]:
    for record, name, blocks in uses_of_gaps(job, group):
        steps, remedy = GAPS[re.sub(r'"[^"]*"', "{}", name, count=1)]
        outcome = "will not be placed" if blocks else "runs without it"
        message = f"{name} is not supported, so group {quoted(group.name)} {outcome}"
        finding = Finding(Verdict.UNSUPPORTED if blocks else Verdict.DIFFERS, name, message, remedy)
        yield Remark(finding, (*_path_to(record, group), *steps))


def _path_to(record: object, group: TaskGroup) -> Path:
    """To the task or service that is the record, or that holds it."""
    if isinstance(record, Job):
        return ()
    path, services = [Step("group", group.name)], group.services
    for task in group.tasks:
        held = (task, task.consul, *task.resources.networks, *task.services)
        if any(each is record for each in held):
            path.append(Step("task", task.name))
            services = task.services
    return (*path, *(Step("service", each.name) for each in services if _holds(each, record)))


def _holds(service: Service, record: object) -> bool:
    return service is record or bool(service.connect and service.connect.proxy is record)


def _placement(owner: Job | TaskGroup | Task, path: Path) -> Iterator[Remark]:
    for rule in owner.constraints:
        if _CLOUD_ATTRIBUTE.search(rule.l_target):
            finding = difference("cloud attributes")._replace(verdict=Verdict.UNSUPPORTED)
            yield Remark(finding, (*path, Step("constraint", rule.l_target)))
        is_on_kernel = rule.l_target == "${attr.kernel.name}" and rule.operand in _EQUALS
        if is_on_kernel and rule.r_target != "linux" and "${" not in rule.r_target:
            message = f"it asks for a {quoted(rule.r_target)} node, and Steppe runs on Linux alone"
            finding = Finding(Verdict.UNSUPPORTED, "not for Linux", message, "Keep it on Nomad.")
            yield Remark(finding, (*path, Step("constraint", rule.r_target)))
    wishes = [Step("affinity", each.l_target) for each in owner.affinities]
    if not isinstance(owner, Task):
        wishes += (Step("spread", each.attribute) for each in owner.spreads)
    for step in wishes:
        if _CLOUD_ATTRIBUTE.search(step.name or ""):
            yield Remark(difference("cloud attributes"), (*path, step))


def _task(task: Task, path: Path) -> Iterator[Remark]:
    yield from _placement(task, path)
    if task.driver == "exec":
        yield Remark(difference("driver exec"), (*path, Step("driver")))
    for artifact in task.artifacts:
        place = (*path, Step("artifact", artifact.getter_source), Step("source"))
        yield from (Remark(finding, place) for finding in _artifact(artifact))
    for template in task.templates:
        place = (*path, Step("template", template.dest_path), Step("data"))
        yield from (Remark(each, place, each.line - 1) for each in _template(template))


def _artifact(artifact: Artifact) -> Iterator[Finding]:
    if artifact.getter_source.startswith("${"):  # only the node will know what kind it is
        return
    try:
        parse_source(_REFERENCE.sub("1", artifact.getter_source), artifact.getter_options)
    except Invalid as error:
        remedy = "Change the source. A bucket's public or presigned HTTPS URL works."
        yield Finding(Verdict.UNSUPPORTED, "artifact source", str(error), remedy)


def _template(template: Template) -> Iterator[Finding]:
    """Each line is counted from the start of the template."""
    text = template.embedded_tmpl
    left, right = template.left_delim or "{{", template.right_delim or "}}"
    if left not in text:
        return
    try:
        engine.parse(Reads(Request(source=text, delimiters=(left, right))))
    except gotpl.TemplateSyntaxError as error:
        message = f"the template cannot be read: {str(error).partition(' ')[2]}"
        remedy = "Correct it, or the task fails when it starts."
        is_unknown = "not defined" in message  # a function, which Nomad may have
        verdict = Verdict.UNSUPPORTED if is_unknown else Verdict.INVALID
        yield Finding(verdict, "unreadable template", message, remedy, error.line)
        return
    tokens = lex(text, left_delimiter=left, right_delimiter=right)
    words = [each for each in tokens if each.kind is not TokenKind.SPACE]
    for word, following in pairwise(words):
        name = word.value if word.kind is TokenKind.IDENTIFIER else ""
        if why := WHY_UNAVAILABLE.get(name):
            reason, remedy = f"template function {name}", "Write the template without it."
            yield Finding(Verdict.UNSUPPORTED, reason, f"{name}: {why}", remedy, word.line)
        elif name == "pkiCert" or (name == "nomadService" and following.kind is TokenKind.NUMBER):
            yield difference(f"template {name}")._replace(line=word.line)
