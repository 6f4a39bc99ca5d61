"""`operator api`: any request, with the address, token and certificates of other commands."""

import re
import shlex
import sys
from urllib.parse import parse_qs, quote

from steppe.cli.files.sources import read_bytes
from steppe.cli.flags import api_command, argument, option, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import echo, echo_err, write_bytes
from steppe.cli.values import Choice

_METHODS = ["GET", "PUT", "POST", "DELETE"]
_HEADER = re.compile(r"([\w-]+): *([ -~]*)", re.ASCII)


@api_command()
@argument("target", metavar="PATH")
@option("X", "The method.", to="method", type=Choice(_METHODS, case_sensitive=False))
@option("filter", "List only what matches this expression.", metavar="EXPRESSION")
@option("H", "A header to send.", to="headers", multiple=True, metavar="'NAME: VALUE'")
@switch("dryrun", "Print a curl command instead.")
@switch("verbose", "Also name the request, on standard error.")
def call(
    client: ApiClient,
    target: str,
    method: str | None,
    filter: str | None,
    headers: tuple[str, ...],
    dryrun: bool,
    verbose: bool,
) -> None:
    """Call PATH, such as /v1/jobs?prefix=web, and print the answer.

    What is piped in is the body, and makes the method POST unless -X names another.
    """
    path, _, query = target.partition("?")
    if not path.startswith("/v1/"):
        raise UsageError('PATH begins with "/v1/". To name another agent, use -address.')
    body = b"" if method == "GET" or sys.stdin.isatty() else read_bytes("-")
    given = {"filter": filter, **parse_qs(query, keep_blank_values=True)}
    path = quote(path.removeprefix("/v1"), safe="/%", errors="surrogateescape")
    method = method or ("POST" if body else "GET")
    for header in headers:
        if not (found := _HEADER.fullmatch(header)):
            raise UsageError(f'"{header}" is not a header such as "Accept: text/plain".')
        client.more_headers[found[1]] = found[2]
    url = client.address + client.target(path, given).removeprefix(client.url.path)
    if dryrun:
        words = ["curl", "-X", method, *(it for each in headers for it in ("-H", each))]
        token = ' -H "X-Nomad-Token: $NOMAD_TOKEN"' if client.token else ""
        echo(f"{shlex.join(words)}{token}{' --data-binary @-' if body else ''} {shlex.quote(url)}")
        return
    if verbose:
        echo_err(f"> {method} {url}")
    for chunk in client.exchange(method, path, body or None, given):
        write_bytes(chunk)
