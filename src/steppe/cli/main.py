"""The CLI's entry point: runs a command, and turns any error into a message and an exit code."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from steppe.cli.catalog import COMMANDS, find_command, load
from steppe.cli.command import HELP_FLAGS, Command, HelpWanted
from steppe.cli.flags import CONNECTION_PARAMETERS
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import echo, echo_err
from steppe.model.errors import SteppeError

_AGENTS = ("agent", "up")  # these run an agent, so a crash keeps its traceback for the log
_VERSION = ("-v", "-version", "--version")


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if sys.stdin is None:  # closed: fill descriptor 0, or the next file opened would become stdin
        sys.stdin = io.TextIOWrapper(io.FileIO(os.devnull))
    if line := os.environ.get("COMP_LINE"):  # a shell wants completions
        from steppe.cli.completion import complete

        sys.exit(complete(line[: int(os.environ.get("COMP_POINT", len(line)))], sys.argv[1:]))
    code = run(sys.argv[1:])
    _exit(code)


def _exit(code: int) -> NoReturn:
    """Python's teardown is slow, so skip it unless a thread or an exit handler may need it."""
    if not {"atexit", "threading"} & sys.modules.keys():
        with contextlib.suppress(OSError):  # the usual exit then reports it
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(code)
    gc.freeze()
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    if len(arguments) == 1 and arguments[0] in _VERSION:
        arguments = ["version"]
    name, rest = find_command(arguments)
    failure = 1
    try:
        if not COMMANDS[name].target:
            return _list_commands(name, rest)
        command = load(name)
        failure = command.failure_code
        return _run_command(name, command, rest)
    except UsageError as error:
        echo_err(f"Error: {error} (See 'steppe {name} -help'.)")
    except KeyboardInterrupt:
        echo_err("Interrupted.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flush fails
        echo_err("Stopped: the output was closed.")
        return 128 + signal.SIGPIPE
    except (SteppeError, OSError) as error:
        echo_err(f"Error: {error}")
    except Exception as error:
        if sys.flags.dev_mode or name in _AGENTS:
            raise
        echo_err(
            f"Error: unexpected {error!r}. Is the address that of a Steppe agent? "
            "If so, this is a bug, and PYTHONDEVMODE=1 shows where."
        )
    return failure


def _run_command(name: str, command: Command, words: Sequence[str]) -> int:
    try:
        return command.run(words) or 0
    except HelpWanted:
        from steppe.cli.show.help import help_page

        sections: dict[str, list[tuple[str, str]]] = {"Options": [], "Connection options": []}
        for each in (each for each in command.options if not each.hidden):
            title = "Connection options" if each.name in CONNECTION_PARAMETERS else "Options"
            sections[title].append(each.help_row)
        echo(help_page(f"steppe {name} {command.usage}", command.help, sections))
        return 0


def _list_commands(group: str, rest: Sequence[str]) -> int:
    """Print a group's help page, or report that it has no such command."""
    members = {
        name.rpartition(" ")[2]: entry.summary
        for name, entry in COMMANDS.items()
        if name and name.rpartition(" ")[0] == group
    }
    path = f"steppe {group}".rstrip()
    if rest and rest[0] not in HELP_FLAGS:
        import difflib

        close = difflib.get_close_matches(rest[0], members, n=1)
        hint = f'Did you mean "{close[0]}"?' if close else f"For a list, run '{path} -help'."
        echo_err(f'Error: "{path}" has no command "{rest[0]}". {hint}')
        return 1 if group else 127
    from steppe.cli.show.help import help_page

    usage, commands = f"{path} COMMAND [OPTIONS] [ARGUMENTS]", sorted(members.items())
    (echo if rest else echo_err)(help_page(usage, COMMANDS[group].summary, {"Commands": commands}))
    return 0 if rest else 1 if group else 127
