"""Works out shell completions. The shell runs `steppe` with COMP_LINE set, as it does `nomad`."""

import re
import shlex
import signal
from collections.abc import Iterable, Sequence
from typing import NoReturn

from steppe.cli.catalog import COMMANDS, find_command, load
from steppe.cli.flags import api_command
from steppe.cli.http import lookup
from steppe.cli.http.client import ApiClient
from steppe.cli.parameters import Option, Parameter

_TIMEOUT_SECONDS = 3
_MAX_CANDIDATES = 200
# A shell puts a candidate on the line as it is, so one that would need quoting is not offered.
_PLAIN = re.compile(r"[\w@%+=:,./-]+")

_VARIABLE = lookup.ResourceKind("variable", "/vars", "/var", "Path")
_POLICY = lookup.ResourceKind("policy", "/acl/policies", "/acl/policy", "Name")
# What to list for an argument or a flag. The key is its name, optionally after the command's
# first words.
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
    "node_id": [lookup.NODE],
    "namespace name": [lookup.NAMESPACE],
    "acl policy name": [_POLICY],
    "var path": [_VARIABLE],
    "var prefix": [_VARIABLE],
    "status prefix": [lookup.JOB, lookup.ALLOCATION, lookup.NODE],
    "ui prefix": [lookup.JOB, lookup.ALLOCATION, lookup.NODE],
}


def complete(line: str, arguments: Sequence[str]) -> int:
    """Print the completions of the line's last word.

    Bash passes its own version of that word, which starts after any `=` or `:`, in `arguments[1]`.
    """
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(_TIMEOUT_SECONDS)
    try:
        *before, word = shlex.split(f"{line}\0")[1:]
        word = word.removesuffix("\0")
        found = {each for each in _candidates(before, word) if each.startswith(word)}
    except Exception:  # an open quote, or no agent. An error message would garble the prompt
        return 0
    finally:
        signal.alarm(0)
    known = len(word.removesuffix(arguments[1])) if arguments[1:] else 0
    for each in sorted(filter(_PLAIN.fullmatch, found)):
        print(each[known:])
    return 0


def _raise_timeout(*_: object) -> NoReturn:
    raise TimeoutError


def _candidates(before: Sequence[str], word: str) -> Iterable[str]:
    name, rest = find_command(before)
    if not COMMANDS[name].target:
        paths = (each.rpartition(" ") for each in COMMANDS if each and not rest)
        return ["-help"] if word.startswith("-") else [it for of, _, it in paths if of == name]
    command = load(name)
    flags = {it.flag: it for it in command.options if not it.hidden}
    given, arguments, awaited = _parse_words(rest, flags)
    if awaited:
        return _values(name, awaited, word, given)
    if word.startswith("-"):
        flag, equals, value = word.partition("=")
        dashes = "-" * word.startswith("--")
        if not equals:
            return [dashes + each for each in (*flags, "-help")]
        values = _values(name, flags[flag.removeprefix(dashes)], value, given)
        return [f"{flag}={each}" for each in values]
    places = command.arguments
    if len(arguments) >= len(places) and not (places and places[-1].multiple):
        return []
    return _values(name, places[min(len(arguments), len(places) - 1)], word, given)


def _parse_words(
    words: Sequence[str], flags: dict[str, Option]
) -> tuple[dict[str, str], list[str], Option | None]:
    """Split words into flags, arguments, and a final flag that still lacks its value."""
    given: dict[str, str] = {}
    arguments, remaining = [], iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        flag = flags.get(name.removeprefix("-") if name.startswith("--") else name)
        if not flag:
            arguments += [word] * (not word.startswith("-"))
        elif equals or flag.is_switch:
            given[flag.flag] = value if equals else "true"
        elif (following := next(remaining, None)) is None:
            return given, arguments, flag
        else:
            given[flag.flag] = following
    return given, arguments, None


def _values(command: str, parameter: Parameter, start: str, given: dict[str, str]) -> Iterable[str]:
    if isinstance(parameter, Option) and parameter.is_switch:
        return ["true", "false"]
    if parameter.choices:
        return parameter.choices
    name = "job" if parameter.name == "allocation" and "-job" in given else parameter.name
    words = command.split()
    keys = (" ".join([*words[:length], name]) for length in (2, 1, 0))
    kinds = next((_KINDS[key] for key in keys if key in _KINDS), [])
    return [each for kind in kinds for each in _fetch_names(kind, start, given)]


@api_command()
def _client_from_flags(client: ApiClient) -> ApiClient:
    return client


def _fetch_names(kind: lookup.ResourceKind, start: str, given: dict[str, str]) -> list[str]:
    """List names from the agent that the line's connection flags and the environment select."""
    own = [f"{it.flag}={given[it.flag]}" for it in _client_from_flags.options if it.flag in given]
    client: ApiClient = _client_from_flags.run(own)
    nodes = client.get("/nodes", per_page=_MAX_CANDIDATES) if kind is lookup.NODE else ()
    return [each["Name"] for each in nodes] + [
        each[kind.key]
        for each in client.get(kind.list_path, prefix=start, per_page=_MAX_CANDIDATES)
    ]
