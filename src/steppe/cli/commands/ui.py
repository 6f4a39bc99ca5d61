"""`ui`: the link to a page of the web UI."""

import click

from steppe.cli.flags import api_command, switch
from steppe.cli.http.client import ApiClient, route
from steppe.cli.http.lookup import find_job, search
from steppe.cli.show.output import echo, echo_err
from steppe.model.errors import Invalid

_PAGES = {"jobs": "jobs", "allocs": "allocations", "nodes": "clients"}


@api_command()
@click.argument("prefix", required=False)
@switch("show-url", "Only print the link.")
def ui(client: ApiClient, prefix: str | None, show_url: bool) -> None:
    """Open the web UI, or the page of the job, allocation or node that PREFIX names."""
    if client.socket_path:
        raise Invalid("a browser cannot open a unix:// address. Give a URL with -address.")
    url = f"{client.url.geturl()}/ui{_page(client, prefix) if prefix else '/'}"
    echo(url)
    if not show_url:
        import webbrowser

        if not webbrowser.open(url):
            echo_err("No browser was found here. Open the link in your own.")


def _page(client: ApiClient, prefix: str) -> str:
    context, name = search(client, prefix, _PAGES)
    page = route(_PAGES[context], name)
    return f"{page}@{find_job(client, name).client.namespace}" if context == "jobs" else page
