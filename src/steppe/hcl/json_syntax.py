"""Parses JSON into the HCL syntax tree, with positions. Strings are not parsed as templates."""

import json
import re
from collections.abc import Callable
from typing import TypeVar

from steppe.hcl.ast import Attribute, Body, Expression, Literal, ObjectOf, TupleOf
from steppe.hcl.errors import HclError, quoted
from steppe.hcl.expression_parser import ExpressionParser, number_literal
from steppe.hcl.scanner import Scanner, open_source
from steppe.hcl.source import SourceText

_T = TypeVar("_T")

_TOKEN = re.compile(
    r"""(?P<string>"(?>[^"\\\n]++|\\.)*+")
    |(?P<number>-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
    |\w+|(?s:.)""",
    re.VERBOSE,
)
_BLANK = re.compile(r"[ \t\r\n]*")
_KEYWORDS = {"true": True, "false": False, "null": None}
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str, filename: str) -> Body:
    root = read_json(open_source(text, filename))
    if not isinstance(root, ObjectOf):
        raise HclError(root.span, "the file must hold one JSON object")
    attributes: dict[str, Attribute] = {}
    for key, value in root.items:
        name = key_text(key)
        if name in attributes:
            cause = f"{quoted(name)} is already set, on line {attributes[name].span.line}"
            raise HclError(key.span, cause)
        if name != "//":  # the way to write a comment in HCL's JSON
            attributes[name] = Attribute(key.span.through(value.span), name, value)
    return Body(root.span, attributes, ())


def read_json(source: SourceText) -> Expression:
    scanner = Scanner(source, _TOKEN, _BLANK)
    root = _value(scanner)
    scanner.expect("end", "the end of the JSON text")
    return root


def key_text(key: Expression) -> str:
    assert isinstance(key, Literal)
    return str(key.value)


class JsonStrings:
    """Reads the HCL inside the strings of one JSON file. They share one limit on tokens."""

    def __init__(self) -> None:
        self._tokens = 0

    def as_expression(self, node: Expression) -> Expression:
        return self._parsed(node, ExpressionParser.expression)

    def as_templates(self, node: Expression) -> Expression:
        read = self.as_templates
        if isinstance(node, TupleOf):
            return TupleOf(node.span, tuple(map(read, node.items)))
        if isinstance(node, ObjectOf):
            return ObjectOf(node.span, tuple((read(key), read(value)) for key, value in node.items))
        return self._parsed(node, lambda parser: parser.templates.bare())

    def _parsed(
        self, node: Expression, rule: Callable[[ExpressionParser], Expression]
    ) -> Expression:
        if not (isinstance(node, Literal) and isinstance(node.value, str)):
            return node
        scanner = Scanner(SourceText(node.span.source.name, node.value, within=node.span))
        scanner.count(self._tokens)
        expression = rule(ExpressionParser(scanner))
        scanner.expect("end", "the end of the string")
        self._tokens = scanner.tokens_counted
        return expression


def _value(scanner: Scanner) -> Expression:
    token = scanner.peek()
    match token.kind:
        case "string":
            return _string(scanner)
        case "number":
            return number_literal(scanner, scanner.take())
        case "[":
            items = _members(scanner, _value, "]")
            return TupleOf(scanner.since(token.span.start), items)
        case "{":
            pairs = _members(scanner, _pair, "}")
            return ObjectOf(scanner.since(token.span.start), pairs)
        case "true" | "false" | "null":
            return Literal(scanner.take().span, _KEYWORDS[token.text])
        case '"':
            raise HclError(token.span, "this string is not closed on its line")
    raise scanner.unexpected("a JSON value")


def _members(scanner: Scanner, member: Callable[[Scanner], _T], closer: str) -> tuple[_T, ...]:
    scanner.take()
    members: list[_T] = []
    with scanner.nested():
        while not scanner.accept(closer):
            if members:
                scanner.expect(",", f'a comma or "{closer}"')
            members.append(member(scanner))
    return tuple(members)


def _pair(scanner: Scanner) -> tuple[Expression, Expression]:
    key = _string(scanner)
    scanner.expect(":")
    return key, _value(scanner)


def _string(scanner: Scanner) -> Literal:
    token = scanner.expect("string", "a key in double quotes")
    try:
        return Literal(token.span, _SURROGATE.sub("\ufffd", json.loads(token.text)))
    except json.JSONDecodeError:
        raise HclError(token.span, "this string has a bad escape or a control character") from None
