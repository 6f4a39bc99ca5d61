"""Following an evaluation, and the deployment that it starts, to the end."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from steppe.cli.flags import bundle, switch, verbosity
from steppe.cli.http.client import Client, Document, route
from steppe.cli.show import placement, tables
from steppe.cli.show.output import cell, say
from steppe.cli.show.progress import Progress, trouble

FAILED = 1
NOT_PLACED = 2

_ENDS = ("successful", "failed", "cancelled")


class Follower(NamedTuple):
    """The flags of a command that causes an evaluation."""

    detach: bool = False
    verbose: bool = False

    def follow(self, client: Client, evaluation_id: str | None) -> int:
        """Returns the exit code. Some changes need no evaluation."""
        if not evaluation_id:
            return 0
        if self.detach:
            say(f"Evaluation ID: {evaluation_id}")
            return 0
        with showing_progress(self.verbose) as progress:
            return _follow_evaluation(client, evaluation_id, progress)


follows = bundle(
    "follower",
    Follower,
    switch("detach", "Print the evaluation's ID, and do not wait."),
    verbosity,
)


@contextlib.contextmanager
def showing_progress(verbose: bool) -> Iterator[Progress]:
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from steppe.cli.show.live import live_progress

        with live_progress(verbose) as progress:
            yield progress
    else:
        yield Progress(verbose)


def _follow_evaluation(client: Client, evaluation_id: str, progress: Progress) -> int:
    name = progress.name(evaluation_id)
    progress.step(f"Monitoring evaluation {name}")
    states = client.watch(route("evaluation", evaluation_id), progress.detail)
    evaluation = next(each for each in states if each["Status"] != "pending")
    progress.detail(f'Evaluation triggered by job "{evaluation["JobID"]}"')
    _tell_placements(client, evaluation, progress)
    outcome = f'Evaluation {name} finished with status "{evaluation["Status"]}"'
    if evaluation["Status"] == "failed":
        progress.step(f"{outcome}: {evaluation['StatusDescription']}", "red")
        return FAILED
    if failed := evaluation.get("FailedTGAllocs"):
        progress.step(f"{outcome} but failed to place all allocations:", "yellow")
        progress.write(placement.failures(failed, indent="    "))
        if blocked := evaluation.get("BlockedEval"):
            waiting = "waiting for additional capacity to place remainder"
            progress.detail(f"Evaluation {progress.name(blocked)} {waiting}")
        return NOT_PLACED
    progress.step(outcome)
    deployment_id = evaluation.get("DeploymentID") or _failed_before(client, evaluation, progress)
    return follow_deployment(client, deployment_id, progress) if deployment_id else 0


def _failed_before(client: Client, evaluation: Document, progress: Progress) -> str | None:
    """Running a version again does not make a success of its failed deployment."""
    if evaluation["TriggeredBy"] != "job-register":
        return None
    latest = _latest_deployment(client, evaluation, progress)
    is_same = latest and latest["JobModifyIndex"] == evaluation.get("JobModifyIndex")
    return latest["ID"] if is_same and latest["Status"] == "failed" else None


def _latest_deployment(client: Client, owned: Document, progress: Progress) -> Document:
    """Of the job that an evaluation or a deployment belongs to. Empty if there is none."""
    path = route("job", owned["JobID"], "deployment")
    return client.within(owned["Namespace"]).insist(path, progress.detail).body or {}


def _tell_placements(client: Client, evaluation: Document, progress: Progress) -> None:
    path = route("evaluation", evaluation["ID"], "allocations")
    for each in client.insist(path, progress.detail).body:
        verb = "created" if each["CreateIndex"] > evaluation["CreateIndex"] else "modified"
        place = f'node {progress.name(each["NodeID"])}, group "{each["TaskGroup"]}"'
        progress.detail(f"Allocation {progress.name(each['ID'])} {verb}: {place}")


def follow_deployment(
    client: Client, deployment_id: str, progress: Progress, refresh: str = "500ms"
) -> int:
    """If it fails and the job is rolled back, the rollback is followed too."""
    deployment = _await_end(client, deployment_id, progress, refresh)
    if deployment["Status"] == "failed" and "- rolling back" in deployment["StatusDescription"]:
        scoped = client.within(deployment["Namespace"])
        if rollback_id := _find_rollback(scoped, deployment, progress):
            _await_end(client, rollback_id, progress, refresh)
    return 0 if deployment["Status"] == "successful" else FAILED


def _await_end(client: Client, deployment_id: str, progress: Progress, refresh: str) -> Document:
    name, description = progress.name(deployment_id), ""
    progress.step(f"Monitoring deployment {name}")
    members = route("deployment", "allocations", deployment_id)
    # A task's troubles do not change its deployment, so the wait for that is kept short.
    states = client.watch(route("deployment", deployment_id), progress.detail, wait=refresh)
    while True:
        deployment: Document = next(states)
        allocations = client.insist(members, progress.detail).body
        progress.rollout(deployment, allocations)
        if deployment["Status"] in _ENDS:
            _tell_end(deployment, allocations, progress)
            return deployment
        if description != deployment["StatusDescription"]:
            description = deployment["StatusDescription"]
            progress.detail(description + _advice(deployment))


def _advice(deployment: Document) -> str:
    if deployment["Status"] == "paused":
        return f". To go on: steppe deployment resume {deployment['ID'][:8]}"
    if "manual promotion" in deployment["StatusDescription"]:
        return f". When the canaries are healthy: steppe deployment promote {deployment['ID'][:8]}"
    return ""


def _tell_end(deployment: Document, allocations: list[Document], progress: Progress) -> None:
    status = deployment["Status"]
    colour = "green" if status == "successful" else "red"
    progress.step(f"Deployment {progress.name(deployment['ID'])} {status}", colour)
    progress.write(f"\n{tables.deployment(deployment, progress.verbose)}")
    troubled = next(filter(trouble, tables.newest_first(allocations)), None)
    if troubled and status == "failed":
        progress.write(f"\n{cell(troubled['Name'])}, {trouble(troubled)}", "red")
        progress.write(f"For more: steppe alloc status {troubled['ID'][:8]}")


def _find_rollback(client: Client, failed: Document, progress: Progress) -> str | None:
    """The deployment of the version that was restored, once the scheduler has seen to it."""
    for evaluations in client.watch(route("job", failed["JobID"], "evaluations"), progress.detail):
        if not any(
            each["Status"] == "pending" and not tables.is_delayed(each) for each in evaluations
        ):
            break
    latest = _latest_deployment(client, failed, progress)
    return latest["ID"] if latest and latest["ID"] != failed["ID"] else None
