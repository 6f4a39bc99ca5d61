"""The `import` command: shows the plan, asks for confirmation, and copies."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from steppe.cli import invocation
from steppe.cli.commands.importing.clusters import ClusterReader, TargetCluster, WriteRejected
from steppe.cli.commands.importing.items import ImportAction, ImportItem
from steppe.cli.flags import Decorator, api_command, flag_group, option, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.http.dialing import TlsOptions
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import cell, confirm, echo, echo_err
from steppe.cli.values import Integer
from steppe.model.errors import Invalid, SteppeError, Unavailable

_COLOURS = {ImportAction.COPY: "green", ImportAction.DIFFERS: "yellow", ImportAction.REFUSED: "red"}


def _source_option(name: str, help: str, **settings: Any) -> Decorator:
    return option(f"from-{name}", help, to=f"from_{name.replace('-', '_')}", **settings)


def _source_client(url: str, from_token: str, from_region: str, **tls: Any) -> ApiClient:
    if not url:
        raise UsageError("-from needs the source's URL.")
    settings = TlsOptions(**{name.removeprefix("from_"): value for name, value in tls.items()})
    return ApiClient(url, token=from_token, region=from_region, tls=settings)


_source_flags = flag_group(
    "source",
    _source_client,
    option("from", "The URL of the Nomad to read.", to="url", required=True, metavar="URL"),
    _source_option(
        "token",
        "Its management token. [$STEPPE_FROM_TOKEN]",
        envvar="STEPPE_FROM_TOKEN",
        default="",
    ),
    _source_option("region", "Its region, if not that of the agent at the URL.", default=""),
    _source_option("ca-cert", "Trust this authority for the source.", metavar="FILE"),
    _source_option("ca-path", "Trust the authorities in a directory for it.", metavar="DIR"),
    _source_option("client-cert", "Present this certificate to it.", metavar="FILE"),
    _source_option("client-key", "That certificate's key.", metavar="FILE"),
    _source_option("tls-server-name", "Expect this name of it."),
    switch("from-tls-skip-verify", "Accept any certificate of it."),
)


@api_command()
@_source_flags
@switch("yes", "Do not ask before copying.")
@option("per-page", "List this many at a time.", type=Integer(1), default=100)
def import_cluster(client: ApiClient, source: ApiClient, yes: bool, per_page: int) -> int:
    """Copy namespaces, node pools, variables, ACL policies and jobs from a live Nomad, which is
    only read. Jobs arrive stopped, and nothing on the target is overwritten. The -from flags are
    for the source alone, and the connection options for Steppe alone.

    Exits with 0 if everything is on the target, 2 if something was refused or differs there,
    and 1 if the import was stopped or not confirmed. Run it again to finish.
    """
    from steppe.cli.commands.importing.plan import make_plan

    _check_distinct(source, client)
    target = TargetCluster("target", client, "-token", per_page)
    target.confirm_is_steppe()
    plan = make_plan(ClusterReader("source", source, "-from-token", per_page), target)
    _show(plan)
    if copies := [item for item in plan if item.action is ImportAction.COPY]:
        _ask(f"Copy {len(copies)} to {target.name}?", yes)
        refused = _copy(copies, target)
        echo(f"Copied {len(copies) - refused}. Jobs are stopped until 'steppe job start'.")
    else:
        refused = 0
        echo("Nothing to copy.")
    if not_copied := refused + sum(
        item.action in (ImportAction.DIFFERS, ImportAction.REFUSED) for item in plan
    ):
        echo_err(f"Not copied, for the reasons above: {not_copied}.")
    return 2 if not_copied else 0


def _check_distinct(source: ApiClient, client: ApiClient) -> None:
    """Reject a target that is the source, or that would be sent the source's NOMAD_TOKEN."""
    if source.address == client.address:
        raise Invalid(
            f"the source and the target are both {source.address}. "
            "Name Steppe with -address or NOMAD_ADDR."
        )
    is_inherited = invocation.current().sources.get("token") == "environment"
    if is_inherited and os.environ.get("NOMAD_ADDR", "").rstrip("/") == source.full_address:
        raise Invalid(
            "NOMAD_ADDR names the source, so NOMAD_TOKEN seems to be the source's, but it would be "
            "sent to the target. Put it in STEPPE_FROM_TOKEN, and set NOMAD_* for Steppe."
        )


def _show(plan: Sequence[ImportItem]) -> None:
    for item in plan:
        _show_item(item)
    counts = Counter(item.action for item in plan)
    totals = ", ".join(f"{counts[action]} {action}" for action in ImportAction if counts[action])
    echo(f"\nPlan: {totals or 'the source is empty'}.")
    echo("Tokens, roles, auth methods, quotas, volumes and old versions of jobs are not copied.")


def _show_item(item: ImportItem) -> None:
    echo(f"{item.action:<9} {item.kind:<11} {cell(item.name)}", _COLOURS.get(item.action))
    for note in item.notes:
        echo(f"{'':<23} {cell(note)}")


def _ask(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Invalid("nothing was changed, as there is no terminal to ask at. Pass -yes to copy.")
    if not confirm(question):
        raise Invalid("nothing was changed.")


def _copy(items: Sequence[ImportItem], target: TargetCluster) -> int:
    """Write each item to the target. Returns how many it rejected."""
    refused = 0
    for done, item in enumerate(items):
        try:
            for write in item.writes:
                target.write(write.path, write.body, **write.query)
        except WriteRejected as error:
            refused += 1
            _show_item(item._replace(action=ImportAction.REFUSED, notes=(str(error),)))
        except SteppeError as error:
            progress = f"{done - refused} of {len(items)} were copied. Run it again to finish."
            raise Unavailable(f"{str(error).rstrip('.')}. {progress}") from None
    return refused
