"""Nomad's routes for what Steppe does not do. Each says so, rather than "not found"."""

from collections.abc import Sequence
from typing import NoReturn

from steppe.api.access.guards import management
from steppe.api.errors import Unsupported
from steppe.api.request import Request
from steppe.api.router import Method, Route


def lacking(
    capability: str, *patterns: str, methods: Sequence[Method] = ("GET", "PUT", "DELETE")
) -> list[Route]:
    async def refuse(_: Request) -> NoReturn:
        raise Unsupported(f"Steppe does not support {capability}")

    return [
        Route(method, each, refuse, management, local=True)
        for each in patterns
        for method in methods
    ]
