"""In host mode, two allocations on one machine cannot both have 127.0.0.1:PORT for an upstream."""

import asyncio
import contextlib
import hashlib
import socket
from collections.abc import Collection

from msgspec.structs import replace

from steppe.client.decisions.connect import LOOPBACK
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.step import GroupStep, Scope
from steppe.model.proxies import in_host_mode, is_built_in


class UpstreamAddress(GroupStep):
    """The first to come gets 127.0.0.1, and any other a loopback address of its own."""

    scope = Scope.BOOT

    def __init__(self) -> None:
        self._claims: dict[Ledger, contextlib.ExitStack] = {}

    async def prepare(self, ledger: Ledger) -> None:
        if ledger in self._claims or not (ports := _ports(ledger)):
            return
        claim = self._claims[ledger] = contextlib.ExitStack()
        if any(record.stage == "running" for record in ledger.progress.tasks.values()):
            if ledger.progress.loopback == LOOPBACK:  # its tasks have been told so
                _reserve(ports, claim)
            return
        loopback = LOOPBACK
        if not (_reserve(ports, claim) and all(map(_is_free, ports))):
            claim.close()
            loopback = _own_address(ledger.id)
        ledger.record(replace(ledger.progress, loopback=loopback))

    async def attend(self, ledger: Ledger) -> None:
        await self.prepare(ledger)
        if ledger in self._claims:
            try:
                await asyncio.Event().wait()
            finally:
                await self.teardown(ledger)

    async def teardown(self, ledger: Ledger) -> None:
        if claim := self._claims.pop(ledger, None):
            claim.close()


def _ports(ledger: Ledger) -> set[int]:
    group = ledger.orders.group
    return {
        upstream.local_bind_port
        for service in (group.services if in_host_mode(group) else ())
        if service.connect and is_built_in(service, ledger.node.fingerprint.attributes)
        for upstream in service.connect.proxy.upstreams
        if not upstream.local_bind_address
    }


def _reserve(ports: Collection[int], claim: contextlib.ExitStack) -> bool:
    """A socket's name stands for the port while Envoy starts, for every agent on the machine."""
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
