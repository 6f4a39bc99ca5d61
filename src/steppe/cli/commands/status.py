"""`status`: shows the job, allocation, node or other record that a prefix matches."""

from collections.abc import Callable

from steppe.cli.commands import deployment, evaluation, namespace
from steppe.cli.commands.alloc import status as allocation
from steppe.cli.commands.job import status as job
from steppe.cli.commands.node import pool
from steppe.cli.commands.node import status as node
from steppe.cli.flags import api_command, argument, output_flags, ui_flag
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import search
from steppe.cli.show.output import Printer


@api_command()
@argument("prefix", required=False)
@output_flags
@ui_flag()
def status(client: ApiClient, prefix: str | None, printer: Printer) -> None:
    """Show the job, allocation, node, evaluation or deployment that PREFIX names, or all jobs."""
    if not prefix:
        job.show_all(client, printer)
        return
    shown_by: dict[str, Callable[[ApiClient, Printer, str], None]] = {
        "jobs": job.show,
        "allocs": allocation.show,
        "nodes": node.show,
        "evals": evaluation.show,
        "deployment": deployment.show,
        "namespaces": namespace.show,
        "node_pools": pool.show,
    }
    context, name = search(client, prefix, shown_by)
    shown_by[context](client, printer, name)
