"""`login`: gets an ACL token with a JWT, or with OIDC through a browser."""

import queue
import secrets
import threading
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from steppe.cli.commands.acl.tokens import show
from steppe.cli.files.sources import read_text
from steppe.cli.flags import api_command, argument, option, output_flags
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import Printer, echo, echo_err
from steppe.cli.values import Choice
from steppe.model.errors import Forbidden, Invalid, Unavailable

_CALLBACK_PATH = "/oidc/callback"
_WAIT_SECONDS = 600


@api_command()
@argument("name", metavar="[METHOD]", required=False)
@option("method", "The auth method, unless the default one will do.")
@option("login-token", "The JWT for a method of that type, or - for input.", metavar="JWT")
@option(
    "oidc-callback-addr",
    "Where the browser comes back to.",
    default="localhost:4649",
    metavar="HOST:PORT",
)
@option("type", "The method's own counts.", type=Choice(["OIDC", "JWT"]), ignored=True)
@output_flags
def login(
    client: ApiClient, name: str | None, method: str | None, login_token: str | None,
    oidc_callback_addr: str, printer: Printer,
) -> None:  # fmt: skip
    if name and method:
        raise UsageError("Name the method once.")
    chosen = _choose(client, name or method)
    if (chosen["Type"] == "JWT") != bool(login_token):
        verb = "takes no" if login_token else "needs"
        raise UsageError(f'The {chosen["Type"]} method "{chosen["Name"]}" {verb} -login-token.')
    if login_token:
        jwt = read_text("-") if login_token == "-" else login_token
        token = client.put("/acl/login", {"AuthMethodName": chosen["Name"], "LoginToken": jwt})
    else:
        token = _through_browser(client, chosen["Name"], oidc_callback_addr)
    if not printer.is_formatted:
        echo(f"Successfully logged in via {chosen['Type']} and {chosen['Name']}\n")
    show(printer, token)


def _choose(client: ApiClient, name: str | None) -> Document:
    methods: list[Document] = client.get("/acl/auth-methods")
    for method in methods:
        if method["Name"] == name if name else method["Default"]:
            return method
    cause = f'there is no auth method "{name}"' if name else "there is no default auth method"
    known = ", ".join(each["Name"] for each in methods)
    raise Invalid(f"{cause}: pass -method with one of {known}" if known else cause)


def _through_browser(client: ApiClient, method: str, address: str) -> Document:
    attempt = {
        "AuthMethodName": method,
        "RedirectURI": f"http://{address}{_CALLBACK_PATH}",
        "ClientNonce": secrets.token_urlsafe(),
    }
    url = client.put("/acl/oidc/auth-url", attempt)["AuthURL"]
    state = _query(url)["state"]
    answer = _await_callback(address, url, state)
    if "code" not in answer:
        cause = answer.get("error_description") or answer.get("error", "it sent no code")
        raise Forbidden(f"the identity provider refused the login: {cause}")
    proof = {"State": state, "Code": answer["code"]}
    token: Document = client.put("/acl/oidc/complete-auth", attempt | proof)
    return token


def _await_callback(address: str, url: str, state: str) -> dict[str, str]:
    answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()

    class Callback(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = _query(self.path)
            if urlsplit(self.path).path != _CALLBACK_PATH or query.get("state") != state:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this window and go back to the terminal.\n")
            answers.put(query)

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing: the request line holds the authorization code."""

    host, _, port = address.rpartition(":")
    try:
        listener = ThreadingHTTPServer((host, int(port)), Callback)
    except (OSError, ValueError, OverflowError) as error:
        raise Unavailable(f"cannot listen on {address} for the browser: {error}") from None
    with listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        echo_err(f"Log in with your browser. If it does not open, go to:\n\n    {url}\n")
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        try:
            return answers.get(timeout=_WAIT_SECONDS)
        except queue.Empty:
            raise Unavailable("the browser did not come back in 10 minutes") from None
        finally:
            listener.shutdown()


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))
