"""The `deployment` commands, and `job promote`."""

from steppe.cli.flags import (
    api_command,
    argument,
    option,
    output_flags,
    paging_flags,
    switch,
    ui_flag,
    verbose_flag,
)
from steppe.cli.http.client import WAIT_SECONDS, ApiClient, Document, route
from steppe.cli.http.lookup import DEPLOYMENT, find, find_job
from steppe.cli.monitor import EvalMonitor, follow_deployment, monitor_flags, open_progress_view
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, section, short_id
from steppe.cli.show.units import SECOND
from steppe.cli.values import duration
from steppe.model.errors import NotFound

_groups = option("group", "Promote only this group.", to="groups", multiple=True)


@api_command()
@paging_flags
@output_flags
def list_deployments(client: ApiClient, page: Document, printer: Printer) -> None:
    nothing = "No deployments found"
    tables.show_list(client, printer, "/deployments", tables.deployments, nothing, **page)


@api_command()
@argument("deployment")
@switch("monitor", "Follow it to its end.")
@option("wait", "With -monitor, look at its tasks this often.", type=duration, default="2s")
@output_flags
@ui_flag()
def status(client: ApiClient, deployment: str, monitor: bool, wait: int, printer: Printer) -> None:
    if not monitor:
        show(client, printer, deployment)
        return
    printer.forbid_formats("-monitor")
    found = find(client, DEPLOYMENT, deployment)
    with open_progress_view(printer.verbose) as progress:
        follow_deployment(client, found["ID"], progress, f"{min(wait, WAIT_SECONDS * SECOND)}ns")


def show(client: ApiClient, printer: Printer, prefix: str) -> None:
    deployment = find(client, DEPLOYMENT, prefix)
    if printer.emit(deployment):
        return
    echo(tables.deployment(deployment, printer.verbose))
    if printer.verbose and (
        placed := client.get(route("deployment", "allocations", deployment["ID"]))
    ):
        section("Allocations", tables.allocations(placed, printer.verbose))


@api_command()
@argument("deployment")
@_groups
@monitor_flags
def promote(
    client: ApiClient, deployment: str, groups: tuple[str, ...], monitor: EvalMonitor
) -> int:
    return _promote(client, find(client, DEPLOYMENT, deployment), groups, monitor)


@api_command()
@argument("job")
@_groups
@monitor_flags
def promote_job(client: ApiClient, job: str, groups: tuple[str, ...], monitor: EvalMonitor) -> int:
    found = find_job(client, job)
    if not (latest := found.fetch("deployment")):
        raise NotFound(f'job "{found.id}" has no deployment to promote')
    return _promote(found.client, latest, groups, monitor)


def _promote(
    client: ApiClient, found: Document, groups: tuple[str, ...], monitor: EvalMonitor
) -> int:
    answer = _send_action(client, found, "promote", All=not groups, Groups=groups)
    return monitor.follow(client, answer["EvalID"])


@api_command()
@argument("deployment")
@monitor_flags
def fail(client: ApiClient, deployment: str, monitor: EvalMonitor) -> int:
    found = find(client, DEPLOYMENT, deployment)
    answer = _send_action(client, found, "fail")
    version = answer.get("RevertedJobVersion")
    reverted = "" if version is None else f". Auto-reverted to job version {version}."
    echo(f'Deployment "{short_id(found["ID"], monitor.verbose)}" failed{reverted}')
    return monitor.follow(client, answer["EvalID"])


@api_command()
@argument("deployment")
@verbose_flag
def pause(client: ApiClient, deployment: str, verbose: bool) -> None:
    found = find(client, DEPLOYMENT, deployment)
    _send_action(client, found, "pause", Pause=True)
    echo(f'Deployment "{short_id(found["ID"], verbose)}" paused')


@api_command()
@argument("deployment")
@monitor_flags
def resume(client: ApiClient, deployment: str, monitor: EvalMonitor) -> int:
    found = find(client, DEPLOYMENT, deployment)
    answer = _send_action(client, found, "pause", Pause=False)
    echo(f'Deployment "{short_id(found["ID"], monitor.verbose)}" resumed')
    return monitor.follow(client, answer["EvalID"])


def _send_action(client: ApiClient, deployment: Document, action: str, **body: object) -> Document:
    path = route("deployment", action, deployment["ID"])
    scoped = client.scoped(deployment["Namespace"])
    answer: Document = scoped.put(path, {"DeploymentID": deployment["ID"], **body})
    return answer
