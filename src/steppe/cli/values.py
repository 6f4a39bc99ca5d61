"""The types of flags' and arguments' values. Each converts a word, or raises ValueError."""

from collections.abc import Iterable

_TRUE, _FALSE = ("true", "t", "1", "yes", "y", "on"), ("false", "f", "0", "no", "n", "off", "")


def boolean(word: str) -> bool:
    if (plain := word.strip().lower()) not in (*_TRUE, *_FALSE):
        raise ValueError(f"{word!r} is neither true nor false.")
    return plain in _TRUE


def duration(word: str) -> int:
    """In nanoseconds."""
    from steppe.model.time import parse_duration

    return parse_duration(word)


class Integer:
    def __init__(self, least: int | None = None, most: int | None = None) -> None:
        self._least, self._most = least, most

    @property
    def bounds(self) -> str:
        if self._least is None:
            return ""
        return f"x>={self._least}" if self._most is None else f"{self._least}<=x<={self._most}"

    def __call__(self, word: str) -> int:
        try:
            number = int(word)
        except ValueError:
            raise ValueError(f"{word!r} is not a valid integer.") from None
        is_low = self._least is not None and number < self._least
        if is_low or (self._most is not None and number > self._most):
            raise ValueError(f"{number} is not in the range {self.bounds}.")
        return number


class Choice:
    def __init__(self, choices: Iterable[str], *, case_sensitive: bool = True) -> None:
        self._fold = str if case_sensitive else str.lower
        self.choices = {self._fold(each): each for each in choices}  # by how each is typed

    def __call__(self, word: str) -> str:
        if (chosen := self.choices.get(self._fold(word))) is None:
            raise ValueError(f"{word!r} is not one of {', '.join(map(repr, self.choices))}.")
        return chosen
