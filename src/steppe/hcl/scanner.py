"""The tokenizer. It reads on demand, as only the parser knows whether it is inside a string."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from steppe.hcl.errors import HclError, quoted
from steppe.hcl.limits import MAX_NESTING, MAX_SOURCE_SIZE, MAX_TOKENS
from steppe.hcl.source import SourceText, Span
from steppe.model.errors import InvalidKind

NAME = r"[^\W\d][\w\u0300-\u036f-]*"

# Possessive repeats are also made atomic, here and in the other parsers. Otherwise Python before
# 3.11.5 keeps the text that a failed repetition had consumed.
_COMMENT = r"(?:\#|//)[^\r\n]*+|/\*(?s:.*?)\*/"
_BLANK = re.compile(rf"(?>[ \t]++|{_COMMENT})*+")
_BLANK_LINES = re.compile(rf"(?>[ \t\n]++|{_COMMENT})*+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HCL2_TOKEN = re.compile(
    rf"""(?P<name>{NAME})
    |(?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
    |(?P<heredoc><<-?{NAME}\n)
    |==|!=|<=|>=|&&|\|\||=>|\.\.\.|~\}}|<<|/\*|(?s:.)""",
    re.VERBOSE,
)
_EXPLANATIONS = {
    "end": "the end of the file",
    "newline": "the end of the line",
    "\r": "a lone carriage return (save the file with LF or CRLF line ends)",
    '"': "a string",
    "'": "a single quote (strings take double quotes)",
    "/*": "a comment that is never closed",
    "<<": '"<<" (a heredoc starts with <<NAME, and nothing more on that line)',
}


class HclToken(NamedTuple):
    kind: str  # the name of the pattern's group, or the text itself for punctuation
    text: str
    span: Span


def open_source(text: str, filename: str) -> SourceText:
    """Check a file's size and encoding, and drop its BOM and CRLFs, in heredocs too."""
    source = SourceText(filename, text.removeprefix("\ufeff").replace("\r\n", "\n"))
    if len(text) > MAX_SOURCE_SIZE:
        cause = f"the file is larger than the limit of {MAX_SOURCE_SIZE >> 20} MiB"
        raise HclError(Span(source, 0, 0), cause, InvalidKind.STRICTER)
    if not text.isascii() and (match := _SURROGATE.search(source.text)):
        raise HclError(Span(source, *match.span()), "the file is not valid UTF-8")
    return source


class Scanner:
    """A cursor over a source's tokens, which enforces the limits on length and nesting."""

    def __init__(
        self,
        source: SourceText,
        tokens: re.Pattern[str] = _HCL2_TOKEN,
        blank: re.Pattern[str] = _BLANK_LINES,
    ) -> None:
        self.source = source
        self.position = 0  # just after the last thing taken
        self._tokens = tokens
        self._blank = blank
        self._next: HclToken | None = None
        self._sees_newlines = False
        self._depth = 0
        self.tokens_counted = 0

    def peek(self) -> HclToken:
        if self._next is None:
            self._next = self._scan()
        return self._next

    def _scan(self) -> HclToken:
        text = self.source.text
        start = self._skip(_BLANK if self._sees_newlines else self._blank)
        if text.startswith("\n", start):
            return HclToken("newline", "", Span(self.source, start, self._skip(self._blank)))
        if not (match := self._tokens.match(text, start)):
            return HclToken("end", "", Span(self.source, start, start))
        return HclToken(
            match.lastgroup or match[0], match[0], Span(self.source, start, match.end())
        )

    def _skip(self, blank: re.Pattern[str]) -> int:
        match = blank.match(self.source.text, self.position)
        return match.end() if match else self.position

    def take(self) -> HclToken:
        token = self.peek()
        self.move_to(token.span.end)
        return token

    def accept(self, kind: str) -> HclToken | None:
        return self.take() if self.peek().kind == kind else None

    def accept_word(self, word: str) -> HclToken | None:
        return self.take() if self.peek().text == word else None

    def expect(self, kind: str, wanted: str = "") -> HclToken:
        if self.peek().kind != kind:
            raise self.unexpected(wanted or quoted(kind))
        return self.take()

    def unexpected(self, wanted: str) -> HclError:
        token = self.peek()
        unseen = len(token.text) == 1 and not token.text.isprintable()
        shown = f"the character U+{ord(token.text):04X}" if unseen else quoted(token.text)
        found = _EXPLANATIONS.get(token.kind, shown)
        return HclError(token.span, f"expected {wanted}, but found {found}")

    def read(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Takes raw text, with no blanks or comments skipped."""
        if match := pattern.match(self.source.text, self.position):
            self.move_to(match.end())
        return match

    def move_to(self, position: int) -> None:
        self.count(1)
        self.position, self._next = position, None

    def count(self, tokens: int) -> None:
        self.tokens_counted += tokens
        if self.tokens_counted > MAX_TOKENS:
            cause = f"the file is longer than the limit of {MAX_TOKENS:,} tokens"
            raise HclError(self.since(self.position), cause, InvalidKind.STRICTER)

    def since(self, start: int) -> Span:
        return Span(self.source, start, self.position)

    @contextmanager
    def nested(self, *, newlines: bool | None = None) -> Iterator[None]:
        """Enter a level of nesting. `newlines` says if line ends are tokens; None inherits that."""
        if self._depth > MAX_NESTING:
            cause = f"this passes the limit of {MAX_NESTING} levels of nesting"
            raise HclError(self.since(self.position), cause, InvalidKind.STRICTER)
        before = self._sees_newlines
        self._sees_newlines, self._next = before if newlines is None else newlines, None
        self._depth += 1
        yield
        self._depth -= 1
        self._sees_newlines, self._next = before, None
