"""`ui`: the link to a page of the web UI."""

from steppe.cli.flags import api_command, argument, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.show.browser import open_page


@api_command()
@argument("prefix", required=False)
@switch("show-url", "Only print the link.")
@switch("authenticate", "Give a link that signs in, even with -show-url.")
def ui(client: ApiClient, prefix: str | None, show_url: bool, authenticate: bool) -> None:
    """Open the web UI, or the page of the job, allocation or node that PREFIX names.

    With a token, or with no browser here, the link signs its first user in with your rights.
    """
    open_page(client, prefix, show_url=show_url, authenticate=authenticate)
