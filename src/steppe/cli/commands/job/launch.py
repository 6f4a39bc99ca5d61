"""Launching a child of a parameterized or periodic job."""

import base64

import click

from steppe.cli.files.sources import read_bytes
from steppe.cli.flags import api_command, key_values, option
from steppe.cli.http.client import Client
from steppe.cli.http.lookup import find_job
from steppe.cli.monitor import Follower, follows
from steppe.cli.show.output import pairs, say, short


@api_command()
@click.argument("job")
@click.argument("payload", required=False)
@option("meta", "Pass a value to the job.", multiple=True, metavar="KEY=VALUE")
@option("idempotency-token", "Launch nothing if a child already has this token.")
@option("id-prefix-template", "Put this in the child's ID.")
@option("priority", "Give the child this priority.", type=click.IntRange(1, 100))
@follows
def dispatch(
    client: Client, job: str, payload: str | None, meta: tuple[str, ...],
    idempotency_token: str | None, id_prefix_template: str | None, priority: int | None,
    follower: Follower,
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
    evaluation = short(answer["EvalID"], follower.verbose) or None
    say(pairs({"Dispatched Job ID": answer["DispatchedJobID"], "Evaluation ID": evaluation}))
    return 0 if follower.detach else follower.follow(found.client, answer["EvalID"])


@api_command()
@click.argument("job")
@follows
def force(client: Client, job: str, follower: Follower) -> int:
    found = find_job(client, job, "periodic", "Periodic is not nil")
    return follower.follow(found.client, found.put("periodic", "force")["EvalID"])
