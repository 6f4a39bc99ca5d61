"""`status`: whatever an ID or a name refers to."""

from collections.abc import Callable

import click

from steppe.cli import deployment, evaluation, namespace
from steppe.cli.alloc import status as allocation
from steppe.cli.client import Client
from steppe.cli.flags import api_command, shows
from steppe.cli.job import status as job
from steppe.cli.lookup import search
from steppe.cli.node import pool
from steppe.cli.node import status as node
from steppe.cli.output import View


@api_command()
@click.argument("prefix", required=False)
@shows
def status(client: Client, prefix: str | None, view: View) -> None:
    """Show the job, allocation, node, evaluation or deployment that PREFIX names, or all jobs."""
    if not prefix:
        job.show_all(client, view)
        return
    shown_by: dict[str, Callable[[Client, View, str], None]] = {
        "jobs": job.show,
        "allocs": allocation.show,
        "nodes": node.show,
        "evals": evaluation.show,
        "deployment": deployment.show,
        "namespaces": namespace.show,
        "node_pools": pool.show,
    }
    context, name = search(client, prefix, shown_by)
    shown_by[context](client, view, name)
