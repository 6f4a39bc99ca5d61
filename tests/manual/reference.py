"""Writes the manual's pages of commands, agent settings and routes from the code.

Run `python -m tests.manual.reference` after changing any of them.
"""

import inspect
import json
import re
import tomllib
from collections import defaultdict
from contextlib import ExitStack
from fnmatch import fnmatchcase
from unittest.mock import patch

from msgspec.structs import fields

from steppe.agent.config import read_config
from steppe.agent.settings import Settings, duration, interval
from steppe.api.table import ROUTES, UNSUPPORTED_ROUTES
from steppe.cli.catalog import COMMANDS, load
from steppe.cli.flags import api_command
from steppe.drivers.catalog import driver_class
from steppe.driverspec.catalog import DRIVERS
from steppe.model.time import format_duration
from steppe.server.kinds import read_rules
from tests.manual.pages import GENERATED, ROOT

SETTING_HELP = ROOT / "src/steppe/agent/setting_help.toml"


def table(head, rows):
    cells = ([" ".join(each.split()).replace("|", r"\|") for each in row] for row in [head, *rows])
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def plain(text):
    """Help text, with nothing in it that Markdown would take for markup."""
    return re.sub(r"([*<\\])", r"\\\1", text)


def commands():
    yield "# Commands"
    yield "[The command line](cli.md) explains what the commands have in common."
    shared = _flags(api_command()(lambda client: None))
    yield "Every command that calls an agent takes these flags."
    yield table(("Flag", "Meaning"), shared)
    for name, entry in sorted(COMMANDS.items()):
        if not name:
            continue
        yield f"{'###' if ' ' in name else '##'} {name}"
        if not entry.target or entry.summary.startswith("Short for"):
            yield entry.summary
            continue
        command = load(name)
        yield f"```text\nsteppe {name} {command.usage}\n```"
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            is_in_columns = "   " in paragraph
            yield f"```text\n{paragraph}\n```" if is_in_columns else plain(paragraph)
        if own := [each for each in _flags(command) if each not in shared]:
            yield table(("Flag", "Meaning"), own)


def _flags(command):
    records = (each.help_row for each in command.options if not each.hidden)
    return [(f"`{flag}`", plain(text)) for flag, text in records]


def settings():
    yield "# Agent settings"
    yield (
        "[Agents](agents.md#configuration) explains how configuration files are read, and "
        "[Compatibility](compatibility.md#agent-settings) lists Nomad's settings that are absent."
    )
    blocks, rows = tomllib.loads(SETTING_HELP.read_text()), defaultdict(list)
    for key, default in sorted(setting_defaults().items()):
        block = max((each for each in blocks if key.startswith(f"{each}.")), key=len, default="")
        name, own = key.removeprefix(f"{block}."), blocks[block]
        described = [*own.items(), *blocks.get(own.get("_like"), {}).items()]
        text = next((text for each, text in described if fnmatchcase(name, each)), None)
        assert text, f"Describe {key} in {SETTING_HELP}"
        is_shown = default not in (None, "", (), {}) or default is False
        shown = f"`{json.dumps(default)}`" if "by default" not in text.lower() and is_shown else ""
        rows[block].append((f"`{name}`", shown, text))
    for block, own in blocks.items():
        names = [row[0].strip("`") for row in rows[block]]
        for each in own:
            is_used = each.startswith("_") or any(fnmatchcase(name, each) for name in names)
            assert is_used, f"Take {block}.{each} out of {SETTING_HELP}"
        yield f"## {block.removesuffix('.config') or 'Top level'}"
        yield own["_about"]
        yield table(("Setting", "Default", "Meaning"), rows[block])


def setting_defaults():
    """Every setting that an agent asks its configuration for, found by watching it read one."""
    defaults, picked = {}, {}

    def note(block, name, default=None, parse=None):
        key = ".".join((*block._block, name))
        if defaults.get(key) is None:
            defaults[key] = _written(default, parse)

    watchers = {
        "get": note,
        "every": lambda block, name, _: note(block, name),
        "strings": lambda block: defaults.setdefault(".".join(block._block), None),
        "pick": lambda block, **parsers: picked.update({(block, *it): 0 for it in parsers.items()}),
        "record": lambda block, kind: [
            note(block, each.name, each.default)
            for each in fields(kind)
            if isinstance(each.default, str | int | tuple)
        ],
    }
    with ExitStack() as stack:
        for name, watch in watchers.items():
            stack.enter_context(patch.object(Settings, name, _watched(name, watch)))
        given = Settings.load([], _EVERY_BLOCK, {})
        config = read_config(given)
        for name in DRIVERS:  # an agent reads only the plugin blocks that it is given
            given["plugin"][name]["config"].record(driver_class(name).plugin_settings)
    scheduler = config.server.default_scheduler_config
    holders = config.server, config.client, config.telemetry, scheduler, scheduler.preemption_config
    for block, name, parse in picked:  # their defaults are those of the record that they go into
        value = next((getattr(each, name) for each in holders if hasattr(each, name)), None)
        note(block, name, value, parse)
    return defaults


_EVERY_BLOCK = {
    ("data_dir",): "/var/lib/steppe",
    ("server", "enabled"): True,
    ("server", "etcd", "endpoints"): ("http://127.0.0.1:2379",),
    ("server", "etcd", "key_file"): "cluster.key",
    ("client", "enabled"): True,
    ("client", "host_network", "NAME", "cidr"): "10.0.0.0/8",
    ("client", "host_volume", "NAME", "path"): "/",
    ("audit", "sink", "NAME", "type"): "file",
    ("audit", "filter", "NAME", "type"): "HTTPEvent",
}


def _watched(name, watch):
    method = getattr(Settings, name)

    def call(*arguments, **keywords):
        watch(*arguments, **keywords)
        return method(*arguments, **keywords)

    return call


def _written(value, parse):
    if parse in (duration, interval) and value is not None:
        return re.sub(r"(?<=[hm])(0m)?0s$", "", format_duration(value))
    return value


def routes():
    yield "# Routes"
    yield (
        "Paths are under `/v1/`, unless they begin with a slash, and POST is the same as PUT. "
        "Requests and responses are Nomad's, except where a note or "
        "[Compatibility](compatibility.md#routes) says otherwise. [HTTP API](api.md) explains "
        "what the routes have in common."
    )
    yield (
        '"Needs" is the [capability or rule](access.md#policies) that lets a caller in, where '
        "`node:read` means a `node` rule that allows reading. A route "
        "that stores a job, a volume or a variable also checks the namespace that its body names."
    )
    rows = [
        (_path(each.pattern), each.method, needs(each.guard), _summary(each.handler))
        for each in sorted(ROUTES, key=lambda each: each.pattern.lstrip("/"))
    ]
    yield table(("Path", "Method", "Needs", "Notes"), rows)
    yield "## Unsupported routes"
    yield "These routes of Nomad answer with status 501."
    absent = {_path(it.pattern): _closure(it.handler)["capability"] for it in UNSUPPORTED_ROUTES}
    yield table(("Path", "Steppe does not support"), sorted(absent.items()))


def _path(pattern):
    return "`" + re.sub(r"\{(\w+)\*?\}", r":\1", pattern.replace("{rest*}", "*")) + "`"


def _summary(function):
    return (inspect.getdoc(function) or "").partition("\n\n")[0]


def _closure(function):
    return inspect.getclosurevars(function).nonlocals


def needs(guard):
    """What a guard asks for: by the arguments of the function that made it, or by its docstring."""
    match guard.__qualname__.partition(".")[0], _closure(guard):
        case "any_of", {"guards": guards}:
            choices = (each for guard in guards for each in needs(guard).split(" or "))
            return " or ".join(dict.fromkeys(choices))
        case "all_of", {"guards": guards}:
            return " and ".join(map(needs, guards))
        case "_admitting", {"rule": rule}:
            return _READ_RULES.get(rule) or needs(rule.allows_some)
        case "in_namespace", {"allows": allows}:
            return " or ".join(f"`{each}`" for each in _closure(allows)["capabilities"])
        case "in_cluster", {"rule": rule}:
            return f"`{rule}:read`"
        case "cluster", {"rule": rule, "capability": capability}:
            return f"`{rule}:{capability}`"
        case "node_pool" | "variable" as rule, {"capability": capability}:
            return f"`{rule}:{capability}`"
        case _, {"capability": capability}:
            return f"`{capability}`"
    said = re.match(r"Needs (.*?)\.( |$)", _summary(guard))
    assert said, f'Give {guard.__module__}.{guard.__name__} a docstring that begins with "Needs"'
    return said[1]


_READ_RULES = {
    read_rules.READ_NODE_POOL: "`node_pool:read`",
    read_rules.LIST_VARIABLE: "`variable:list`",
    read_rules.SEE_NAMESPACE: "any right in the namespace",
}


def generated_pages():
    return {
        ROOT / f"docs/reference/{write.__name__}.md": "\n\n".join([GENERATED, *write()]) + "\n"
        for write in (commands, settings, routes)
    }


if __name__ == "__main__":
    for page, text in generated_pages().items():
        page.write_text(text)
