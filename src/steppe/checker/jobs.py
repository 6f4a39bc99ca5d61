"""Checks a job file with the server's own admission code, and carries on past each error."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from steppe import hcl
from steppe.checker import outline
from steppe.checker.advice import DIFFERENCES
from steppe.checker.findings import CheckVerdict, Finding, cause_of, line_of
from steppe.checker.job_compatibility import difference, job_findings
from steppe.checker.outline import OutlineNode, PathSegment, locate, split_path
from steppe.hcl import Attribute, Block, Body, HclError, Span
from steppe.jobspec.canonical import read_job
from steppe.jobspec.inject import with_proxies
from steppe.jobspec.json_blocks import has_job_block, is_json
from steppe.jobspec.limits import MAX_REPORTED
from steppe.jobspec.parse import decode_job, parse_body, parse_json_job
from steppe.jobspec.rules.checks import StricterProblem
from steppe.jobspec.schema.shapes import Document
from steppe.jobspec.validate import validate_job
from steppe.jobspec.variables import VariableInputs
from steppe.model.errors import Invalid, InvalidKind


def check_job(text: str, path: Path, inputs: VariableInputs) -> list[Finding]:
    try:
        if is_json(text) and not has_job_block(text, str(path)):
            document = parse_json_job(text, filename=str(path))
            job = outline.outline_of_api_job(hcl.parse_json(text, str(path)))
            return list(_check_decoded(document, job, lambda _: True))
        body = parse_body(text, str(path))
    except Invalid as error:
        return [_error_finding(cause_of(error), error.invalid_kind, line_of(error))]
    # `file()` is relative to where the job is run. Try the file's directory and the current one.
    decoders = (
        _TolerantDecoder(body, inputs, base) for base in dict.fromkeys([path.parent, Path()])
    )
    return list(min(decoders, key=lambda each: len(each.mistakes)).findings())


class _TolerantDecoder:
    """Decodes a job file. After each error it removes the offending part and tries again."""

    def __init__(self, body: Body, inputs: VariableInputs, base_dir: Path) -> None:
        self.mistakes: list[Finding] = []
        self._whole = self._body = body
        self._removed: set[Span] = set()
        self._document: Document | None = None
        while self._document is None and len(self.mistakes) < MAX_REPORTED:
            try:
                self._document = decode_job(self._body, inputs, base_dir)
            except Invalid as error:
                if not self._skip_error(error):
                    break

    def findings(self) -> Iterator[Finding]:
        yield from self.mistakes
        if len(self.mistakes) == MAX_REPORTED:
            message = f"the check of a file stops after {MAX_REPORTED} mistakes"
            remedy = "Deal with those above, and check again."
            yield self.mistakes[-1]._replace(reason="cut short", message=message, remedy=remedy)
        if self._document is not None:
            job = outline.outline_of_blocks(self._whole)
            yield from _check_decoded(self._document, job, self._is_intact)

    def _is_intact(self, part: OutlineNode) -> bool:
        """Whether nothing was removed from this node, so that a problem in it is the file's own."""
        if any(each.verdict is CheckVerdict.INCOMPLETE for each in self.mistakes):
            return False
        return not any(_contains(part.span, each) for each in self._removed)

    def _skip_error(self, error: Invalid) -> bool:
        """Record the error and remove its cause. Returns False if decoding cannot go on."""
        span = (error.span.source.within or error.span) if isinstance(error, HclError) else None
        if not span or span.source.name != self._whole.span.source.name:
            message = str(error).partition("\n")[0]
            remedy = "Correct the value that was given."
            self.mistakes.append(
                Finding(CheckVerdict.INCOMPLETE, "unusable value", message, remedy)
            )
            return False
        ancestors = _ancestors(self._body, span)
        is_consequence = (
            bool(ancestors) and ancestors[-1].span == span and self._has_lost_parts(error, span)
        )
        if not is_consequence:
            self.mistakes.append(_error_finding(cause_of(error), error.invalid_kind, span.line))
        if ancestors:
            is_variable = isinstance(ancestors[0], Block) and ancestors[0].type == "variable"
            self._remove(ancestors[0] if is_variable else ancestors[-1], ancestors[0])
        return bool(ancestors) and any(each.type == "job" for each in self._body.blocks)

    def _has_lost_parts(self, error: Invalid, block: Span) -> bool:
        is_missing = error.invalid_kind is InvalidKind.MISSING_PART
        return is_missing and any(_contains(block, each) for each in self._removed)

    def _remove(self, node: Attribute | Block, top: Attribute | Block) -> None:
        """Remove a node and, if it is a variable or a local, everything that refers to it."""
        readers = defaultdict(list)
        for block in self._body.blocks:
            for each in _attributes(block.body):
                for reference in hcl.references(each.expression):
                    readers[reference].append((each, block))
        pending = [(node, top)]
        while pending:
            node, top = pending.pop()
            self._removed.add(node.span)
            pending += readers.pop(_defined_by(node, top), ())
        self._body = _without(self._body, self._removed)


def _defined_by(node: Attribute | Block, top: Attribute | Block) -> tuple[str, str | None]:
    match top, node:
        case Block(type="variable"), Block(labels=[name]):
            return "var", name
        case Block(type="variables" | "locals" as kind), Attribute(name=name):
            return "local" if kind == "locals" else "var", name
    return "", None


def _contains(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start < outer.end


def _extent(node: Attribute | Block) -> Span:
    """A node's span with its value. In JSON, an attribute's own span covers only its key."""
    if isinstance(node, Block):
        return node.span
    return node.span.through(node.expression.span.source.within or node.expression.span)


def _ancestors(body: Body, span: Span) -> list[Attribute | Block]:
    """The blocks and the attribute that contain the span, outermost first."""
    if span == body.span:
        return []
    nodes: list[Attribute | Block] = [*body.attributes.values(), *body.blocks]
    for node in nodes:
        if _contains(_extent(node), span):
            return [node, *(_ancestors(node.body, span) if isinstance(node, Block) else ())]
    return []


def _without(body: Body, removed: set[Span]) -> Body:
    kept = (each for each in body.blocks if each.span not in removed)
    blocks = tuple(replace(each, body=_without(each.body, removed)) for each in kept)
    attributes = {name: each for name, each in body.attributes.items() if each.span not in removed}
    return Body(body.span, attributes, blocks)


def _attributes(body: Body) -> Iterator[Attribute]:
    yield from body.attributes.values()
    for block in body.blocks:
        yield from _attributes(block.body)


def _check_decoded(
    document: Document, file: OutlineNode, is_intact: Callable[[OutlineNode], bool]
) -> Iterator[Finding]:
    """Run the steps of `admit`, but report every problem and not only the first."""
    try:
        job, unknown = read_job(document, namespace="", region="")
    except Invalid as error:
        if is_intact(place := _locate_problem(str(error), file)):
            yield _error_finding(str(error), error.invalid_kind, place.span.line)
        return
    job = with_proxies(job)
    for problem in validate_job(job):
        if is_intact(place := _locate_problem(problem, file)):
            invalid_kind = (
                InvalidKind.STRICTER
                if isinstance(problem, StricterProblem)
                else InvalidKind.MISTAKE
            )
            yield _error_finding(str(problem), invalid_kind, place.span.line)
    for field in unknown:
        message = f"{field} is not a field that Steppe knows, and is left out"
        line = _locate_problem(f"{field} ", file).span.line
        yield Finding(
            CheckVerdict.DIFFERS, "unknown field", message, "Correct it or remove it.", line
        )
    for finding, path, lines_down in job_findings(job):
        yield finding._replace(line=_line_within(locate(file, path), lines_down, path[-1]))
    for name, part in _explicit_settings(file):
        is_set = name in DIFFERENCES and part.name not in ("0", "False")
        if is_set and (name != "update.stagger" or job.type == "system"):
            yield difference(name)._replace(line=part.span.line)


def _explicit_settings(block: OutlineNode) -> Iterator[tuple[str, OutlineNode]]:
    """Yield the settings written in the file. In a decoded job they look like defaults."""
    for part in block.parts:
        yield part.type if block.type in ("job", "group") else f"{block.type}.{part.type}", part
        yield from _explicit_settings(part)


def _locate_problem(problem: str, file: OutlineNode) -> OutlineNode:
    if match := re.match(r"(?:\w+(?:\[\d+\])?\.)*[A-Z]\w*(?:\[\d+\])? ", problem):
        return outline.locate_field(file, match[0].strip())
    return locate(file, *split_path(problem))


def _line_within(part: OutlineNode, lines_down: int, sought: PathSegment) -> int:
    """The file's line for a template's line. It is exact only if the template is a heredoc."""
    is_heredoc = part.type == sought.type == "data" and "<<" in part.span.text.partition("\n")[0]
    return part.span.line + (1 + lines_down if is_heredoc else 0)


def _error_finding(message: str, invalid_kind: InvalidKind, line: int) -> Finding:
    reason = re.sub(r"\. Did you mean.*|, not .*|, only .*|[;:] .*", "", split_path(message)[1])
    match invalid_kind:
        case InvalidKind.NO_VALUE:
            cause, _, remedy = message.rpartition(": ")
            remedy = f"To check the rest, {remedy}."
            return Finding(CheckVerdict.INCOMPLETE, "variable without a value", cause, remedy, line)
        case InvalidKind.NO_FILE:
            remedy = "Run the check in the directory from which you run the job."
            return Finding(CheckVerdict.INCOMPLETE, "file not found", message, remedy, line)
        case InvalidKind.STRICTER:
            remedy = "Change it: Steppe refuses this, though Nomad stores it."
            return Finding(CheckVerdict.UNSUPPORTED, reason, message, remedy, line)
    return Finding(CheckVerdict.INVALID, reason, message, "Correct it.", line)
