"""The CLI's entry point: runs a command, and turns any error into a message and an exit code."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from steppe.cli.catalog import COMMANDS, find_command, load
from steppe.cli.flags import Command
from steppe.cli.show.output import echo_err
from steppe.model.errors import SteppeError

_HELP = ("-h", "-help", "--help")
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
    gc.freeze()  # skips garbage collection at exit, a tenth of a short command's time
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
        failure = command.failure_code if isinstance(command, Command) else 1
        with command.make_context(f"steppe {name}", rest, help_option_names=_HELP) as context:
            return command.invoke(context) or 0
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        echo_err(f"Error: {error.format_message()} (See 'steppe {name} -help'.)")
    except (KeyboardInterrupt, click.Abort):
        echo_err("Interrupted.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flush fails
        echo_err("Stopped: the output was closed.")
        return 128 + signal.SIGPIPE
    except (SteppeError, click.ClickException, OSError) as error:
        echo_err(f"Error: {error}")
    except Exception as error:
        if sys.flags.dev_mode or name in _AGENTS:
            raise
        echo_err(
            f"Error: unexpected {error!r}. Is the address that of a Steppe agent? "
            "If so, this is a bug, and PYTHONDEVMODE=1 shows where."
        )
    return failure


def _list_commands(group: str, rest: Sequence[str]) -> int:
    """Print a group's help page, or report that it has no such command."""
    members = {
        name.rpartition(" ")[2]: entry.summary
        for name, entry in COMMANDS.items()
        if name and name.rpartition(" ")[0] == group
    }
    path = f"steppe {group}".rstrip()
    if rest and rest[0] not in _HELP:
        import difflib

        close = difflib.get_close_matches(rest[0], members, n=1)
        hint = f'Did you mean "{close[0]}"?' if close else f"For a list, run '{path} -help'."
        echo_err(f'Error: "{path}" has no command "{rest[0]}". {hint}')
        return 1 if group else 127
    page = click.HelpFormatter()
    page.write_usage(path, "COMMAND [OPTIONS] [ARGUMENTS]")
    page.write(f"\n  {COMMANDS[group].summary}\n")
    with page.section("Commands"):
        page.write_dl(sorted(members.items()))
    click.echo(page.getvalue(), nl=False, err=not rest)
    return 0 if rest else 1 if group else 127
