"""A node's dealings with Vault that belong to no running task."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from typing import NoReturn

import msgspec

from steppe.model.errors import Unavailable
from steppe.model.time import Clock
from steppe.model.vault import VAULT_ENABLED, VAULT_VERSION
from steppe.vault import tokens
from steppe.vault.api import VaultApi, VaultRequestAuth, decoded
from steppe.vault.settings import VaultSettings

log = logging.getLogger(__name__)

_EXAMINE_SECONDS = 300
_RETRY_SECONDS = 5


class _Status(msgspec.Struct):
    version: str


class VaultLink:
    def __init__(
        self, settings: VaultSettings, clock: Clock, version: str, on_change: Callable[[str], None]
    ) -> None:
        self.api, self.version = VaultApi(settings), version
        self._clock, self._on_change = clock, on_change
        self._unwanted: list[tokens.Token] = []
        self._wake = asyncio.Event()
        self._trouble = ""

    @property
    def attributes(self) -> dict[str, str]:
        """They do not lapse in an outage, or it would take system jobs off the node."""
        return {VAULT_ENABLED: "true"} | ({VAULT_VERSION: self.version} if self.version else {})

    def revoke(self, unwanted: Iterable[tokens.Token]) -> None:
        """As soon as Vault can be reached."""
        self._unwanted += unwanted
        self._wake.set()

    async def run(self) -> NoReturn:
        try:
            while True:
                self._wake.clear()
                await self._pass()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _RETRY_SECONDS if self._trouble else _EXAMINE_SECONDS
                    ):
                        await self._wake.wait()
        finally:
            await self.api.close()

    async def _pass(self) -> None:
        try:
            while self._unwanted:
                if not self._unwanted[0].has_expired(self._clock()):
                    await tokens.revoke(self.api, self._unwanted[0])
                del self._unwanted[0]
            status = decoded(
                await self.api.request("GET", "sys/seal-status", VaultRequestAuth()), _Status
            )
        except Unavailable as error:
            if str(error) != self._trouble:
                log.warning("%s", error)
            self._trouble = str(error)
            return
        self._trouble = ""
        if status.version != self.version:
            self.version = status.version
            self._on_change(self.version)
