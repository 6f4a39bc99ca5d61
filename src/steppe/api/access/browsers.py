"""Protection against cross-site requests and DNS rebinding.

A browser lets any web page call any address, including an agent on loopback.
"""

import ipaddress
import socket
from functools import lru_cache

from aiohttp import hdrs, web
from multidict import istr

from steppe.api.context import ApiContext
from steppe.api.router import PREFIX
from steppe.model.errors import Forbidden

_FETCH_SITE = istr("Sec-Fetch-Site")


class BrowserGuard:
    """Rejects requests that a page of another site has made through the user's browser."""

    def __init__(self, context: ApiContext) -> None:
        agent = context.agent
        own = ("localhost", socket.gethostname(), agent.http_address, agent.rpc_address)
        self._names = frozenset(map(_name_in, (*own, *context.allowed_hosts)))

    def rejection(self, http: web.BaseRequest) -> Forbidden | None:
        if _is_from_another_site(http):
            return Forbidden("a page of another site may not call this agent")
        if _may_be_rebound(http, self._names):
            cause = "this agent does not go by the name in the Host header"
            return Forbidden(f"{cause}: use its IP address, or list it in allowed_hosts")
        return None


def _is_from_another_site(http: web.BaseRequest) -> bool:
    site = http.headers.get(_FETCH_SITE)
    if site == "same-origin":  # reliable even behind a proxy that rewrites Host
        return False
    if (origin := http.headers.get(hdrs.ORIGIN)) is not None:
        return origin.partition("://")[2].lower() != http.host.lower()
    # An image or a link sends no Origin, and some GETs, such as `client/gc`, have effects.
    return site in ("cross-site", "same-site") and http.raw_path.startswith(PREFIX)


def _may_be_rebound(http: web.BaseRequest, names: frozenset[str]) -> bool:
    """Whether this may be DNS rebinding: plain HTTP to loopback, under an unknown host name.

    HTTPS is safe, since the agent has no certificate for the page's name.
    """
    name = _name_in(http.headers.get(hdrs.HOST, "localhost"))
    if name in names or name.endswith(".localhost") or _address(name) or http.secure:
        return False
    listener = http.get_extra_info("sockname")
    address = _address(listener[0]) if isinstance(listener, tuple) else None  # or a Unix socket
    return bool(address and address.is_loopback)


@lru_cache(64)
def _name_in(host: str) -> str:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


@lru_cache(64)
def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text.removeprefix("::ffff:"))
    except ValueError:
        return None
