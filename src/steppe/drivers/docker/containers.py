"""Creates, inspects and removes this node's containers, on an engine that others may use too."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator

import msgspec

from steppe.drivers.docker import labels
from steppe.drivers.docker.engine import EngineClient, Json
from steppe.drivers.docker.settings import DanglingSettings
from steppe.model.errors import Conflict, Invalid, NotFound, SteppeError, Unavailable
from steppe.model.time import seconds

log = logging.getLogger(__name__)

_BUSY_SECONDS = 0.5


class Containers:
    def __init__(self, engine: EngineClient, owner: str, dangling: DanglingSettings) -> None:
        self._engine, self._owner, self._dangling = engine, owner, dangling

    async def inspect(self, container: str) -> Json | None:
        """None only if Docker says that there is no such container."""
        try:
            found: Json = await self._engine.get(f"/containers/{container}/json")
        except NotFound:
            return None
        return found

    async def create(self, name: str, request: Json, attempts: int) -> str:
        """Returns the new ID. Removes an earlier container of the same task that has the name."""
        request = request | {"Labels": request["Labels"] | {labels.NODE: self._owner}}
        for attempt in range(attempts + 1):
            with _failing_to("create"), contextlib.suppress(Conflict):
                return str(
                    (await self._engine.post("/containers/create", request, name=name))["Id"]
                )
            if (holder := await self.inspect(name)) and _same_task(holder["Config"], request):
                await self.remove(holder["Id"])
            await asyncio.sleep(attempt * _BUSY_SECONDS)
        raise Unavailable(f'Failed to create the container: another has the name "{name}"')

    async def start(self, container: str) -> None:
        with _failing_to("start"):
            await self._engine.post(f"/containers/{container}/start")

    async def remove(self, container: str) -> None:
        """Removes the container, even a running one, and its anonymous volumes."""
        with contextlib.suppress(NotFound, Conflict):  # already removed, or being removed
            await self._engine.call("DELETE", f"/containers/{container}", force="1", v="1")

    async def own(self) -> list[Json]:
        filters = msgspec.json.encode({"label": [f"{labels.NODE}={self._owner}"]}).decode()
        found: list[Json] = await self._engine.get("/containers/json", all="1", filters=filters)
        return found

    async def collect(self, is_dangling: Callable[[Json], bool]) -> None:
        if not self._dangling.enabled:
            return
        latest = time.time() - seconds(self._dangling.creation_grace)
        for container in await self.own():
            if container["Created"] > latest or not is_dangling(container):
                continue
            if self._dangling.dry_run:
                log.info("would remove dangling container %.12s", container["Id"])
                continue
            log.info("removing dangling container %.12s", container["Id"])
            try:
                await self.remove(container["Id"])
            except Unavailable as error:
                log.warning("cannot remove container %.12s: %s", container["Id"], error)


def _same_task(one: Json, other: Json) -> bool:
    ours, theirs = one["Labels"] or {}, other["Labels"]
    return all(ours.get(label) == theirs.get(label) for label in (labels.ALLOCATION, labels.TASK))


@contextlib.contextmanager
def _failing_to(action: str) -> Iterator[None]:
    try:
        yield
    except SteppeError as error:
        kind = Invalid if isinstance(error, Invalid) else Unavailable
        raise kind(f"Failed to {action} the container: {error}") from error
