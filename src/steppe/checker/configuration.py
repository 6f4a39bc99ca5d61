"""Checks configuration with the code that starts an agent, and carries on past each refusal."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from steppe.agent.config import read_config
from steppe.agent.settings import Key, Settings
from steppe.checker.advice import UNREAD
from steppe.checker.findings import Finding, Verdict, cause_of
from steppe.checker.remarks import difference
from steppe.hcl import HclError, Span
from steppe.model.errors import Invalid

_ROLES = ("server", "client")
_DEFAULTS: dict[Key, Any] = {("data_dir",): "/var/lib/steppe"}
_AS_SERVER: dict[Key, Any] = {("server", "enabled"): True}

_OF_ANOTHER_MACHINE = re.compile(r'this machine has no address|path "/.*must exist')
_WRONG_FOR_NOMAD = re.compile(
    r"Expected `|expected a string|invalid duration|a port is a number|cannot be negative"
    r'|use one of|use "binpack"|TLS needs|must be absolute|is above|cannot be greater'
)
_BLOCK = re.compile(r'host_volume "(.*?)"|the node has no server|[\w.-]+')


class Placed(NamedTuple):
    path: str
    finding: Finding


def check_configuration(paths: Sequence[Path]) -> Iterator[Placed]:
    """`paths` are the files of one agent, and none has a mistake of syntax."""
    places = Settings.load(paths, {}, {}).places()
    refused: list[Key] = []
    while True:
        settings = _without(refused, paths)
        try:
            unread = read_config(settings).unsupported
            break
        except Invalid as error:
            if not (blamed := _blamed(error, settings.places())):
                yield Placed(str(paths[0]), _refusal(error))
                return
            yield _at(blamed[0][1], _refusal(error))
            refused += (key for key, _ in blamed)
    for name in unread:
        yield from (_at(span, _unread(name)) for span in _first_in_each_file(name, places))
    written = {key[0] for key, _ in places}
    if written.intersection(_ROLES) and not {"bind_addr", "addresses"} & written:
        role = next(span for key, span in places if key[0] in _ROLES)
        yield _at(role, difference("bind_addr"))


def _without(refused: Sequence[Key], paths: Sequence[Path]) -> Settings:
    """A flag may give the data directory and the role, so the files need not."""
    given = Settings.load(paths, {}, {})
    has_role = any((it, "enabled") not in refused and _is_on(given, it) for it in _ROLES)
    settings = Settings.load(paths, _DEFAULTS, {} if has_role else _AS_SERVER)
    for key in refused:
        settings.forget(key)
    return settings


def _is_on(settings: Settings, role: str) -> bool:
    return settings[role].get("enabled", False, lambda value: value not in (False, "false"))


def _blamed(error: Invalid, places: list[tuple[Key, Span]]) -> list[tuple[Key, Span]]:
    """The settings to go on without."""
    if isinstance(error, HclError):
        return [(key, span) for key, span in places if span == error.span]
    if not (match := _BLOCK.match(str(error))):
        return []
    name = f"client.host_volume.{match[1]}" if match[1] else match[0]
    if name == "the node has no server":
        return [(key, span) for key, span in places if key == ("client", "enabled")]
    inside = [(key, span) for key, span in places if _is_within(key, name)]
    words = re.findall(r"\w+", str(error).removeprefix(match[0]))
    named = [(key, span) for word in words for key, span in inside if key[-1] == word][:1]
    named = named or [(key, span) for key, span in inside if ".".join(key) == name]
    named += [(key, span) for key, span in places if f" {'.'.join(key)}" in str(error)]
    # Half of a labelled block, or of settings that go together, would only be refused again.
    is_whole = name.count(".") > 1 or re.search(r"\bneeds?\b|is missing|together", str(error))
    return named + inside if is_whole or not named else named


def _is_within(key: Key, name: str) -> bool:
    return f"{'.'.join(key)}.".startswith(f"{name}.")


def _first_in_each_file(name: str, places: list[tuple[Key, Span]]) -> list[Span]:
    first: dict[str, Span] = {}
    for key, span in places:
        if _is_within(key, name):
            first.setdefault(span.source.name, span)
    return list(first.values())


def _refusal(error: Invalid) -> Finding:
    message = cause_of(error)
    reason = message.partition(":")[0]
    if _OF_ANOTHER_MACHINE.search(message):
        remedy = "Run the check on the machine that the file is for."
        return Finding(Verdict.INCOMPLETE, "needs its own machine", message, remedy)
    if _WRONG_FOR_NOMAD.search(message):
        return Finding(Verdict.INVALID, reason, message, "Correct it.")
    remedy = "Change it, or the agent will not start."
    if "provider=" in message:
        remedy = "List addresses or DNS names: Steppe asks no cloud for its servers."
    return Finding(Verdict.UNSUPPORTED, reason, message, remedy)


def _unread(name: str) -> Finding:
    if name.startswith("plugin.") and name.count(".") == 1:
        message = f"{name} has no effect, so jobs that need it are not placed"
        remedy = 'Remove it, and move its tasks to "docker", "exec" or "raw_exec".'
        return Finding(Verdict.UNSUPPORTED, name, message, remedy)
    remedy = UNREAD.get(name, "Remove it, or the agent names it in a warning at each start.")
    return Finding(Verdict.DIFFERS, name, f"{name} is not supported, and has no effect", remedy)


def _at(span: Span, finding: Finding) -> Placed:
    return Placed(span.source.name, finding._replace(line=span.line))
