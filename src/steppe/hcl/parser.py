"""Parses an HCL 2 file into a body of attributes and blocks."""

from steppe.hcl.ast import Attribute, Block, Body, Expression, Literal
from steppe.hcl.errors import HclError, quoted
from steppe.hcl.expression_parser import ExpressionParser
from steppe.hcl.scanner import HclToken, Scanner, open_source

_AS_A_MAP = 'for such keys write a map, as in meta = { "a.b" = 1 }'


def parse(text: str, filename: str) -> Body:
    scanner = Scanner(open_source(text, filename))
    with scanner.nested(newlines=True):
        return _BodyParser(scanner).body(None)


def parse_expression(text: str, filename: str) -> Expression:
    scanner = Scanner(open_source(text, filename))
    expression = ExpressionParser(scanner).expression()
    scanner.expect("end", "the end of the expression")
    return expression


class _BodyParser:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._expressions = ExpressionParser(scanner)

    def body(self, brace: HclToken | None) -> Body:
        scanner = self._scanner
        attributes: dict[str, Attribute] = {}
        blocks = []
        scanner.accept("newline")
        while not scanner.accept("}" if brace else "end"):
            name = self._name(brace)
            if not scanner.accept("="):
                blocks.append(self._block(name))
            elif earlier := attributes.get(name.text):
                cause = f"{quoted(name.text)} is already set, on line {earlier.span.line}"
                raise HclError(name.span, cause)
            else:
                attributes[name.text] = self._attribute(name)
            if scanner.peek().kind != "end":
                scanner.expect("newline", "a new line after each argument or block")
        return Body(scanner.since(brace.span.start if brace else 0), attributes, tuple(blocks))

    def _name(self, brace: HclToken | None) -> HclToken:
        token = self._scanner.peek()
        if brace and token.kind == "end":
            raise HclError(brace.span, 'this block is never closed by "}"')
        if token.kind == '"':
            raise HclError(token.span, f"an argument's name cannot be quoted; {_AS_A_MAP}")
        return self._scanner.expect("name", "an argument or a block")

    def _attribute(self, name: HclToken) -> Attribute:
        expression = self._expressions.expression()
        return Attribute(self._scanner.since(name.span.start), name.text, expression)

    def _block(self, name: HclToken) -> Block:
        scanner = self._scanner
        if scanner.peek().kind == ".":
            raise HclError(name.span, f"an argument's name cannot hold a dot; {_AS_A_MAP}")
        labels = []
        while scanner.peek().kind in ("name", '"'):
            labels.append(self._label(scanner.take()))
        brace = scanner.expect("{", '"{" to open the block' if labels else '"=" or "{"')
        with scanner.nested():
            one_line = scanner.peek().kind == "name"
            body = self._one_line_body(brace) if one_line else self.body(brace)
        return Block(scanner.since(name.span.start), name.text, tuple(labels), body)

    def _label(self, token: HclToken) -> str:
        if token.kind == "name":
            return token.text
        label = self._expressions.templates.quoted(token)
        if not (isinstance(label, Literal) and isinstance(label.value, str)):
            raise HclError(label.span, "a block's label cannot hold ${ } or %{ }")
        return label.value

    def _one_line_body(self, brace: HclToken) -> Body:
        scanner = self._scanner
        name = scanner.take()
        scanner.expect("=", '"=" (a block on one line cannot hold another block)')
        attribute = self._attribute(name)
        scanner.expect("}", '"}" (a block on one line holds a single argument)')
        return Body(scanner.since(brace.span.start), {name.text: attribute}, ())
