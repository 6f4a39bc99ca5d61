"""A server's lease, renewed from a thread: a long transaction must not cost it the lead."""

import asyncio
import contextlib
import threading
import time
from typing import NoReturn

from steppe.base.loops import report_fault
from steppe.state.etcd.gateway import EtcdError, Gateway, connected
from steppe.state.etcd.settings import EtcdSettings

_STUCK_SECONDS = 30  # a server whose event loop stands still for so long lets the lease run out
_RENEWALS = 6  # in a lease's time


class Lease:
    def __init__(self, settings: EtcdSettings, gateway: Gateway) -> None:
        self.id = 0
        self._settings, self._gateway = settings, gateway
        self._pause = settings.lease_seconds / _RENEWALS
        self._last_turn = time.monotonic()

    async def grant(self) -> None:
        answer = await self._gateway.call("lease/grant", {"TTL": self._settings.lease_seconds})
        self.id = int(answer["ID"])

    async def revoke(self, lease: int) -> None:
        """Its keys go at once. Failing that, they go when it runs out."""
        with contextlib.suppress(EtcdError):
            await self._gateway.call("lease/revoke", {"ID": str(lease)}, patience=1.5)

    async def keep(self) -> NoReturn:
        stop = threading.Event()
        renewing = self._renew(stop, asyncio.get_running_loop())
        threading.Thread(target=asyncio.run, args=[renewing], daemon=True).start()
        try:
            while True:
                self._last_turn = time.monotonic()
                await asyncio.sleep(1)
        finally:
            stop.set()

    async def _renew(self, stop: threading.Event, main_loop: asyncio.AbstractEventLoop) -> None:
        async with connected(self._settings) as gateway:
            while not stop.is_set():
                if self.id and time.monotonic() - self._last_turn < _STUCK_SECONDS:
                    try:
                        await gateway.call("lease/keepalive", {"ID": str(self.id)})
                    except EtcdError:
                        pass  # the main loop meets the same error, and logs it
                    except Exception as error:
                        main_loop.call_soon_threadsafe(report_fault, "etcd lease", error)
                await asyncio.sleep(self._pause)
