"""`job run` and `job validate`."""

from steppe.cli.commands.job.status import launch_time
from steppe.cli.files.jobfile import JobReader, client_for_job, job_file_flags
from steppe.cli.flags import api_command, argument, option, switch, ui_flag
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import JobHandle
from steppe.cli.invocation import UsageError
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.run_monitor import follow_run, wait_flag
from steppe.cli.show.output import echo, print_job_warnings, print_json
from steppe.cli.values import Integer
from steppe.model.errors import Invalid

eval_priority = option("eval-priority", "Schedule at this priority.", type=Integer(1, 100))
consul_token = option(
    "consul-token",
    "Show this Consul token, if the servers ask for one. It is not stored.",
    envvar="CONSUL_HTTP_TOKEN",
    metavar="TOKEN",
)
vault_namespace = option("vault-namespace", "Store this Vault namespace in the job.")
policy_override = switch(
    "policy-override", "Has no effect: there are no Sentinel policies.", ignored=True
)


def with_consul_token(job: Document, token: str | None) -> Document:
    return job | {"ConsulToken": token} if token else job


def submit_and_follow(
    client: ApiClient,
    job: Document,
    submission: Document | None = None,
    *,
    detach: bool = False,
    verbose: bool = False,
    wait: bool = False,
    **request: object,
) -> int:
    """Register a job, show its progress to the end, and return the exit code of `job run`.

    `request` holds further fields of the registration, such as `PreserveCounts`.
    """
    client = client_for_job(job, client)
    answer = client.put("/jobs", {"Job": job, "Submission": submission, **request})
    print_job_warnings(answer["Warnings"])
    if wait and answer["EvalID"] and job.get("Type") in ("batch", "sysbatch"):
        return follow_run(JobHandle(client, job["ID"]))
    if detach or not answer["EvalID"]:
        echo("Job registration successful")
    if not detach and job.get("Periodic") and "ID" in job and not job.get("ParameterizedJob"):
        echo(f"Next launch: {launch_time(client.get(route('job', job['ID'])))}")
    return EvalMonitor(detach, verbose).follow(client, answer["EvalID"])


@api_command()
@argument("path")
@job_file_flags
@monitor_flags
@wait_flag
@option("check-index", "Only if the job is at this index; 0 if new.", type=Integer())
@eval_priority
@policy_override
@switch("output", "Print the job as JSON, and do not run it.")
@switch("preserve-counts", "Keep the counts that the job's groups have now.")
@switch("preserve-resources", "Keep the resources that the job's tasks have now.")
@consul_token
@option("consul-namespace", "Store this Consul namespace in the job.")
@vault_namespace
@ui_flag()
def run(
    client: ApiClient,
    path: str,
    reader: JobReader,
    monitor: EvalMonitor,
    wait: bool,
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
    if wait and monitor.detach:
        raise UsageError("Give -wait or -detach, not both.")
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
        detach=monitor.detach,
        verbose=monitor.verbose,
        wait=wait,
        EnforceIndex=check_index is not None,
        JobModifyIndex=check_index,
        EvalPriority=eval_priority,
        PreserveCounts=preserve_counts,
        PreserveResources=preserve_resources,
    )


@api_command()
@argument("path")
@job_file_flags
@vault_namespace
def validate(client: ApiClient, path: str, reader: JobReader, vault_namespace: str | None) -> None:
    """Check a job file without running it. PATH is a job file, or - for standard input."""
    job = reader.load(path).job | ({"VaultNamespace": vault_namespace} if vault_namespace else {})
    answer = client_for_job(job, client).put("/validate/job", {"Job": job})
    print_job_warnings(answer["Warnings"])
    if answer["Error"]:
        raise Invalid(answer["Error"].strip())
    echo("Job validation successful", "green")
