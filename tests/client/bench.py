"""The real client on virtual time, with a server and a driver that do what the test says."""

import asyncio
import contextlib
import functools
import inspect
from pathlib import Path
from random import Random

from msgspec.structs import replace

from steppe.client.client import Client
from steppe.client.config import ClientConfig
from steppe.client.context.integration import Integration
from steppe.client.integrations.catalog import INTEGRATIONS
from steppe.client.node.host import HostDeps
from steppe.drivers.driver import Running
from steppe.model.allocated import (
    AllocatedCpu,
    AllocatedMemory,
    AllocatedResources,
    AllocatedShared,
    AllocatedTask,
)
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.model.node import DriverInfo, Fingerprint
from steppe.model.policies import RestartPolicy
from steppe.model.release import THIS_RELEASE
from steppe.model.stats import HostDisk
from steppe.model.task import Lifecycle, Task
from steppe.model.time import HOUR, SECOND
from steppe.protocol import session
from steppe.protocol.channel import ChannelClosed, local_pair
from tests.simulation.disk import Disk, SimulatedJournal
from tests.simulation.processes import Process, SimulatedDirectories
from tests.simulation.virtual_time import VirtualLoop, clock


def restarts(attempts, delay=1, mode="fail", interval=HOUR // SECOND):
    return RestartPolicy(
        attempts=attempts, delay=delay * SECOND, mode=mode, interval=interval * SECOND
    )


def task(name="main", hook="", sidecar=False, **fields):
    lifecycle = Lifecycle(hook=hook, sidecar=sidecar) if hook else None
    defaults = {"driver": "fake", "restart_policy": restarts(0)}
    return Task(name=name, lifecycle=lifecycle, **defaults | fields)


def job(*tasks, kind="service", name="web", **group):
    group = TaskGroup(name="g", tasks=tasks or (task(),), **group)
    return Job(id=name, name=name, type=kind, task_groups=(group,))


def allocation(job, alloc_id="a1", ports=(), **fields):
    share = AllocatedTask(cpu=AllocatedCpu(cpu_shares=100), memory=AllocatedMemory(memory_mb=64))
    resources = AllocatedResources(
        tasks={each.name: share for each in job.task_groups[0].tasks},
        shared=AllocatedShared(ports=ports),
    )
    return Allocation(
        id=alloc_id, namespace="default", name=f"{job.id}.g[0]", job_id=job.id, task_group="g",
        node_id="n", allocated_resources=resources, **fields,
    )  # fmt: skip


def with_hooks(**hooks):
    """An integration that has these `group_hooks` and `task_hooks`."""
    return type("Hooked", (Integration,), hooks)


class Driver:
    """A signalled task takes a second to exit, unless it is stubborn."""

    def __init__(self):
        self.processes, self.history, self.stubborn, self.errors = {}, [], set(), {}

    async def fingerprint(self):
        return DriverInfo(detected=True, healthy=True)

    def seen_by_task(self, directories):
        return directories

    async def start(self, spec, progress):
        self._obstruct("start")
        if spec.launch_id not in self.processes:
            self.processes[spec.launch_id] = Process(spec, clock())
            self.history.append(f"start {spec.task}")

    async def look_up(self, launch_id):
        self._obstruct("look_up")
        process = self.processes.get(launch_id)
        return process and (process.result or Running(started_at=process.started_at))

    async def launches(self):
        return list(self.processes)

    async def wait(self, launch_id):
        self._obstruct("look_up")
        await self.processes[launch_id].ended.wait()
        return self.processes[launch_id].result

    async def stop(self, launch_id, signal, timeout):
        process = self.processes[launch_id]
        self.history.append(f"stop {process.spec.task}")
        await asyncio.sleep(timeout / SECOND if process.spec.task in self.stubborn else 1)
        process.end(137)
        return process.result

    async def forget(self, launch_id):
        if process := self.processes.pop(launch_id, None):
            process.end(137)

    def _obstruct(self, call):
        if error := self.errors.get(call):
            raise error


class Server:
    def __init__(self, tasks):
        self._tasks, self._channel = tasks, None
        self.reachable, self.answers = ["s1:1", "s2:1"], True
        self.assigned, self.reports, self.hellos, self.node = {}, {}, [], None

    async def session(self, address):
        if address not in self.reachable:
            raise ChannelClosed("refused")
        theirs, self._channel = local_pair()
        self._tasks.create_task(self._serve(self._channel))
        return theirs

    async def hang_up(self, *still_reachable):
        self.reachable = list(still_reachable)
        await self._channel.close()

    async def publish(self):
        message = session.Assignments(
            complete=True,
            assigned=tuple(self._with_sequence(each) for each, _ in self.assigned.values()),
            jobs=tuple(job for _, job in self.assigned.values()),
        )
        with contextlib.suppress(ChannelClosed):
            await self._channel.send(message)

    def _with_sequence(self, assignment):
        """A real server's allocation has the number of the last report that it took."""
        allocation = assignment.allocation
        if not (last := self.reports.get(allocation.id)):
            return assignment
        sequence = max(allocation.report_sequence, last.sequence)
        return replace(assignment, allocation=replace(allocation, report_sequence=sequence))

    async def _serve(self, channel):
        with contextlib.suppress(ChannelClosed):
            while message := await channel.receive():
                if self.answers:
                    await self._answer(channel, message)

    async def _answer(self, channel, message):
        self.node = getattr(message, "node", self.node)
        for report in getattr(message, "reports", ()):
            last = self.reports.get(report.id, report)
            assert report == last or report.sequence > last.sequence
            self.reports[report.id] = report
        if isinstance(message, session.Resume):
            await channel.send(session.HelloWanted())
        elif isinstance(message, session.Hello):
            self.hellos.append(message)
            pace = {"heartbeat_interval": SECOND, "patience": 5 * SECOND}
            await channel.send(session.Welcome(**pace, release=THIS_RELEASE))
            await self.publish()
        elif isinstance(message, session.Heartbeat):
            await channel.send(message)


class Bench:
    """Each action waits a moment for what follows at once from it."""

    def __init__(self, tasks):
        self._tasks, self._running = tasks, None
        self.disk, self.disk_used = Disk(Random(1)), 10
        self.driver, self.directories = Driver(), SimulatedDirectories()
        self.server = Server(tasks)
        self.integrations, self.settings = INTEGRATIONS, {}

    async def start(self):
        self._journal = SimulatedJournal(self.disk)
        machine = HostDeps(
            clock=clock, rng=Random(clock()), journal=self._journal, drivers={"fake": self.driver},
            directories=self.directories, dialer=self.server, fingerprint=_fingerprint,
            measure_disk=self._measure_disk, env={"HOME": "/home/agent", "NOMAD_TOKEN": "hush"},
        )  # fmt: skip
        config = ClientConfig(data_dir=Path(), name="n1", servers=("s1:1", "s2:1"), **self.settings)
        self.client = Client(config, machine, self.integrations)
        self._running = self._tasks.create_task(self.client.run())
        await moment()

    async def crash(self):
        self._journal.close()
        self._running.cancel()
        await moment()

    async def restart(self):
        await self.crash()
        await self.start()

    async def reboot(self):
        await self.crash()
        for process in self.driver.processes.values():
            process.end()
        await self.start()

    async def assign(self, job, alloc_id="a1", **fields):
        assignment = session.Assignment(allocation=allocation(job, alloc_id, **fields))
        self.server.assigned[alloc_id] = assignment, job
        await self.server.publish()
        await moment()

    async def amend(self, alloc_id="a1", paused=False, **fields):
        assignment, job = self.server.assigned[alloc_id]
        amended = replace(assignment.allocation, **fields)
        self.server.assigned[alloc_id] = session.Assignment(allocation=amended, paused=paused), job
        await self.server.publish()
        await moment()

    async def stop(self, alloc_id="a1", **fields):
        await self.amend(alloc_id, desired_status="stop", **fields)

    async def exit(self, name="main", code=0):
        (process,) = (each for each in self.processes() if each.spec.task == name)
        process.end(code)
        await moment()

    async def call(self, call):
        ours, theirs = local_pair()
        await self.client.serve(call, theirs)
        await moment()
        return await ours.receive()

    def processes(self):
        return [each for each in self.driver.processes.values() if not each.result]

    def running(self):
        return sorted(each.spec.task for each in self.processes())

    def status(self, alloc_id="a1"):
        return self.server.reports[alloc_id].client_status

    def state(self, name="main", alloc_id="a1"):
        return self.server.reports[alloc_id].task_states[name]

    def events(self, name="main", alloc_id="a1"):
        return [event.type for event in self.state(name, alloc_id).events]

    def healthy(self):
        verdict = self.server.reports["a1"].health
        return verdict and verdict.healthy

    def _measure_disk(self, directory):
        sizes = {"size": 0, "used": 0, "available": 0, "inodes_used_percent": 0}
        return HostDisk(device="", mountpoint="/", used_percent=self.disk_used, **sizes)


def _fingerprint(config, node_id, drivers, meta):
    volumes = dict(config.host_volumes)
    return Fingerprint(
        id=node_id, name=config.name, drivers=drivers, meta=meta, host_volumes=volumes
    )


async def moment():
    await asyncio.sleep(0.25)


def scenario(test):
    """Runs `async def test(bench, ...)` with a client that has joined its server."""

    async def play(**parameters):
        async with asyncio.TaskGroup() as tasks:
            bench = Bench(tasks)
            await bench.start()
            await test(bench, **parameters)
            await bench.crash()

    @functools.wraps(test)
    def run(**parameters):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(play(**parameters))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
