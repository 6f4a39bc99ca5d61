"""A source file's text, and positions in it."""

from msgspec import Struct


class SourceText(Struct, frozen=True):
    name: str
    text: str
    within: "Span | None" = None  # the JSON string that holds this text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Span(Struct, frozen=True):
    """A range of a source. It holds only offsets: lines are counted when an error needs them."""

    source: SourceText
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def through(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"
