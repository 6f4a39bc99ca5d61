"""Parses quoted strings and heredocs, with their `${ }` interpolations and `%{ }` directives."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from steppe.hcl import ast
from steppe.hcl.errors import HclError, quoted
from steppe.hcl.scanner import HclToken, Scanner
from steppe.hcl.source import Span
from steppe.hcl.values import normalized

_OPENER = re.compile(r"([$%])\{(~?)")
_QUOTE = re.compile('"')
_QUOTED_TEXT = re.compile(r'(?>[^"\\$%\r\n]++|\\[^\r\n]|\$\$\{|%%\{|[$%](?!\{))++')
_HEREDOC_TEXT = re.compile(r"(?>[^$%\n]++|\$\$\{|%%\{|[$%](?!\{))++\n?|\n")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_DIRECTIVES = ("if", "else", "endif", "for", "endfor")


@dataclass(slots=True)
class _Text:
    span: Span
    text: str


@dataclass(slots=True)
class _Markup:
    span: Span
    keyword: str  # a directive, or "" for an interpolation
    expression: ast.Expression | None
    names: tuple[str | None, str]
    strips_before: bool
    strips_after: bool


_Piece = _Text | _Markup


def loop_names(scanner: Scanner) -> tuple[str | None, str]:
    """The `k, v in` or `v in` that follows `for`."""
    key, value = None, scanner.expect("name", 'a name after "for"').text
    if scanner.accept(","):
        key, value = value, scanner.expect("name", "a name after the comma").text
    if not scanner.accept_word("in"):
        raise scanner.unexpected('"in"')
    return key, value


class TemplateParser:
    def __init__(self, scanner: Scanner, expression: Callable[[], ast.Expression]) -> None:
        self._scanner = scanner
        self._expression = expression

    def quoted(self, opener: HclToken) -> ast.Expression:
        scanner = self._scanner
        pieces: list[_Piece] = []
        while not scanner.read(_QUOTE):
            if match := scanner.read(_QUOTED_TEXT):
                span = scanner.since(match.start())
                pieces.append(_Text(span, _unescape(span)))
            elif match := scanner.read(_OPENER):
                pieces.append(self._markup(match))
            else:
                cause = "this string is not closed on its line; for several lines use a heredoc"
                raise HclError(opener.span, cause)
        _apply_strip_markers(pieces)
        return self._assemble(pieces, scanner.since(opener.span.start))

    def heredoc(self, opener: HclToken) -> ast.Expression:
        scanner, text = self._scanner, self._scanner.source.text
        marker = opener.text.strip().lstrip("<-")
        pieces: list[_Piece] = []
        while True:
            if match := scanner.read(_OPENER):
                pieces.append(self._markup(match))
            elif not (match := scanner.read(_HEREDOC_TEXT)):
                cause = f"this heredoc is never closed by a line that holds only {quoted(marker)}"
                raise HclError(opener.span, cause)
            elif match[0].strip() == marker and _is_whole_line(text, match):
                break
            else:
                pieces.append(_Text(scanner.since(match.start()), _unescape_openers(match[0])))
        scanner.move_to(match.start() + len(match[0].rstrip()))  # the line end closes an argument
        _apply_strip_markers(pieces)
        if opener.text.startswith("<<-"):
            _remove_indent(pieces)
        return self._assemble(pieces, scanner.since(opener.span.start))

    def bare(self) -> ast.Expression:
        """All the rest of the text, which has neither quotes nor backslash escapes."""
        scanner, start = self._scanner, self._scanner.position
        pieces: list[_Piece] = []
        while True:
            if match := scanner.read(_OPENER):
                pieces.append(self._markup(match))
            elif match := scanner.read(_HEREDOC_TEXT):
                pieces.append(_Text(scanner.since(match.start()), _unescape_openers(match[0])))
            else:
                _apply_strip_markers(pieces)
                return self._assemble(pieces, scanner.since(start))

    def _markup(self, opener: re.Match[str]) -> _Markup:
        scanner = self._scanner
        with scanner.nested(newlines=False):
            keyword = self._keyword() if opener[1] == "%" else ""
            names = loop_names(scanner) if keyword == "for" else (None, "")
            expression = self._expression() if keyword in ("", "if", "for") else None
            if scanner.peek().kind not in ("}", "~}"):
                escape = f"{opener[1] * 2}{{"
                raise scanner.unexpected(f'"}}" (write {escape} for a literal {escape[1:]})')
            strips_after = scanner.take().kind == "~}"
        span = scanner.since(opener.start())
        return _Markup(span, keyword, expression, names, bool(opener[2]), strips_after)

    def _keyword(self) -> str:
        if self._scanner.peek().text not in _DIRECTIVES:
            raise self._scanner.unexpected("if, for or their ends (write %%{ for a literal %{)")
        return self._scanner.take().text

    def _assemble(self, pieces: list[_Piece], span: Span) -> ast.Expression:
        match pieces:
            case [_Markup(keyword="", expression=ast.Expression() as only)]:
                return ast.Parentheses(span, only)  # "${x}" keeps the type of x
        queue = deque(pieces)
        template = self._sequence(queue, span)
        if queue:
            raise HclError(queue[0].span, "no open directive matches this one")
        return template

    def _sequence(self, queue: deque[_Piece], span: Span) -> ast.Expression:
        """Takes pieces up to the next `else`, `endif` or `endfor` of this level."""
        parts: list[ast.Expression] = []
        while queue:
            piece = queue[0]
            if isinstance(piece, _Text):
                parts.append(ast.Literal(span, _take_text(queue)))
            elif piece.expression is None:
                break
            else:
                queue.popleft()
                parts.append(self._construct(piece, piece.expression, queue))
        match parts:
            case []:
                return ast.Literal(span, "")
            case [ast.Literal(value=str(text))]:
                return ast.Literal(span, text)
        return ast.TemplateExpression(span, tuple(parts))

    def _construct(
        self, markup: _Markup, subject: ast.Expression, queue: deque[_Piece]
    ) -> ast.Expression:
        if not markup.keyword:
            return subject
        span = markup.span
        with self._scanner.nested():
            body = self._sequence(queue, span)
            otherwise: ast.Expression = ast.Literal(span, "")
            if markup.keyword == "if" and _take_directive(queue, "else"):
                otherwise = self._sequence(queue, span)
        if not _take_directive(queue, f"end{markup.keyword}"):
            raise HclError(span, f"this directive is not closed by %{{ end{markup.keyword} }}")
        if markup.keyword == "if":
            return ast.Conditional(span, subject, body, otherwise)
        return ast.TemplateFor(span, ast.For(span, *markup.names, subject, body))


def _is_whole_line(text: str, match: re.Match[str]) -> bool:
    return text[match.start() - 1] == "\n" and (match[0][-1] == "\n" or match.end() == len(text))


def _take_text(queue: deque[_Piece]) -> str:
    texts = []
    while queue and isinstance(piece := queue[0], _Text):
        texts.append(piece.text)
        queue.popleft()
    return normalized("".join(texts))


def _take_directive(queue: deque[_Piece], keyword: str) -> bool:
    if queue and isinstance(queue[0], _Markup) and queue[0].keyword == keyword:
        queue.popleft()
        return True
    return False


def _unescape_openers(text: str) -> str:
    return text.replace("$${", "${").replace("%%{", "%{")


def _unescape(span: Span) -> str:
    def character(match: re.Match[str]) -> str:
        if match[1] in _ESCAPES:
            return _ESCAPES[match[1]]
        code = int(match[1][1:] or "-1", 16)
        if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
        start = span.start + max(0, span.text.find(match[0], match.start()))
        cause = f"{match[0]} is not a valid escape; write \\\\ for a backslash"
        raise HclError(Span(span.source, start, start + len(match[0])), cause)

    return _ESCAPE.sub(character, _unescape_openers(span.text))


def _apply_strip_markers(pieces: list[_Piece]) -> None:
    """Strip the whitespace beside each `~`, in one piece of text only: at most a heredoc line."""
    for left, right in pairwise(pieces):
        if isinstance(left, _Text) and isinstance(right, _Markup) and right.strips_before:
            left.text = left.text.rstrip()
        elif isinstance(left, _Markup) and isinstance(right, _Text) and left.strips_after:
            right.text = right.text.lstrip()


def _remove_indent(pieces: list[_Piece]) -> None:
    """Dedent a `<<-` heredoc. Ignores blank lines, and lines that a `~` joins to the one before."""
    lines: list[_Text] = []
    starts_line = True
    for piece in pieces:
        if isinstance(piece, _Markup):
            if starts_line:
                return
            continue
        ends_line = piece.text.endswith("\n")
        if starts_line and not (ends_line and piece.text.isspace()):
            lines.append(piece)
        starts_line = ends_line
    indent = min((len(line.text) - len(line.text.lstrip()) for line in lines), default=0)
    for line in lines:
        line.text = line.text[indent:]
