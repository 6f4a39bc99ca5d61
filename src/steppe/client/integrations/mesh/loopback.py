"""Choosing where upstreams listen in host mode, where only one can have 127.0.0.1:PORT."""

import asyncio
import contextlib
import hashlib
import socket
from collections.abc import Collection

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Scope
from steppe.client.integrations.mesh.connect import LOOPBACK
from steppe.model.proxies import in_host_mode, is_built_in


class UpstreamAddress(GroupHook):
    """The first to come gets 127.0.0.1, and any other a loopback address of its own."""

    scope = Scope.BOOT

    def __init__(self) -> None:
        self._claims: dict[AllocContext, contextlib.ExitStack] = {}

    async def prepare(self, alloc: AllocContext) -> None:
        if alloc in self._claims or not (ports := _ports(alloc)):
            return
        claim = self._claims[alloc] = contextlib.ExitStack()
        if any(record.stage == "running" for record in alloc.state.tasks.values()):
            if alloc.state.loopback == LOOPBACK:  # its tasks have been told so
                _reserve(ports, claim)
            return
        loopback = LOOPBACK
        if not (_reserve(ports, claim) and all(map(_is_free, ports))):
            claim.close()
            loopback = _own_address(alloc.id)
        alloc.record(replace(alloc.state, loopback=loopback))

    async def run(self, alloc: AllocContext) -> None:
        await self.prepare(alloc)
        if alloc in self._claims:
            try:
                await asyncio.Event().wait()
            finally:
                await self.teardown(alloc)

    async def teardown(self, alloc: AllocContext) -> None:
        if claim := self._claims.pop(alloc, None):
            claim.close()


def _ports(alloc: AllocContext) -> set[int]:
    group = alloc.desired.group
    return {
        upstream.local_bind_port
        for service in (group.services if in_host_mode(group) else ())
        if service.connect and is_built_in(service, alloc.node.fingerprint.attributes)
        for upstream in service.connect.proxy.upstreams
        if not upstream.local_bind_address
    }


def _reserve(ports: Collection[int], claim: contextlib.ExitStack) -> bool:
    """Reserve the ports by abstract sockets, which every agent on the machine can see."""
    try:
        for port in sorted(ports):
            claim.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0steppe-upstream-{port}")
    except OSError:
        return False
    return True


def _is_free(port: int) -> bool:
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def _own_address(alloc_id: str) -> str:
    digest = hashlib.sha256(alloc_id.encode()).digest()
    return "127." + ".".join(str(1 + byte % 254) for byte in digest[:3])
