"""`job run` and `job validate`."""

import click

from steppe.cli.commands.job.status import launch_time
from steppe.cli.files.jobfile import JobReader, reads_jobs, scope_of
from steppe.cli.flags import api_command, option, switch
from steppe.cli.http.client import Client, Document, route
from steppe.cli.monitor import Follower, follows
from steppe.cli.show.output import print_json, say, warn
from steppe.model.errors import Invalid

eval_priority = option("eval-priority", "Schedule at this priority.", type=click.IntRange(1, 100))
consul_token = option(
    "consul-token",
    "Show this Consul token, if the servers ask for one. It is not stored.",
    envvar="CONSUL_HTTP_TOKEN",
    metavar="TOKEN",
)
vault_namespace = option("vault-namespace", "Store this Vault namespace in the job.")
policy_override = switch(
    "policy-override", "Has no effect: there are no Sentinel policies.", expose_value=False
)


def with_consul_token(job: Document, token: str | None) -> Document:
    return job | {"ConsulToken": token} if token else job


def submit_and_follow(
    client: Client,
    job: Document,
    submission: Document | None = None,
    *,
    detach: bool = False,
    verbose: bool = False,
    **request: object,
) -> int:
    """Register a job, show its progress to the end, and return the exit code of `job run`.

    `request` holds further fields of the registration, such as `PreserveCounts`.
    """
    client = scope_of(job, client)
    answer = client.put("/jobs", {"Job": job, "Submission": submission, **request})
    warn(answer["Warnings"])
    if detach or not answer["EvalID"]:
        say("Job registration successful")
    if not detach and job.get("Periodic") and "ID" in job and not job.get("ParameterizedJob"):
        say(f"Next launch: {launch_time(client.get(route('job', job['ID'])))}")
    return Follower(detach, verbose).follow(client, answer["EvalID"])


@api_command()
@click.argument("path")
@reads_jobs
@follows
@option("check-index", "Only if the job is at this index; 0 if new.", type=int)
@eval_priority
@policy_override
@switch("output", "Print the job as JSON, and do not run it.")
@switch("preserve-counts", "Keep the counts that the job's groups have now.")
@switch("preserve-resources", "Keep the resources that the job's tasks have now.")
@consul_token
@option("consul-namespace", "Store this Consul namespace in the job.")
@vault_namespace
def run(
    client: Client,
    path: str,
    reader: JobReader,
    follower: Follower,
    check_index: int | None,
    eval_priority: int | None,
    output: bool,
    preserve_counts: bool,
    preserve_resources: bool,
    consul_token: str | None,
    consul_namespace: str | None,
    vault_namespace: str | None,
) -> int:
    """Run a new job, or update one. PATH is a job file, or - for standard input.

    Exits with 0 on success, 2 if some allocation found no node, and 1 on any other failure.
    """
    job, submission = reader.load(path)
    namespaces = {"ConsulNamespace": consul_namespace, "VaultNamespace": vault_namespace}
    job |= {field: value for field, value in namespaces.items() if value}
    if output:
        print_json({"Job": job})
        return 0
    return submit_and_follow(
        client,
        with_consul_token(job, consul_token),
        submission,
        detach=follower.detach,
        verbose=follower.verbose,
        EnforceIndex=check_index is not None,
        JobModifyIndex=check_index,
        EvalPriority=eval_priority,
        PreserveCounts=preserve_counts,
        PreserveResources=preserve_resources,
    )


@api_command()
@click.argument("path")
@reads_jobs
@vault_namespace
def validate(client: Client, path: str, reader: JobReader, vault_namespace: str | None) -> None:
    """Check a job file without running it. PATH is a job file, or - for standard input."""
    job = reader.load(path).job | ({"VaultNamespace": vault_namespace} if vault_namespace else {})
    answer = scope_of(job, client).put("/validate/job", {"Job": job})
    warn(answer["Warnings"])
    if answer["Error"]:
        raise Invalid(answer["Error"].strip())
    say("Job validation successful", "green")
