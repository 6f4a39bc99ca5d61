"""Following and steering rollouts."""

import click

from steppe.cli.flags import DURATION, api_command, option, paged, shows, switch, verbosity
from steppe.cli.http.client import WAIT_SECONDS, Client, Document, route
from steppe.cli.http.lookup import DEPLOYMENT, find, find_job
from steppe.cli.monitor import Follower, follow_deployment, follows, showing_progress
from steppe.cli.show import tables
from steppe.cli.show.output import View, say, section, short
from steppe.cli.show.units import SECOND
from steppe.model.errors import NotFound

_groups = option("group", "Promote only this group.", to="groups", multiple=True)


@api_command()
@paged
@shows
def list_deployments(client: Client, page: Document, view: View) -> None:
    nothing = "No deployments found"
    tables.show_list(client, view, "/deployments", tables.deployments, nothing, **page)


@api_command()
@click.argument("deployment")
@switch("monitor", "Follow it to its end.")
@option("wait", "With -monitor, look at its tasks this often.", type=DURATION, default="2s")
@shows
def status(client: Client, deployment: str, monitor: bool, wait: int, view: View) -> None:
    if not monitor:
        show(client, view, deployment)
        return
    view.forbid_formats("-monitor")
    found = find(client, DEPLOYMENT, deployment)
    with showing_progress(view.verbose) as progress:
        follow_deployment(client, found["ID"], progress, f"{min(wait, WAIT_SECONDS * SECOND)}ns")


def show(client: Client, view: View, prefix: str) -> None:
    deployment = find(client, DEPLOYMENT, prefix)
    if view.emit(deployment):
        return
    say(tables.deployment(deployment, view.verbose))
    if view.verbose and (own := client.get(route("deployment", "allocations", deployment["ID"]))):
        section("Allocations", tables.allocations(own, view.verbose))


@api_command()
@click.argument("deployment")
@_groups
@follows
def promote(client: Client, deployment: str, groups: tuple[str, ...], follower: Follower) -> int:
    return _promote(client, find(client, DEPLOYMENT, deployment), groups, follower)


@api_command()
@click.argument("job")
@_groups
@follows
def promote_job(client: Client, job: str, groups: tuple[str, ...], follower: Follower) -> int:
    found = find_job(client, job)
    if not (latest := found.fetch("deployment")):
        raise NotFound(f'job "{found.id}" has no deployment to promote')
    return _promote(found.client, latest, groups, follower)


def _promote(client: Client, found: Document, groups: tuple[str, ...], follower: Follower) -> int:
    answer = _steer(client, found, "promote", All=not groups, Groups=groups)
    return follower.follow(client, answer["EvalID"])


@api_command()
@click.argument("deployment")
@follows
def fail(client: Client, deployment: str, follower: Follower) -> int:
    found = find(client, DEPLOYMENT, deployment)
    answer = _steer(client, found, "fail")
    version = answer.get("RevertedJobVersion")
    reverted = "" if version is None else f". Auto-reverted to job version {version}."
    say(f'Deployment "{short(found["ID"], follower.verbose)}" failed{reverted}')
    return follower.follow(client, answer["EvalID"])


@api_command()
@click.argument("deployment")
@verbosity
def pause(client: Client, deployment: str, verbose: bool) -> None:
    found = find(client, DEPLOYMENT, deployment)
    _steer(client, found, "pause", Pause=True)
    say(f'Deployment "{short(found["ID"], verbose)}" paused')


@api_command()
@click.argument("deployment")
@follows
def resume(client: Client, deployment: str, follower: Follower) -> int:
    found = find(client, DEPLOYMENT, deployment)
    answer = _steer(client, found, "pause", Pause=False)
    say(f'Deployment "{short(found["ID"], follower.verbose)}" resumed')
    return follower.follow(client, answer["EvalID"])


def _steer(client: Client, deployment: Document, action: str, **body: object) -> Document:
    path = route("deployment", action, deployment["ID"])
    scoped = client.within(deployment["Namespace"])
    answer: Document = scoped.put(path, {"DeploymentID": deployment["ID"], **body})
    return answer
