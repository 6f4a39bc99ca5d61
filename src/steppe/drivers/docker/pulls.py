"""Pulling images. Tasks that want the same one, with the same credentials, share a pull."""

import asyncio
import base64
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from steppe.base.retry import Backoff
from steppe.drivers.docker.credentials import Credentials
from steppe.drivers.docker.engine import EngineClient, Json
from steppe.drivers.docker.references import ImageReference
from steppe.drivers.driver import EmitEvent
from steppe.model.errors import Conflict, NotFound, Unavailable

_FIRST_REPORT_SECONDS = 5  # then ever more rarely, since a task keeps only a few events
_LONGEST_PAUSE_SECONDS = 120
_DONE = ("Pull complete", "Already exists")


async def messages(
    content: aiohttp.StreamReader, idle_timeout: float | None
) -> AsyncIterator[Json]:
    """Yields Docker's progress messages. Raises for an error, which may follow a 200 status."""
    while True:
        try:
            async with asyncio.timeout(idle_timeout):
                line = await content.readline()
        except TimeoutError:
            raise Unavailable(
                f"no progress for {idle_timeout:g} s (pull_activity_timeout)"
            ) from None
        if not line:
            return
        message = msgspec.json.decode(line.strip() or b"{}")
        if failure := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise Unavailable(failure)
        yield message


class _Pull:
    def __init__(
        self, engine: EngineClient, image: ImageReference, auth: str, idle_timeout: float
    ) -> None:
        self._layers: dict[str, bool] = {}
        self._bytes: dict[str, int] = {}
        self.waiters = 0
        self.task = asyncio.create_task(self._run(engine, image, auth, idle_timeout))

    def __str__(self) -> str:
        done, megabytes = sum(self._layers.values()), sum(self._bytes.values()) / 2**20
        return f"{done} of {len(self._layers)} layers pulled, {megabytes:.1f} MiB downloaded"

    async def _run(
        self, engine: EngineClient, image: ImageReference, auth: str, idle_timeout: float
    ) -> None:
        query = {"fromImage": image.repository, "tag": image.version}
        headers = {"X-Registry-Auth": auth}
        async with engine.stream("POST", "/images/create", query, headers=headers) as content:
            async for message in messages(content, idle_timeout):
                if "progressDetail" in message and (layer := message.get("id")):
                    self._layers[layer] = message.get("status") in _DONE
                    if message.get("status") == "Downloading":
                        self._bytes[layer] = message["progressDetail"].get("current", 0)


class Pulls:
    def __init__(self, engine: EngineClient, idle_timeout: float) -> None:
        self._engine, self._idle_timeout = engine, idle_timeout
        self._running: dict[tuple[ImageReference, str], _Pull] = {}

    async def pull(
        self, image: ImageReference, credentials: Credentials, timeout: float, emit_event: EmitEvent
    ) -> None:
        """Waits for the image's pull, which is cancelled when no task waits for it any more."""
        key = image, base64.urlsafe_b64encode(msgspec.json.encode(credentials)).decode()
        if key not in self._running:
            self._running[key] = _Pull(self._engine, *key, self._idle_timeout)
        pull = self._running[key]
        pull.waiters += 1
        try:
            async with asyncio.timeout(timeout):
                await _report(pull, emit_event)
        except TimeoutError:
            cause = f"not done in {timeout:g} s (image_pull_timeout): {pull}"
            raise Unavailable(f'Failed to pull "{image}": {cause}') from None
        except (Unavailable, NotFound, Conflict) as error:
            raise Unavailable(f'Failed to pull "{image}": {error}') from error
        finally:
            pull.waiters -= 1
            if not pull.waiters:
                del self._running[key]
                pull.task.cancel()
                await asyncio.gather(pull.task, return_exceptions=True)


async def _report(pull: _Pull, emit_event: EmitEvent) -> None:
    backoff = Backoff(_FIRST_REPORT_SECONDS, _LONGEST_PAUSE_SECONDS)
    while not (await asyncio.wait([pull.task], timeout=backoff.next()))[0]:
        emit_event(f"Docker image pull progress: {pull}")
    pull.task.result()
