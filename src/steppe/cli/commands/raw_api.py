"""`operator api`: any request, with the address, token and certificates of other commands."""

import sys
from urllib.parse import parse_qs, quote

import click

from steppe.cli.files.sources import read_bytes
from steppe.cli.flags import api_command, option
from steppe.cli.http.client import ApiClient
from steppe.cli.show.output import write_bytes

_METHODS = ["GET", "PUT", "POST", "DELETE"]


@api_command()
@click.argument("target", metavar="PATH")
@option("X", "The method.", to="method", type=click.Choice(_METHODS, case_sensitive=False))
@option("filter", "List only what matches this expression.", metavar="EXPRESSION")
def call(client: ApiClient, target: str, method: str | None, filter: str | None) -> None:
    """Call PATH, such as /v1/jobs?prefix=web, and print the answer.

    What is piped in is the body, and makes the method POST unless -X names another.
    """
    path, _, query = target.partition("?")
    if not path.startswith("/v1/"):
        raise click.UsageError('PATH begins with "/v1/". To name another agent, use -address.')
    body = b"" if method == "GET" or sys.stdin.isatty() else read_bytes("-")
    given = {"filter": filter, **parse_qs(query, keep_blank_values=True)}
    path = quote(path.removeprefix("/v1"), safe="/%", errors="surrogateescape")
    for chunk in client.exchange(method or ("POST" if body else "GET"), path, body or None, given):
        write_bytes(chunk)
