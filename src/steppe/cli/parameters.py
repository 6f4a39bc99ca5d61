"""A command's flags and arguments: how each gets its value, and how it is shown in help."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from steppe.cli.invocation import UsageError
from steppe.cli.values import Choice, Integer, boolean


class Parameter:
    """`name` is that of the function's parameter. A `default` that is text is converted too."""

    def __init__(
        self,
        name: str,
        *,
        type: Callable[[str], Any] = str,
        default: object = None,
        required: bool = False,
        multiple: bool = False,
        metavar: str = "",
    ) -> None:
        self.name, self.type, self.default = name, type, default
        self.required, self.multiple, self.metavar = required, multiple, metavar

    @property
    def title(self) -> str:
        """What an error calls it."""
        raise NotImplementedError

    @property
    def choices(self) -> Sequence[str]:
        return list(self.type.choices) if isinstance(self.type, Choice) else ()

    def value_of(self, words: Sequence[str]) -> Any:
        """A tuple if it is `multiple`. Otherwise the last word counts."""
        if self.required and not words:
            hint = f" Choose from: {', '.join(self.choices)}." if self.choices else ""
            raise UsageError(f"Missing {type(self).__name__.lower()} '{self.title}'.{hint}")
        if self.multiple:
            return tuple(map(self._convert, words))
        given = words[-1] if words else self.default
        return self._convert(given) if isinstance(given, str) else given

    def _convert(self, word: str) -> Any:
        try:
            return self.type(word)
        except ValueError as error:
            raise UsageError(f"Invalid value for '{self.title}': {error}") from None


class Argument(Parameter):
    @property
    def title(self) -> str:
        return self.metavar or self.name.upper()

    @property
    def usage(self) -> str:
        if self.metavar:
            return self.metavar
        word = f"{{{'|'.join(self.choices)}}}" if self.choices else self.name.upper()
        return (word if self.required else f"[{word}]") + "..." * self.multiple


class Option(Parameter):
    """A flag. One that is `ignored` is checked, but not passed to the function."""

    def __init__(
        self,
        flag: str,
        name: str,
        help: str,
        *,
        envvar: str = "",
        hidden: bool = False,
        ignored: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(name, **settings)
        self.flag, self.help, self.envvar = flag, help, envvar
        self.hidden, self.ignored = hidden, ignored

    @property
    def title(self) -> str:
        return self.flag

    @property
    def is_switch(self) -> bool:
        """`-name` alone is then true, and a value can only follow `=`."""
        return self.type is boolean

    def from_environment(self) -> str:
        return os.environ.get(self.envvar, "") if self.envvar else ""

    @property
    def help_row(self) -> tuple[str, str]:
        if self.is_switch:
            return self.flag + "=false" * (self.default is True), self.help
        notes = [self.type.bounds if isinstance(self.type, Integer) else ""]
        note = "; ".join(filter(None, [*notes, "required" * self.required]))
        return f"{self.flag} {self._placeholder}", f"{self.help}  [{note}]" if note else self.help

    @property
    def _placeholder(self) -> str:
        if isinstance(self.type, Integer):
            return "N"
        if self.metavar or self.choices:
            return self.metavar or f"[{'|'.join(self.choices)}]"
        return "TEXT" if self.type is str else self.type.__name__.upper()
