"""Shell completion. A shell runs the program with COMP_LINE set, as it does Nomad's."""

import re
import shlex
import signal
from collections.abc import Iterable, Sequence
from typing import NoReturn

import click

from steppe.cli.catalog import COMMANDS, find_command, load
from steppe.cli.flags import Switch, api_command
from steppe.cli.http import lookup
from steppe.cli.http.client import Client

_PATIENCE_SECONDS = 3
_MOST = 200
# A shell puts a candidate on the line as it is, so one that would need quoting is not offered.
_PLAIN = re.compile(r"[\w@%+=:,./-]+")

_VARIABLE = lookup.Kind("variable", "/vars", "/var", "Path")
_POLICY = lookup.Kind("policy", "/acl/policies", "/acl/policy", "Name")
# By the name of an argument or a flag, or by the first words of a command and that name.
_KINDS = {
    "job": [lookup.JOB],
    "jobs": [lookup.JOB],
    "allocation": [lookup.ALLOCATION],
    "deployment": [lookup.DEPLOYMENT],
    "evaluation": [lookup.EVALUATION],
    "namespace": [lookup.NAMESPACE],
    "pool": [lookup.NODE_POOL],
    "job prefix": [lookup.JOB],
    "node prefix": [lookup.NODE],
    "namespace name": [lookup.NAMESPACE],
    "acl policy name": [_POLICY],
    "var path": [_VARIABLE],
    "var prefix": [_VARIABLE],
    "status prefix": [lookup.JOB, lookup.ALLOCATION, lookup.NODE],
    "ui prefix": [lookup.JOB, lookup.ALLOCATION, lookup.NODE],
}


def complete(line: str, arguments: Sequence[str]) -> int:
    """Print what the last word of the line could become. Bash passes its own idea of that word,
    which starts after any `=` or `:`, as the second argument."""
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_PATIENCE_SECONDS)
    try:
        *before, word = shlex.split(f"{line}\0")[1:]
        word = word.removesuffix("\0")
        found = {each for each in _candidates(before, word) if each.startswith(word)}
    except Exception:  # half a quotation, or no agent: a prompt is no place for a message
        return 0
    finally:
        signal.alarm(0)
    known = len(word.removesuffix(arguments[1])) if arguments[1:] else 0
    for each in sorted(filter(_PLAIN.fullmatch, found)):
        click.echo(each[known:])
    return 0


def _give_up(*_: object) -> NoReturn:
    raise TimeoutError


def _candidates(before: Sequence[str], word: str) -> Iterable[str]:
    name, rest = find_command(before)
    if not COMMANDS[name].target:
        paths = (each.rpartition(" ") for each in COMMANDS if each and not rest)
        return ["-help"] if word.startswith("-") else [it for of, _, it in paths if of == name]
    parameters = load(name).params
    flags = {it.opts[0]: it for it in parameters if isinstance(it, click.Option) and not it.hidden}
    given, arguments, awaited = _read(rest, flags)
    if awaited:
        return _values(name, awaited, word, given)
    if word.startswith("-"):
        flag, equals, value = word.partition("=")
        dashes = "-" * word.startswith("--")
        if not equals:
            return [dashes + each for each in (*flags, "-help")]
        values = _values(name, flags[flag.removeprefix(dashes)], value, given)
        return [f"{flag}={each}" for each in values]
    places = [each for each in parameters if isinstance(each, click.Argument)]
    if len(arguments) >= len(places) and not (places and places[-1].nargs < 0):
        return []
    return _values(name, places[min(len(arguments), len(places) - 1)], word, given)


def _read(
    words: Sequence[str], flags: dict[str, click.Option]
) -> tuple[dict[str, str], list[str], click.Option | None]:
    """The flags, the arguments, and a last flag that still waits for its value."""
    given: dict[str, str] = {}
    arguments, remaining = [], iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        flag = flags.get(name.removeprefix("-") if name.startswith("--") else name)
        if not flag:
            arguments += [word] * (not word.startswith("-"))
        elif equals or isinstance(flag, Switch):
            given[flag.opts[0]] = value if equals else "true"
        elif (following := next(remaining, None)) is None:
            return given, arguments, flag
        else:
            given[flag.opts[0]] = following
    return given, arguments, None


def _values(
    command: str, parameter: click.Parameter, start: str, given: dict[str, str]
) -> Iterable[str]:
    if isinstance(parameter, Switch):
        return ["true", "false"]
    if isinstance(parameter.type, click.Choice):
        return map(str, parameter.type.choices)
    name = "job" if parameter.name == "allocation" and "-job" in given else parameter.name
    words = command.split()
    keys = (" ".join([*words[:length], str(name)]) for length in (2, 1, 0))
    kinds = next((_KINDS[key] for key in keys if key in _KINDS), [])
    return [each for kind in kinds for each in _listed(kind, start, given)]


@api_command()
def _connected(client: Client) -> Client:
    return client


def _listed(kind: lookup.Kind, start: str, given: dict[str, str]) -> list[str]:
    """From the agent that the line's own flags and the environment name."""
    own = [f"{flag}={given[flag]}" for it in _connected.params if (flag := it.opts[0]) in given]
    with _connected.make_context("", own) as context:
        client: Client = _connected.invoke(context)
    return [each[kind.key] for each in client.get(kind.listed_at, prefix=start, per_page=_MOST)]
