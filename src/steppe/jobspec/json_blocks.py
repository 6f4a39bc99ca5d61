"""Parses a job file in HCL's JSON syntax, where only the schema tells blocks from arguments."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from steppe.hcl import Attribute, Block, Body, Expression, HclError
from steppe.hcl.ast import Literal, ObjectOf, Parentheses, TupleOf
from steppe.hcl.json_syntax import JsonStrings, key_text, read_json
from steppe.hcl.scanner import open_source
from steppe.jobspec.schema.job import JOB
from steppe.jobspec.schema.shapes import Argument, Nested, Shape

_COMMENT = "//"


class _BlockType(NamedTuple):
    """A type of block. Any member that `blocks` does not name is an argument."""

    labels: int = 0
    blocks: Mapping[str, "_BlockType"] = {}
    shape: Shape | None = None  # if set, its members name further blocks
    code: tuple[str, ...] = ()  # arguments whose string is an expression and not a template
    is_literal: bool = False  # whether strings are plain text and not templates

    def inner(self, name: str) -> "_BlockType | None":
        member = self.shape.members.get(name) if self.shape else None
        if isinstance(member, Nested):
            return _BlockType(int(bool(member.shape.label)), shape=member.shape)
        if member and not isinstance(member, Argument):
            return _BlockType()
        return self.blocks.get(name)


_VARIABLE = _BlockType(1, {"validation": _BlockType()}, code=("type",), is_literal=True)
_FILE = _BlockType(
    blocks={
        "job": _BlockType(1, shape=JOB),
        "variable": _VARIABLE,
        "variables": _BlockType(is_literal=True),
        "locals": _BlockType(),
    }
)


def is_json(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n").startswith("{")


def has_job_block(text: str, filename: str) -> bool:
    """Whether the JSON is in HCL's syntax. The API's job holds plain values, such as its ID."""
    root = read_json(open_source(text, filename))
    jobs = [value for name, _, value in _members(root) if name == "job"]
    labelled = [value for job in jobs for _, _, value in _members(job)]
    return bool(labelled) and all(isinstance(each, ObjectOf | TupleOf) for each in labelled)


def parse_json_blocks(text: str, filename: str) -> Body:
    return _body(read_json(open_source(text, filename)), _FILE, JsonStrings())


def _objects(node: Expression) -> Iterator[ObjectOf]:
    for each in node.items if isinstance(node, TupleOf) else [node]:
        if isinstance(each, ObjectOf):
            yield each
        elif not (isinstance(each, Literal) and each.value is None):
            raise HclError(each.span, "a block is written as a JSON object, or a list of them")


def _members(node: Expression) -> Iterator[tuple[str, Expression, Expression]]:
    for each in _objects(node):
        for key, value in each.items:
            if (name := key_text(key)) != _COMMENT:
                yield name, key, value


def _labelled(node: Expression, count: int) -> Iterator[tuple[tuple[str, ...], ObjectOf]]:
    if count:
        return (((name,), each) for name, _, value in _members(node) for each in _objects(value))
    return (((), each) for each in _objects(node))


def _body(node: Expression, kind: _BlockType, strings: JsonStrings) -> Body:
    attributes: dict[str, Attribute] = {}
    blocks: list[Block] = []
    for name, key, value in _members(node):
        if name == "dynamic" and kind.shape:
            for labels, each in _labelled(value, 1):
                content = (kind.inner(labels[0]) or _BlockType())._replace(labels=0)
                dynamic = _BlockType(blocks={"content": content}, code=("iterator",))
                blocks.append(Block(each.span, name, labels, _body(each, dynamic, strings)))
        elif inner := kind.inner(name):
            for labels, each in _labelled(value, inner.labels):
                blocks.append(Block(each.span, name, labels, _body(each, inner, strings)))
        elif earlier := attributes.get(name):
            raise HclError(key.span, f'"{name}" is already set, on line {earlier.span.line}')
        else:
            attributes[name] = Attribute(key.span, name, _argument(name, value, kind, strings))
    return Body(node.span, attributes, tuple(blocks))


def _argument(name: str, value: Expression, kind: _BlockType, strings: JsonStrings) -> Expression:
    if name in kind.code:
        return strings.as_expression(value)
    if kind.is_literal:
        return value
    # The parentheses keep an object in a driver's config from being read as a block.
    return Parentheses(value.span, strings.as_templates(value))
