"""Parsing a filter into a syntax tree. Literals stay strings until they are compared."""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeAlias

from steppe.model.errors import Invalid

MAX_LENGTH = 16_384
MAX_DEPTH = 32

Selector: TypeAlias = tuple[str, ...]


class Match(NamedTuple):
    selector: Selector
    operator: str  # "==", "contains", "matches", "empty" or "nil"
    literal: str = ""


class Not(NamedTuple):
    operand: "Expression"


class Junction(NamedTuple):
    every: bool  # `and`, rather than `or`
    operands: tuple["Expression", ...]


class Quantifier(NamedTuple):
    every: bool  # `all`, rather than `any`
    selector: Selector
    names: tuple[str, ...]
    body: "Expression"


Expression: TypeAlias = Match | Not | Junction | Quantifier

_STRING = r'"(?:[^"\\]|\\.)*"|`[^`]*`'
_NAME = r"[A-Za-z_][\w/-]*"
_STEP = re.compile(rf"\.([\w/-]+)|\[\s*({_STRING})\s*\]")
_TOKEN = re.compile(
    rf"(?P<string>{_STRING})|(?P<number>-?\d+(?:\.\d+)?)"
    rf"|(?P<word>{_NAME}(?:{_STEP.pattern})*)|(?P<mark>==|!=|[(){{}},])|(?P<stray>\S)"
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{3}|.)")
_ESCAPED = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))


class _FilterToken(NamedTuple):
    kind: str | None
    text: str
    offset: int


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise Invalid(f"invalid filter: it is longer than {MAX_LENGTH} characters")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        found = [
            _FilterToken(each.lastgroup, each[0], each.start()) for each in _TOKEN.finditer(text)
        ]
        # A stack, with the next token on top.
        self._tokens = [_FilterToken("end", "", len(text)), *reversed(found)]
        self._depth = 0

    def whole(self) -> Expression:
        expression = self._either()
        if self._tokens[-1].kind != "end":
            self._fail('"and", "or" or the end')
        return expression

    def _either(self) -> Expression:
        return self._junction("or", lambda: self._junction("and", self._term))

    def _junction(self, word: str, operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._take(word):
            operands.append(operand())
        return Junction(word == "and", tuple(operands)) if len(operands) > 1 else operands[0]

    def _term(self) -> Expression:
        if self._take("not"):
            return Not(self._nested(self._term))
        if self._take("("):
            inner = self._nested(self._either)
            self._expect(")")
            return inner
        if len(self._tokens) > 3 and self._tokens[-3].text == "as":
            return self._quantifier() if self._tokens[-1].text in ("any", "all") else self._match()
        return self._match()

    def _nested(self, rule: Callable[[], Expression]) -> Expression:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Invalid(f"invalid filter: it is nested more than {MAX_DEPTH} deep")
        expression = rule()
        self._depth -= 1
        return expression

    def _quantifier(self) -> Expression:
        every = self._tokens.pop().text == "all"
        selector = _selector(self._operand())
        self._expect("as")
        names = [self._name()]
        if self._take(","):
            names.append(self._name())
        self._expect("{")
        body = self._nested(self._either)
        self._expect("}")
        return Quantifier(every, selector, tuple(names), body)

    def _match(self) -> Expression:
        left = self._operand()
        if sign := self._take("==", "!="):
            negated, match = sign == "!=", Match(_selector(left), "==", _literal(self._operand()))
        elif self._take("is"):
            negated = bool(self._take("not"))
            match = Match(_selector(left), self._expect("empty", "nil"))
        else:
            negated = bool(self._take("not"))
            if not (operator := self._take("in", "contains", "matches")):
                self._fail('"==", "!=", "is", "in", "contains" or "matches"')
            right = self._operand()
            if operator == "in":
                left, operator, right = right, "contains", left
            match = Match(_selector(left), operator, _literal(right))
        return Not(match) if negated else match

    def _operand(self) -> _FilterToken:
        if self._tokens[-1].kind not in ("string", "number", "word"):
            self._fail("a selector or a value")
        return self._tokens.pop()

    def _name(self) -> str:
        if not re.fullmatch(_NAME, self._tokens[-1].text):
            self._fail("a name")
        return self._tokens.pop().text

    def _take(self, *texts: str) -> str:
        return self._tokens.pop().text if self._tokens[-1].text in texts else ""

    def _expect(self, *texts: str) -> str:
        return self._take(*texts) or self._fail(" or ".join(f'"{text}"' for text in texts))

    def _fail(self, expected: str) -> NoReturn:
        token = self._tokens[-1]
        found = token.text or "the end"
        raise Invalid(
            f"invalid filter: column {token.offset + 1}: expected {expected}, not {found}"
        )


def _selector(token: _FilterToken) -> Selector:
    if token.kind == "word":
        head = re.split(r"[.\[]", token.text, maxsplit=1)[0]
        steps = _STEP.findall(token.text, len(head))
        return (head, *(name or _unquote(quoted) for name, quoted in steps))
    if token.text.startswith('"/'):  # a JSON pointer
        parts = _unquote(token.text).split("/")[1:]
        return tuple(part.replace("~1", "/").replace("~0", "~") for part in parts)
    raise Invalid(f"invalid filter: column {token.offset + 1}: {token.text} is not a selector")


def _literal(token: _FilterToken) -> str:
    return _unquote(token.text) if token.kind == "string" else token.text


def _unquote(quoted: str) -> str:
    return quoted[1:-1] if quoted.startswith("`") else _ESCAPE.sub(_unescape, quoted[1:-1])


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if code in _ESCAPED:
        return _ESCAPED[code]
    if len(code) > 1:
        point = int(code, 8) if code[0].isdigit() else int(code[1:], 16)
        if point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
            return chr(point)
    raise Invalid(f"invalid filter: unknown escape {escape[0]}: double the \\ or use `backquotes`")
