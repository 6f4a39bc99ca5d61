"""Errors that point at a place in an HCL file."""

from collections.abc import Iterable
from itertools import islice

from steppe.hcl.source import Span
from steppe.model.errors import Invalid, InvalidKind

_CONTEXT = 80  # characters shown on each side of the caret
_LONGEST_CAUSE = 1000
_LONGEST_NAME = 100
_MOST_CANDIDATES = 1000


class HclError(Invalid):
    """An error at a position. Its text is built lazily, since `try` and `can` discard many."""

    def __init__(
        self,
        span: Span,
        cause: str,
        invalid_kind: InvalidKind = InvalidKind.MISTAKE,
        *,
        misspelt: str = "",
        known: Iterable[str] = (),
    ) -> None:
        super().__init__(cause, invalid_kind)
        self.span = span
        self.cause = cause
        self._misspelt = misspelt
        self._known = tuple(islice(known, _MOST_CANDIDATES))

    @property
    def size(self) -> int:
        """The cost of making this error, which code that discards it charges to the work budget."""
        return len(self._known) // 16

    def __str__(self) -> str:
        cause = _clip(self.cause, _LONGEST_CAUSE)
        if nearest := self._nearest():
            cause = f"{cause.rstrip('.')}. Did you mean {quoted(nearest)}?"
        span = self.span.source.within or self.span
        text = f"{span}: {cause}\n{_excerpt(span)}"
        return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)

    def _nearest(self) -> str | None:
        import difflib

        if not 0 < len(self._misspelt) <= _LONGEST_NAME:
            return None
        return next(iter(difflib.get_close_matches(self._misspelt, self._known, n=1)), None)


class BadValue(Exception):
    """An error from code that sees only values. A caller turns it into an `HclError`."""

    def __init__(self, cause: str, invalid_kind: InvalidKind = InvalidKind.MISTAKE) -> None:
        super().__init__(cause)
        self.invalid_kind = invalid_kind


def quoted(text: str) -> str:
    """Quote a user's text for a message, clipping it if it is long."""
    return f'"{_clip(text, _LONGEST_NAME)}"'


def _clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."


def _excerpt(span: Span) -> str:
    text, start = span.source.text, span.start
    before = text[max(0, start - _CONTEXT - 1) : start].rpartition("\n")[2]
    if len(before) > _CONTEXT:
        before = "..." + before[1:]
    after = _clip(text[start : start + _CONTEXT + 1].partition("\n")[0], _CONTEXT)
    before, after = before.replace("\t", " "), after.replace("\t", " ")
    margin = f"  {span.line} | "
    return f"{margin}{before}{after}\n{'| ':>{len(margin)}}{' ' * len(before)}^"
