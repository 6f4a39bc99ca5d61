"""A server's etcd lease. A thread renews it, so that a busy event loop cannot lose it."""

import asyncio
import contextlib
import threading
import time
from typing import NoReturn

from steppe.base.loops import report_fault
from steppe.state.etcd.gateway import EtcdError, EtcdGateway, connected
from steppe.state.etcd.settings import EtcdSettings

_STUCK_SECONDS = 30  # renewal stops once the main event loop has been stuck for this long
_RENEWALS = 6  # per TTL


class Lease:
    def __init__(self, settings: EtcdSettings, gateway: EtcdGateway) -> None:
        self.id = 0
        self._settings, self._gateway = settings, gateway
        self._pause = settings.lease_seconds / _RENEWALS
        self._main_loop_seen_at = time.monotonic()

    async def grant(self) -> None:
        answer = await self._gateway.call("lease/grant", {"TTL": self._settings.lease_seconds})
        self.id = int(answer["ID"])

    async def revoke(self, lease: int) -> None:
        """Delete the lease's keys now. If that fails, they go when the lease expires."""
        with contextlib.suppress(EtcdError):
            await self._gateway.call("lease/revoke", {"ID": str(lease)}, seconds=1.5)

    async def keep(self) -> NoReturn:
        """Renew the current lease until cancelled."""
        stop = threading.Event()
        renewing = self._renew(stop, asyncio.get_running_loop())
        threading.Thread(target=asyncio.run, args=[renewing], daemon=True).start()
        try:
            while True:
                self._main_loop_seen_at = time.monotonic()
                await asyncio.sleep(1)
        finally:
            stop.set()

    async def _renew(self, stop: threading.Event, main_loop: asyncio.AbstractEventLoop) -> None:
        async with connected(self._settings) as gateway:
            while not stop.is_set():
                if self.id and time.monotonic() - self._main_loop_seen_at < _STUCK_SECONDS:
                    try:
                        await gateway.call("lease/keepalive", {"ID": str(self.id)})
                    except EtcdError:
                        pass  # the main loop meets the same error, and logs it
                    except Exception as error:
                        main_loop.call_soon_threadsafe(report_fault, "etcd lease", error)
                await asyncio.sleep(self._pause)
