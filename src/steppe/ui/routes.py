"""Serving the UI's files. Any other path under /ui/ is a page, which the browser routes."""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import NamedTuple

from aiohttp import web

from steppe.ui.settings import UiSettings

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self'",
    "connect-src": "'self'",
    "frame-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
    "require-trusted-types-for": "'script'",
    "trusted-types": "'none'",
}
# xterm.js writes inline styles, so it gets a frame of its own, which can request nothing more.
_TERMINAL = "terminal.html"
_TERMINAL_POLICY = _POLICY | {
    "style-src": "'self' 'unsafe-inline'",
    "img-src": "'none'",
    "connect-src": "'none'",
    "frame-src": "'none'",
    "frame-ancestors": "'self'",
}
_HEADERS = {
    "Cache-Control": "no-cache",  # always revalidate, so that an upgrade never mixes versions
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # a link may hold a one-time token
    "X-Content-Type-Options": "nosniff",
}


class _File(NamedTuple):
    body: bytes
    content_type: str
    etag: str
    policy: str


def add_ui(app: web.Application, settings: UiSettings) -> web.Application:
    routes = {
        "/": _redirect,
        "/ui": _redirect,
        "/ui/static/{name:.*}": _asset,
        r"/ui/{page:[\s\S]*}": _page,
    }
    for path, handler in routes.items():
        app.router.add_get(path, handler if settings.enabled else _turned_off)
    return app


async def _redirect(request: web.Request) -> web.Response:
    query = request.rel_url.raw_query_string
    return web.Response(status=307, headers={"Location": f"/ui/?{query}" if query else "/ui/"})


async def _page(request: web.Request) -> web.Response:
    return _send(request, _files()["index.html"])


async def _asset(request: web.Request) -> web.Response:
    if not (file := _files().get(request.match_info["name"])):
        return web.Response(status=404, text="the web UI has no such file")
    return _send(request, file)


async def _turned_off(request: web.Request) -> web.Response:
    cause = "The web UI is turned off on this agent"
    return web.Response(status=404, text=f"{cause}: set enabled = true in its ui block.")


def _send(request: web.Request, file: _File) -> web.Response:
    headers = _HEADERS | {"Content-Security-Policy": file.policy}
    if any(each.value == file.etag for each in request.if_none_match or ()):
        response = web.Response(status=304, headers=headers)
    else:
        response = web.Response(
            body=file.body, content_type=file.content_type, charset="utf-8", headers=headers
        )
    response.etag = file.etag
    return response


@cache
def _files() -> dict[str, _File]:
    """The UI's files, read on first use. A request names only a key here, never a path on disk."""
    return dict(_read(resources.files("steppe.ui.static"), ""))


def _read(folder: Traversable, prefix: str) -> Iterator[tuple[str, _File]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read(entry, f"{prefix}{entry.name}/")
        elif content_type := _TYPES.get(PurePath(entry.name).suffix):
            body = entry.read_bytes()
            name, etag = prefix + entry.name, sha256(body).hexdigest()[:16]
            rules = _TERMINAL_POLICY if name == _TERMINAL else _POLICY
            policy = "; ".join(f"{directive} {value}" for directive, value in rules.items())
            yield name, _File(body, content_type, etag, policy)
