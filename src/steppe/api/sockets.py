"""WebSockets of the API, and the token that a browser sends with one."""

from aiohttp import hdrs, web

_PROTOCOL = "steppe"
# A browser cannot add a header to a WebSocket, so it offers its token as a second subprotocol.
_TOKEN_PREFIX = "steppe.token."


def api_socket() -> web.WebSocketResponse:
    """Selects the first subprotocol. If none were selected, aiohttp would log all those offered."""
    return web.WebSocketResponse(compress=False, protocols=(_PROTOCOL,))


def offered_token(http: web.BaseRequest) -> str:
    if not (header := http.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL)):
        return ""  # as for nearly every request
    offered = [each.strip() for each in header.split(",")]
    tokens = (e.removeprefix(_TOKEN_PREFIX) for e in offered if e.startswith(_TOKEN_PREFIX))
    return next(tokens, "") if _PROTOCOL in offered else ""
