"""The command: plan, ask, copy."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from steppe.cli.commands.importing.clusters import Cluster, Refused, Target
from steppe.cli.commands.importing.steps import Action, Step
from steppe.cli.flags import Decorator, api_command, bundle, option, switch
from steppe.cli.http.client import Client
from steppe.cli.http.dialing import Tls
from steppe.cli.show.output import cell, complain, confirm, say
from steppe.model.errors import Invalid, SteppeError, Unavailable

_COLOURS = {Action.COPY: "green", Action.DIFFERS: "yellow", Action.REFUSED: "red"}


def _of_source(name: str, help: str, **settings: Any) -> Decorator:
    return option(f"from-{name}", help, to=f"from_{name.replace('-', '_')}", **settings)


def _source(url: str, from_token: str, from_region: str, **tls: Any) -> Client:
    if not url:
        raise click.UsageError("-from needs the source's URL.")
    settings = Tls(**{name.removeprefix("from_"): value for name, value in tls.items()})
    return Client(url, token=from_token, region=from_region, tls=settings)


_source_flags = bundle(
    "origin",
    _source,
    option("from", "The URL of the Nomad to read.", to="url", required=True, metavar="URL"),
    _of_source(
        "token",
        "Its management token. [$STEPPE_FROM_TOKEN]",
        envvar="STEPPE_FROM_TOKEN",
        default="",
    ),
    _of_source("region", "Its region, if not that of the agent at the URL.", default=""),
    _of_source("ca-cert", "Trust this authority for the source.", metavar="FILE"),
    _of_source("ca-path", "Trust the authorities in a directory for it.", metavar="DIR"),
    _of_source("client-cert", "Present this certificate to it.", metavar="FILE"),
    _of_source("client-key", "That certificate's key.", metavar="FILE"),
    _of_source("tls-server-name", "Expect this name of it."),
    switch("from-tls-skip-verify", "Accept any certificate of it."),
)


@api_command()
@_source_flags
@switch("yes", "Do not ask before copying.")
@option("per-page", "List this many at a time.", type=click.IntRange(1), default=100)
def import_cluster(client: Client, origin: Client, yes: bool, per_page: int) -> int:
    """Copy namespaces, node pools, variables, ACL policies and jobs from a live Nomad, which is
    only read. Jobs arrive stopped, and nothing on the target is overwritten. The -from flags are
    for the source alone, and the connection options for Steppe alone.

    Exits with 0 if everything is on the target, 2 if something was refused or differs there,
    and 1 if the import was stopped or not confirmed. Run it again to finish.
    """
    from steppe.cli.commands.importing.plan import make_plan

    _keep_apart(origin, client)
    target = Target("target", client, "-token", per_page)
    target.confirm_is_steppe()
    plan = make_plan(Cluster("source", origin, "-from-token", per_page), target)
    _show(plan)
    if copies := [step for step in plan if step.action is Action.COPY]:
        _ask(f"Copy {len(copies)} to {target.name}?", yes)
        refused = _copy(copies, target)
        say(f"Copied {len(copies) - refused}. Jobs are stopped until 'steppe job start'.")
    else:
        refused = 0
        say("Nothing to copy.")
    if behind := refused + sum(step.action in (Action.DIFFERS, Action.REFUSED) for step in plan):
        complain(f"Not copied, for the reasons above: {behind}.")
    return 2 if behind else 0


def _keep_apart(origin: Client, client: Client) -> None:
    """A shell that is set up for Nomad must not have its token sent to Steppe."""
    if origin.address == client.address:
        raise Invalid(
            f"the source and the target are both {origin.address}. "
            "Name Steppe with -address or NOMAD_ADDR."
        )
    is_inherited = (
        click.get_current_context().get_parameter_source("token") is ParameterSource.ENVIRONMENT
    )
    if is_inherited and os.environ.get("NOMAD_ADDR", "").rstrip("/") == origin.full_address:
        raise Invalid(
            "NOMAD_ADDR names the source, so NOMAD_TOKEN seems to be the source's, but it would be "
            "sent to the target. Put it in STEPPE_FROM_TOKEN, and set NOMAD_* for Steppe."
        )


def _show(plan: Sequence[Step]) -> None:
    for step in plan:
        _show_step(step)
    counts = Counter(step.action for step in plan)
    totals = ", ".join(f"{counts[action]} {action}" for action in Action if counts[action])
    say(f"\nPlan: {totals or 'the source is empty'}.")
    say("Tokens, roles, auth methods, quotas, volumes and old versions of jobs are not copied.")


def _show_step(step: Step) -> None:
    say(f"{step.action:<9} {step.kind:<11} {cell(step.name)}", _COLOURS.get(step.action))
    for note in step.notes:
        say(f"{'':<23} {cell(note)}")


def _ask(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Invalid("nothing was changed, as there is no terminal to ask at. Pass -yes to copy.")
    if not confirm(question):
        raise Invalid("nothing was changed.")


def _copy(steps: Sequence[Step], target: Target) -> int:
    """The number that the target refused."""
    refused = 0
    for done, step in enumerate(steps):
        try:
            for write in step.writes:
                target.write(write.path, write.body, **write.query)
        except Refused as error:
            refused += 1
            _show_step(step._replace(action=Action.REFUSED, notes=(str(error),)))
        except SteppeError as error:
            progress = f"{done - refused} of {len(steps)} were copied. Run it again to finish."
            raise Unavailable(f"{str(error).rstrip('.')}. {progress}") from None
    return refused
