"""Maps a finding about a decoded job back to a line of its file.

A decoded job has no positions, and is not laid out as its file is: blocks are inherited, generated
and injected. So a finding has a path of blocks, and the deepest one in the file gives the line.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from steppe.hcl import Block, Body, Expression, Span
from steppe.hcl.ast import Literal, ObjectOf, TupleOf
from steppe.hcl.json_syntax import key_text
from steppe.jobspec.schema.job import JOB
from steppe.jobspec.schema.shapes import Nested, Shape


class PathSegment(NamedTuple):
    """One block or argument in a path such as `group "web": task "app": driver`."""

    type: str  # of a block, or the name of an argument
    name: str | None = None  # its label, its value, or the value of one of its arguments


BlockPath: TypeAlias = tuple[PathSegment, ...]

_SEGMENT = re.compile(r'(?:expose )?(\w+)(?: "(.*?)")?: ')
_OWN_SCOPE = ("group", "task")


class OutlineNode(NamedTuple):
    """A block or an argument of the file, with its position and its children."""

    type: str
    span: Span
    name: str | None = None  # a label or a value; None if only evaluation can tell
    parts: tuple["OutlineNode", ...] = ()
    key: str = ""  # what the API's JSON calls it, in a file of that form

    def below(self) -> Iterator["OutlineNode"]:
        """Yield descendants breadth first, without entering another group or task."""
        level = self.parts
        while level:
            yield from level
            level = tuple(it for each in level if each.type not in _OWN_SCOPE for it in each.parts)


def outline_of_blocks(body: Body) -> OutlineNode:
    return next(_of_block(each) for each in body.blocks if each.type == "job")


def outline_of_api_job(body: Body) -> OutlineNode:
    members = [(name, each.span, each.expression) for name, each in body.attributes.items()]
    for name, span, value in members:
        if name.lower() == "job" and isinstance(value, ObjectOf):
            return _of_object("job", span, value, JOB)
    return OutlineNode("job", body.span, None, _of_members(members, JOB))


def split_path(problem: str) -> tuple[BlockPath, str]:
    """Split a message such as `group "a": task "b": cause` into its path and its cause."""
    segments, position = [], 0
    while match := _SEGMENT.match(problem, position):
        segments.append(PathSegment(match[1], match[2]))
        position = match.end()
    return tuple(segments), problem[position:]


def locate(job: OutlineNode, path: BlockPath, cause: str = "") -> OutlineNode:
    """The node at `path`, or the one inside it that `cause` names."""
    ancestors = [job]
    for segment in path:
        if found := _follow(ancestors, segment):
            ancestors.append(found)
        elif segment.type != "group":  # a task may stand outside any group
            return ancestors[-1]
    inside = [each for each in ancestors[-1].below() if each.type not in _OWN_SCOPE]
    quoted = re.findall(r'"([^"]+)"', cause)
    words = re.findall(r"\w+", re.sub(r'"[^"]*"', "", cause))
    named = [each for name in quoted for each in inside if each.type == name]
    named += [each for each in inside if each.type in words and each.name in quoted]
    inside = [each for each in inside if each.type != "name" or each in ancestors[-1].parts]
    named += [each for word in words for each in inside if each.type == word]
    return next(iter(named), ancestors[-1])


def locate_field(job: OutlineNode, field: str) -> OutlineNode:
    """The node at a path in the API's JSON, such as `TaskGroups[0].Count`."""
    found = job
    for key, index in re.findall(r"(\w+)(?:\[(\d+)\])?", field):
        same = [each for each in found.parts if each.key.lower() == key.lower()]
        if len(same) <= int(index or 0):
            break
        found = same[int(index or 0)]
    return found


def _follow(ancestors: Sequence[OutlineNode], segment: PathSegment) -> OutlineNode | None:
    own = [each for each in ancestors[-1].below() if each.type == segment.type]
    inherited = [it for outer in ancestors[-2::-1] for it in outer.parts if it.type == segment.type]
    if segment.name is None:
        return next(iter(own + inherited), None)
    if segment.type in _OWN_SCOPE:
        labelled = [each for each in own if each.name == segment.name]
        return next(iter(labelled + [each for each in own if each.name is None]), None)
    exact = [each for each in own if segment.name in (it.name for it in (each, *each.parts))]
    unnamed = [each for each in own if not each.name and not _has_fixed_name(each)]
    return next(iter(exact + unnamed), None)


def _has_fixed_name(block: OutlineNode) -> bool:
    return any(it.type == "name" and it.name and "${" not in it.name for it in block.parts)


def _of_block(block: Block) -> OutlineNode:
    if block.type == "dynamic" and block.labels and block.body.blocks:
        return _of_block(block.body.blocks[0])._replace(type=block.labels[0], span=block.span)
    arguments = (
        OutlineNode(name, each.span, _text(each.expression))
        for name, each in block.body.attributes.items()
    )
    parts = (*arguments, *map(_of_block, block.body.blocks))
    return OutlineNode(block.type, block.span, next(iter(block.labels), None), parts)


def _of_object(type: str, span: Span, value: ObjectOf, shape: Shape | None) -> OutlineNode:
    members = [(key_text(key), key.span, item) for key, item in value.items]
    label = shape.label.lower() if shape else ""
    name = next((_text(item) for key, _, item in members if key.lower() == label), None)
    return OutlineNode(type, span, name, _of_members(members, shape))


def _of_members(
    members: Sequence[tuple[str, Span, Expression]], shape: Shape | None
) -> tuple[OutlineNode, ...]:
    return tuple(
        part._replace(key=key)
        for key, span, value in members
        for part in _of_member(key, span, value, shape)
    )


def _of_member(
    key: str, span: Span, value: Expression, shape: Shape | None
) -> Iterator[OutlineNode]:
    """Yield the nodes for a member of a JSON object, under the name that it has in HCL."""
    known = {it.key.lower(): (name, it) for name, it in (shape.members if shape else {}).items()}
    name, member = known.get(key.lower(), (key, None))
    inner = member.shape if isinstance(member, Nested) else None
    if isinstance(value, TupleOf) and any(isinstance(each, ObjectOf) for each in value.items):
        objects = [each for each in value.items if isinstance(each, ObjectOf)]
        yield from (_of_object(name, each.span, each, inner) for each in objects)
    elif isinstance(value, ObjectOf) and isinstance(member, Nested) and member.repeats:
        for label, each in value.items:
            if isinstance(each, ObjectOf):
                yield _of_object(name, label.span, each, inner)._replace(name=key_text(label))
    elif isinstance(value, ObjectOf):
        yield _of_object(name, span, value, inner)
    elif not (isinstance(value, Literal) and value.value is None):
        yield OutlineNode(name, span, _text(value))


def _text(expression: Expression) -> str | None:
    if isinstance(expression, Literal):
        return str(expression.value)
    # `"${attr.kernel.name}"` is left for the node to fill in, so it is stored as it is written.
    written = expression.span.text
    return written[1:-1] if re.fullmatch(r'"(?!.*\$\{(?:var|local)\.)[^"]*"', written) else None
