"""One task of one allocation, as preparation steps and callers see it."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.policy import events, launches
from steppe.client.policy.records import Kill, TaskRecord
from steppe.drivers.driver import Driver, LaunchSpec
from steppe.model.errors import Conflict
from steppe.model.task import Task


@dataclass(frozen=True)
class TaskContext:
    """Its properties are read anew each time, so they follow an update in place."""

    alloc: AllocContext
    name: str
    # For `run`: the launch's spec as it was given to a step, or in full for None.
    describe: Callable[[object], LaunchSpec] | None = None

    @property
    def task(self) -> Task:
        """With the driver of its latest launch."""
        task, driver = self.alloc.desired.task(self.name), self.record.driver
        return task if driver in ("", task.driver) else replace(task, driver=driver)

    @property
    def record(self) -> TaskRecord:
        return self.alloc.state.tasks[self.name]

    @property
    def driver(self) -> Driver:
        return self.alloc.node.host.drivers[self.task.driver]

    @property
    def running_launch(self) -> str:
        if self.record.stage != "running":
            raise Conflict(f'task "{self.name}" is not running')
        return self.record.launch_id

    def tell(self, kind: str, message: str) -> None:
        self.alloc.record_event(self.name, events.told(kind, message, self.alloc.now()))

    def restart(self, reason: str) -> None:
        """Costs no attempt. Does nothing between two launches: the next one starts afresh."""
        asked = launches.request_restart(self.record, reason, self.alloc.now())
        self.alloc.record_task(self.name, asked)

    def fail(self, reason: str) -> None:
        """Kill the running task for good, whatever its restart policy would allow."""
        now = self.alloc.now()
        record = self.record.with_events(
            replace(events.told("Killing", reason, now), fails_task=True)
        )
        kill = replace(record.kill, restart=False) if record.kill else Kill(signal_at=now)
        failed = replace(record, kill=kill, state=replace(record.state, failed=True))
        self.alloc.record_task(self.name, failed)

    async def signal(self, name: str) -> None:
        await self.driver.signal(self.running_launch, name)
        event = events.plain("Signaling", "Task being sent a signal", self.alloc.now(), signal=name)
        self.alloc.record_event(self.name, event)
