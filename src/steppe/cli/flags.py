"""Decorators that declare commands with Go-style flags, and the flags that many commands share.

    @api_command()                        # or @command(), which does not call an agent
    @argument("name")
    @switch("purge", "Also forget it.")   # -purge, -purge=false, --purge
    @option("reason", "Why.")             # -reason=x, -reason x
    def stop(client: Client, name: str, purge: bool, reason: str | None) -> int | None: ...

A command returns its exit code (None is 0), or raises a `SteppeError`.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from steppe.cli import invocation
from steppe.cli.command import Command
from steppe.cli.http.client import DEFAULT_ADDRESS, ApiClient
from steppe.cli.http.dialing import TlsOptions
from steppe.cli.invocation import UsageError
from steppe.cli.parameters import Argument, Option, Parameter
from steppe.cli.show.output import make_printer
from steppe.cli.values import Integer, boolean

Callback: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Callback], Callback]

CLUSTER_ENVIRONMENT = "/var/lib/steppe/cluster/env.json"

CONNECTION_PARAMETERS = {
    "address",
    "namespace",
    "region",
    "token",
    "no_color",
    "force_color",
    *TlsOptions._fields,
}


def command(*, failure_code: int = 1, flags_first: bool = False) -> Callable[[Callback], Command]:
    """Declare a command. With `flags_first`, no flag is parsed after the first argument."""
    return lambda callback: Command(
        callback, _parameters_of(callback), failure_code=failure_code, flags_first=flags_first
    )


def argument(name: str, **settings: Any) -> Decorator:
    """Declare an argument. It is required, unless it has a default or is `multiple`."""
    settings.setdefault("required", not settings.keys() & {"default", "multiple"})
    return _declaring(Argument(name, **settings))


def option(name: str, help: str, *, to: str = "", **settings: Any) -> Decorator:
    """Declare a flag with a value. `to` names its parameter, if that is not the flag's name."""
    return _declaring(Option(f"-{name}", to or name.replace("-", "_"), help, **settings))


def switch(name: str, help: str, *, default: bool | None = False, **settings: Any) -> Decorator:
    return option(name, help, type=boolean, default=default, **settings)


def _declaring(parameter: Parameter) -> Decorator:
    def decorate(callback: Callback) -> Callback:
        vars(callback)["parameters"] = (parameter, *_parameters_of(callback))
        return callback

    return decorate


def _parameters_of(callback: Callback) -> tuple[Parameter, ...]:
    return tuple(vars(callback).get("parameters", ()))


def combine(*decorators: Decorator) -> Decorator:
    """Combine decorators into one. List them in the order in which they would be stacked."""
    return lambda callback: functools.reduce(lambda f, d: d(f), reversed(decorators), callback)


def flag_group(name: str, build: Callable[..., object], *flags: Decorator) -> Decorator:
    """Declare flags whose values reach the command as one parameter, `name=build(**values)`."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def call(**values: Any) -> Any:
            own = {parameter.name: values.pop(parameter.name) for parameter in parameters}
            return callback(**{name: build(**own)}, **values)

        everything = _parameters_of(combine(*flags)(call))
        parameters = [each for each in everything if each not in _parameters_of(callback)]
        return call

    return decorate


COUNT = Integer(0)


def key_values(pairs: Iterable[str]) -> dict[str, str]:
    found = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError(f'"{pair}" is not of the form key=value.')
        found[key] = value
    return found


def cluster_variables(path: str) -> dict[str, str]:
    """What `steppe cluster env` exports. Empty unless the caller owns a machine of a cluster."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - most commands never import pathlib
            return dict(json.load(file))
    except (OSError, ValueError):
        return {}


def _connection_option(name: str, variable: str, help: str, **settings: Any) -> Decorator:
    return option(name, f"{help} [${variable}]", envvar=variable, **settings)


def _connect(
    address: str, namespace: str, region: str, token: str, no_color: bool, force_color: bool,
    **tls: Any,
) -> ApiClient:  # fmt: skip
    """Build the API client from the connection flags, and apply the colour flags."""
    context = invocation.current()
    if no_color or os.environ.get("NOMAD_CLI_NO_COLOR") or os.environ.get("NO_COLOR"):
        context.colour = False
    elif force_color or os.environ.get("NOMAD_CLI_FORCE_COLOR"):
        context.colour = True
    if "address" not in context.sources:
        own = cluster_variables(CLUSTER_ENVIRONMENT)
        address, token = own.get("NOMAD_ADDR", address), token or own.get("NOMAD_TOKEN", "")
        tls["ca_cert"] = tls["ca_cert"] or own.get("NOMAD_CACERT")
    return ApiClient(
        address, namespace=namespace, region=region, token=token, tls=TlsOptions(**tls)
    )


def ui_flag(parameter: str = "") -> Decorator:
    """`-ui`, which then opens the page of the job, allocation or node that `parameter` names."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def call(ui: bool, **values: Any) -> Any:
            result = callback(**values)
            if ui:
                from steppe.cli.show.browser import open_page

                open_page(values["client"], values.get(parameter))
            return result

        return switch("ui", "Then open the web UI.")(call)

    return decorate


connection_flags = flag_group(
    "client",
    _connect,
    _connection_option(
        "address", "NOMAD_ADDR", "The agent's URL.", default=DEFAULT_ADDRESS, metavar="URL"
    ),
    _connection_option("namespace", "NOMAD_NAMESPACE", "The namespace, or * for all.", default=""),
    _connection_option("region", "NOMAD_REGION", "The region.", default=""),
    _connection_option("token", "NOMAD_TOKEN", "An access token's secret.", default=""),
    _connection_option("ca-cert", "NOMAD_CACERT", "Trust this authority.", metavar="FILE"),
    _connection_option(
        "ca-path", "NOMAD_CAPATH", "Trust the authorities in a directory.", metavar="DIR"
    ),
    _connection_option(
        "client-cert", "NOMAD_CLIENT_CERT", "Present this certificate.", metavar="FILE"
    ),
    _connection_option("client-key", "NOMAD_CLIENT_KEY", "That certificate's key.", metavar="FILE"),
    _connection_option(
        "tls-server-name", "NOMAD_TLS_SERVER_NAME", "Expect this name of the agent."
    ),
    switch("tls-skip-verify", "Accept any certificate.", envvar="NOMAD_SKIP_VERIFY"),
    switch("no-color", "Never use colour."),
    switch("force-color", "Use colour even in a pipe."),
)


def api_command(
    *, failure_code: int = 1, flags_first: bool = False
) -> Callable[[Callback], Command]:
    """Declare a command that takes the connection flags and receives `client`."""
    build = command(failure_code=failure_code, flags_first=flags_first)
    return lambda callback: build(connection_flags(callback))


verbose_flag = switch("verbose", "Show whole IDs and more detail.")
template_flag = option(
    "t", "Print the data through a Go template.", to="template", metavar="TEMPLATE"
)

output_flags = flag_group(
    "printer",
    make_printer,
    switch("json", "Print the data as JSON.", to="as_json"),
    template_flag,
    verbose_flag,
)

paging_flags = flag_group(
    "page",
    dict,
    option("filter", "List only what matches this expression.", metavar="EXPRESSION"),
    option("per-page", "List at most this many.", type=COUNT),
    option("page-token", "Continue an earlier list.", to="next_token", metavar="TOKEN"),
)
