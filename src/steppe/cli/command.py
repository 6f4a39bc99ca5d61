"""A command: a function, and the parsing of a command line into its parameters.

Flags are read as Go reads them: `-name`, `--name`, `-name=value` and `-name value`, and `-ab` is
never `-a -b`. Importing a library for this would take a third of a short command's time.
"""

from collections.abc import Callable, Sequence
from typing import Any

from steppe.cli import invocation
from steppe.cli.invocation import UsageError
from steppe.cli.parameters import Argument, Option, Parameter

HELP_FLAGS = ("-h", "-help", "--help")


class HelpWanted(Exception):
    pass


class Command:
    """With `flags_first`, no flag is parsed after the first argument."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[Parameter],
        *,
        failure_code: int = 1,
        flags_first: bool = False,
    ) -> None:
        self._function, self._flags_first = function, flags_first
        self.failure_code, self.help = failure_code, function.__doc__ or ""
        self.options = [each for each in parameters if isinstance(each, Option)]
        self.arguments = [each for each in parameters if isinstance(each, Argument)]

    @property
    def usage(self) -> str:
        return " ".join(["[OPTIONS]", *(each.usage for each in self.arguments)])

    def run(self, words: Sequence[str]) -> Any:
        """Returns what the function does. Raises UsageError or HelpWanted."""
        flags, rest = self._split(words)
        sources, values = invocation.begin().sources, {}
        for option in self.options:
            if given := flags.get(option.flag, []):
                sources[option.name] = "flag"
            elif inherited := option.from_environment():
                sources[option.name], given = "environment", [inherited]
            value = option.value_of(given)
            if not option.ignored:
                values[option.name] = value
        for argument, share in self._deal(rest):
            values[argument.name] = argument.value_of(share)
        return self._function(**values)

    def _split(self, line: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
        """The values of each flag, and the arguments."""
        options = {each.flag: each for each in self.options}
        flags: dict[str, list[str]] = {}
        arguments, words = [], iter(line)
        for word in words:
            if word == "--":
                break
            if word == "-" or not word.startswith("-") or word[1:].isdecimal():
                arguments.append(word)
                if self._flags_first:
                    break
                continue
            flag, equals, value = word.partition("=")
            flag = flag.removeprefix("-") if flag.startswith("--") else flag
            if flag not in options:
                raise HelpWanted if flag in HELP_FLAGS else self._unknown(flag)
            given = value if equals else "true" if options[flag].is_switch else next(words, None)
            if given is None:
                raise UsageError(f"{flag} needs a value.")
            flags.setdefault(flag, []).append(given)
        return flags, [*arguments, *words]

    def _deal(self, words: Sequence[str]) -> list[tuple[Argument, Sequence[str]]]:
        """Each argument gets one word, and one that is `multiple` gets what the others leave."""
        shares = []
        for position, argument in enumerate(self.arguments, 1):
            later = len(self.arguments) - position
            count = max(len(words) - later, 0) if argument.multiple else 1
            shares.append((argument, words[:count]))
            words = words[count:]
        if words:
            plural = "s" * (len(words) > 1)
            raise UsageError(f"Got unexpected extra argument{plural} ({' '.join(words)})")
        return shares

    def _unknown(self, flag: str) -> UsageError:
        import difflib

        close = difflib.get_close_matches(flag, [each.flag for each in self.options], n=1)
        hint = f" Did you mean '{close[0]}'?" if close else ""
        return UsageError(f"No such option '{flag}'.{hint}")
