"""`job dispatch` and `job periodic force`, which launch a child job."""

import base64

from steppe.cli.files.sources import read_bytes
from steppe.cli.flags import api_command, argument, key_values, option, ui_flag
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import JobHandle, find_job
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.run_monitor import follow_run, wait_flag
from steppe.cli.show.output import echo, pairs, short_id
from steppe.cli.values import Integer


@api_command()
@argument("job")
@argument("payload", required=False)
@option("meta", "Pass a value to the job.", multiple=True, metavar="KEY=VALUE")
@option("idempotency-token", "Launch nothing if a child already has this token.")
@option("id-prefix-template", "Put this in the child's ID.")
@option("priority", "Give the child this priority.", type=Integer(1, 100))
@monitor_flags
@wait_flag
@ui_flag("job")
def dispatch(
    client: ApiClient, job: str, payload: str | None, meta: tuple[str, ...],
    idempotency_token: str | None, id_prefix_template: str | None, priority: int | None,
    monitor: EvalMonitor, wait: bool,
) -> int:  # fmt: skip
    """Launch a parameterized job. PAYLOAD is a file, or - for standard input."""
    request = {
        "Meta": key_values(meta),
        "Payload": None if payload is None else base64.b64encode(read_bytes(payload)).decode(),
        "IdPrefixTemplate": id_prefix_template,
        "Priority": priority,
    }
    parents = 'ParentID == "" and ParameterizedJob is not nil'
    found = find_job(client, job, "parameterized", parents)
    answer = found.client.put(
        found.path("dispatch"), {"JobID": found.id, **request}, idempotency_token=idempotency_token
    )
    evaluation = short_id(answer["EvalID"], monitor.verbose) or None
    echo(pairs({"Dispatched Job ID": answer["DispatchedJobID"], "Evaluation ID": evaluation}))
    if wait:
        return follow_run(JobHandle(found.client, answer["DispatchedJobID"]))
    return 0 if monitor.detach else monitor.follow(found.client, answer["EvalID"])


@api_command()
@argument("job")
@monitor_flags
def force(client: ApiClient, job: str, monitor: EvalMonitor) -> int:
    found = find_job(client, job, "periodic", "Periodic is not nil")
    return monitor.follow(found.client, found.put("periodic", "force")["EvalID"])
