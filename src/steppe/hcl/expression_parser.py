"""Parses the expressions of HCL 2."""

from steppe.hcl import ast
from steppe.hcl.errors import BadValue, HclError
from steppe.hcl.limits import LONG_NUMBER_TOKENS
from steppe.hcl.numbers import parse_number
from steppe.hcl.scanner import HclToken, Scanner
from steppe.hcl.template_parser import TemplateParser, loop_names

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
_PRECEDENCE = {symbol: rank for rank, level in enumerate(_LEVELS, 1) for symbol in level.split()}
_KEYWORDS = {"true": True, "false": False, "null": None}


def number_literal(scanner: Scanner, token: HclToken) -> ast.Literal:
    if not token.text.isdigit():
        scanner.count(LONG_NUMBER_TOKENS)
    try:
        return ast.Literal(token.span, parse_number(token.text))
    except BadValue as error:
        raise HclError(token.span, str(error), error.invalid_kind) from None


class ExpressionParser:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.templates = TemplateParser(scanner, self.expression)

    def expression(self) -> ast.Expression:
        scanner = self._scanner
        condition = self._operation(0)
        if not scanner.accept("?"):
            return condition
        with scanner.nested():
            then = self.expression()
            scanner.expect(":", 'the ":" of a conditional')
            otherwise = self.expression()
        return ast.Conditional(condition.span.through(otherwise.span), condition, then, otherwise)

    def _operation(self, above: int) -> ast.Expression:
        scanner = self._scanner
        first = self._term()
        rest = []
        while (rank := _PRECEDENCE.get(scanner.peek().kind, 0)) > above:
            operator = scanner.take().kind
            with scanner.nested():
                rest.append((operator, self._operation(rank)))
        return (
            ast.BinaryOperation(scanner.since(first.span.start), first, tuple(rest))
            if rest
            else first
        )

    def _term(self) -> ast.Expression:
        scanner = self._scanner
        if scanner.peek().kind in ("-", "!"):
            sign = scanner.take()
            with scanner.nested():
                operand = self._term()
            return ast.Unary(sign.span.through(operand.span), sign.kind, operand)
        origin = self._primary()
        steps = self._steps()
        return ast.Traversal(scanner.since(origin.span.start), origin, steps) if steps else origin

    def _primary(self) -> ast.Expression:
        scanner = self._scanner
        match scanner.peek().kind:
            case "number":
                return number_literal(scanner, scanner.take())
            case "name":
                return self._named(scanner.take())
            case '"':
                return self.templates.quoted(scanner.take())
            case "heredoc":
                return self.templates.heredoc(scanner.take())
            case "(" | "[" | "{":
                return self._bracketed(scanner.take())
        raise scanner.unexpected("an expression")

    def _named(self, name: HclToken) -> ast.Expression:
        if self._scanner.accept("("):
            return self._call(name)
        if name.text in _KEYWORDS:
            return ast.Literal(name.span, _KEYWORDS[name.text])
        return ast.Name(name.span, name.text)

    def _call(self, name: HclToken) -> ast.Call:
        scanner = self._scanner
        with scanner.nested(newlines=False):
            arguments = self._list(")")
            expands = bool(arguments and scanner.accept("..."))
            scanner.expect(")", 'a comma or ")"')
        return ast.Call(scanner.since(name.span.start), name.text, arguments, expands)

    def _list(self, closer: str) -> tuple[ast.Expression, ...]:
        items = []
        while self._scanner.peek().kind != closer:
            items.append(self.expression())
            if not self._scanner.accept(","):
                break
        return tuple(items)

    def _bracketed(self, opener: HclToken) -> ast.Expression:
        scanner, start = self._scanner, opener.span.start
        with scanner.nested(newlines=False):
            if opener.kind == "(":
                inner = self.expression()
                scanner.expect(")")
                return ast.Parentheses(scanner.since(start), inner)
            if scanner.accept_word("for"):
                return self._for(opener)
            if opener.kind == "[":
                items = self._list("]")
                scanner.expect("]", 'a comma or "]"')
                return ast.TupleOf(scanner.since(start), items)
        with scanner.nested(newlines=True):
            return self._object(start)

    def _object(self, start: int) -> ast.ObjectOf:
        scanner = self._scanner
        items = []
        scanner.accept("newline")
        while not scanner.accept("}"):
            key = _as_key(self.expression())
            if not scanner.accept(":"):
                scanner.expect("=", '"=" after the key')
            items.append((key, self.expression()))
            comma, newline = scanner.accept(","), scanner.accept("newline")
            if not (comma or newline or scanner.peek().kind == "}"):
                raise scanner.unexpected('a comma, a new line or "}"')
        return ast.ObjectOf(scanner.since(start), tuple(items))

    def _for(self, opener: HclToken) -> ast.For:
        scanner = self._scanner
        names = loop_names(scanner)
        collection = self.expression()
        scanner.expect(":")
        key, value, grouped = None, self.expression(), False
        if opener.kind == "{":
            scanner.expect("=>")
            key, value, grouped = value, self.expression(), bool(scanner.accept("..."))
        condition = self.expression() if scanner.accept_word("if") else None
        scanner.expect("}" if key else "]")
        span = scanner.since(opener.span.start)
        return ast.For(span, *names, collection, value, key, condition, grouped)

    def _steps(self) -> tuple[ast.TraversalStep, ...]:
        scanner = self._scanner
        steps: list[ast.TraversalStep] = []
        while scanner.peek().kind in (".", "["):
            token = scanner.take()
            if token.kind == "[":
                steps.append(self._index(token))
            elif scanner.accept("*"):  # this older splat reaches only over the dots that follow
                each = []
                while dot := scanner.accept("."):
                    each.append(self._dotted(dot))
                steps.append(ast.Splat(token.span, tuple(each)))
            else:
                steps.append(self._dotted(token))
        return tuple(steps)

    def _dotted(self, dot: HclToken) -> ast.TraversalStep:
        scanner = self._scanner
        if scanner.peek().kind == "number" and "." not in scanner.peek().text:
            key = number_literal(scanner, scanner.take())
            return ast.IndexAccess(dot.span.through(key.span), key)
        name = scanner.expect("name", "an attribute name after the dot")
        return ast.GetAttribute(name.span, name.text)

    def _index(self, opener: HclToken) -> ast.TraversalStep:
        scanner = self._scanner
        with scanner.nested(newlines=False):
            key = None if scanner.accept("*") else self.expression()
            scanner.expect("]")
        span = scanner.since(opener.span.start)
        if key:
            return ast.IndexAccess(span, key)
        with scanner.nested():
            return ast.Splat(span, self._steps())


def _as_key(key: ast.Expression) -> ast.Expression:
    """A bare word is the key itself, not a name to look up."""
    if isinstance(key, ast.Name) or (isinstance(key, ast.Literal) and key.value is None):
        return ast.Literal(key.span, key.span.text)
    return key
