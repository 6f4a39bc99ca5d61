"""Nomad's routes for what Steppe does not do. Each says so, rather than "not found"."""

from collections.abc import Sequence
from typing import NoReturn

from steppe.api.access.guards import management
from steppe.api.errors import Unsupported
from steppe.api.request import ApiRequest
from steppe.api.router import Method, Route


def unsupported(
    capability: str, *patterns: str, methods: Sequence[Method] = ("GET", "PUT", "DELETE")
) -> list[Route]:
    async def reject(_: ApiRequest) -> NoReturn:
        raise Unsupported(f"Steppe does not support {capability}")

    return [
        Route(method, each, reject, management, local=True)
        for each in patterns
        for method in methods
    ]
