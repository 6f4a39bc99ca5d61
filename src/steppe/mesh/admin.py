"""Queries a running Envoy over its admin socket."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
import msgspec

from steppe.mesh.xds import parts
from steppe.model.errors import Unavailable

_TIMEOUT = aiohttp.ClientTimeout(total=2)
_LONGEST_ANSWER = 8 << 20
_STATS_FILTER = (
    r"\.(version_text|update_rejected|update_failure|membership_(healthy|total)"
    r"|health_check\.success|workers_started|total_listeners_warming|live)$"
    r"|^cluster\..*\.upstream_rq_total$"
    rf"|^listener\.{parts.PUBLIC}\.downstream_(pre_)?cx_active$"
)
_SUBSCRIPTIONS = {
    parts.TRUST: f"sds.{parts.TRUST}",
    parts.IDENTITY: f"sds.{parts.IDENTITY}",
    parts.INTENTIONS: f".{parts.INTENTIONS}",
    parts.CLUSTERS: "cluster_manager.cds",
    parts.LISTENERS: "listener_manager.lds",
}


class EnvoyStats(NamedTuple):
    """A snapshot of the Envoy statistics that the node uses."""

    values: Mapping[str, int | str] = {}

    def count(self, name: str) -> int:
        value = self.values.get(name)
        return value if isinstance(value, int) else 0

    @property
    def has_started(self) -> bool:
        is_warm = not self.count("listener_manager.total_listeners_warming")
        return is_warm and bool(self.count("listener_manager.workers_started"))

    @property
    def is_draining(self) -> bool:
        return self.values.get("server.live") == 0

    @property
    def callers(self) -> int:
        """The number of open inbound connections from the mesh."""
        kinds = "cx", "pre_cx"
        return sum(self.count(f"listener.{parts.PUBLIC}.downstream_{it}_active") for it in kinds)

    def behind(self, versions: Mapping[str, str]) -> list[str]:
        """The xDS files that Envoy uses, but has not yet accepted in these versions."""
        return [
            name
            for name, version in versions.items()
            if self._of_file(name, "version_text") not in (None, version)
        ]

    def rejected(self, versions: Mapping[str, str]) -> list[str]:
        return [
            name
            for name in self.behind(versions)
            if self._of_file(name, "update_rejected") or self._of_file(name, "update_failure")
        ]

    def _of_file(self, name: str, stat: str) -> int | str | None:
        ending = f"{_SUBSCRIPTIONS[name]}.{stat}"
        return next((value for key, value in self.values.items() if key.endswith(ending)), None)


class _Stat(msgspec.Struct):
    name: str = ""
    value: int | str = 0


class _StatsPage(msgspec.Struct):
    stats: list[_Stat]


class EnvoyAdmin:
    """A client for one Envoy's admin API. Its methods raise Unavailable."""

    def __init__(self, socket_path: str) -> None:
        self._socket_path = socket_path

    async def stats(self) -> EnvoyStats:
        page = await self.read("/stats", _StatsPage, format="json", filter=_STATS_FILTER)
        return EnvoyStats({each.name: each.value for each in page.stats})

    async def version(self) -> str:
        build: str = (await self.read("/server_info", dict))["version"]  # commit/1.2.3/...
        return build.partition("/")[2].partition("/")[0]

    async def explain(self, rejected: str) -> str:
        """Say why Envoy rejected an xDS file. It keeps the reason only for listeners."""
        reasons = []
        if rejected == parts.LISTENERS:
            dump = await self.read("/config_dump", dict, resource="dynamic_listeners")
            errors = (each.get("error_state") for each in dump.get("configs", ()))
            reasons = [error["details"] for error in errors if error]
        return f"{rejected}: {'; '.join(reasons) or 'the log of the proxy says why'}"

    async def set_draining(self, is_draining: bool) -> None:
        """Start or stop draining, in which each HTTP reply tells the caller to disconnect."""
        await self._ask("POST", "/healthcheck/fail" if is_draining else "/healthcheck/ok", {})

    async def read(self, path: str, kind: type, **query: str) -> Any:
        try:
            return msgspec.json.decode(await self._ask("GET", path, query), type=kind)
        except msgspec.DecodeError as error:
            raise Unavailable(f"the proxy's answer to {path} is not Envoy's: {error}") from error

    async def _ask(self, method: str, path: str, query: dict[str, str]) -> bytes:
        connector = aiohttp.UnixConnector(self._socket_path)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session,
                session.request(
                    method, f"http://envoy{path}", params=query, allow_redirects=False
                ) as response,
            ):
                response.raise_for_status()
                try:
                    await response.content.readexactly(_LONGEST_ANSWER)
                except asyncio.IncompleteReadError as whole:
                    return whole.partial
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable("Envoy does not answer on its administration socket") from error
        raise Unavailable(f"Envoy's answer to {path} is over {_LONGEST_ANSWER >> 20} MiB")
