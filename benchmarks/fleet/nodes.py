"""Nodes that speak the real protocol, at a real node's pace, and run no process.

Each reports an allocation running and healthy as soon as it is assigned, in one report.
"""

import asyncio
import contextlib
import random
import secrets
import sys
import time

from benchmarks.fleet import machines
from benchmarks.fleet.wire import Assignments, Wire
from steppe.model.release import THIS_RELEASE
from steppe.model.task_state import TaskEvent, TaskState
from steppe.model.time import SECOND, to_datetime
from steppe.protocol.session import (
    AllocReport,
    HealthReport,
    Heartbeat,
    Hello,
    HelloWanted,
    Reports,
    Resume,
    Welcome,
)

# As in steppe.client.rpc.session and steppe.protocol.websocket.
_DIAL_SECONDS, _WELCOME_SECONDS = 5, 15
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0

_STORY = {
    "Received": "Task received by client",
    "Task Setup": "Building Task Directory",
    "Started": "Task started by client",
}


class Fleet:
    def __init__(self, size, slots, port, kind=None):
        self.port = port
        self.nodes = [(kind or Node)(self, number, slots) for number in range(size)]
        self.in_session = set()  # those that have had their first assignments
        self.running = 0
        self.sessions_ended = 0
        self.fullest = 0  # the most that any node has run at one time
        self.time = to_datetime(now := time.time_ns())
        events = tuple(TaskEvent(type=k, time=now, display_message=v) for k, v in _STORY.items())
        self.task_states = {
            status: {machines.TASK: TaskState(state=state, started_at=self.time, events=events)}
            for status, state in (("running", "running"), ("complete", "dead"))
        }

    @contextlib.asynccontextmanager
    async def switched_on(self):
        dialling = [asyncio.create_task(node.keep_dialling()) for node in self.nodes]
        try:
            yield
        finally:
            for task in dialling:
                task.cancel()
            await asyncio.wait(dialling)


class Node:
    def __init__(self, fleet, number, slots):
        self._fleet, self._address = fleet, machines.address_of(number)
        self.fingerprint, self._secret = machines.fingerprint(number, slots), secrets.token_hex()
        self.running = {}  # allocations' names, by ID
        self._reports = {}
        self._wire = self._timer = self._obeyed = None
        self._heard_at = 0
        self._reachable = asyncio.Event()
        self._reachable.set()

    def cut_off(self):
        """As in a partition, it falls silent and does not end its connection."""
        self._reachable.clear()
        self._fleet.in_session.discard(self)
        if self._wire:
            self._timer.cancel()

    @property
    def is_connected(self):
        return self._wire is not None

    def come_back(self):
        self._reachable.set()
        if self._wire:
            self._wire.transport.abort()

    async def keep_dialling(self):
        pause = _FIRST_PAUSE
        while True:
            await self._reachable.wait()
            with contextlib.suppress(OSError):
                await self._try()
            if self in self._fleet.in_session:
                self._fleet.in_session.remove(self)
                self._fleet.sessions_ended += 1
                pause = _FIRST_PAUSE
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _try(self):
        loop, wire = asyncio.get_running_loop(), Wire(self._receive)
        with contextlib.ExitStack() as stack:
            async with asyncio.timeout(_DIAL_SECONDS):
                transport, _ = await loop.create_connection(
                    lambda: wire, "127.0.0.1", self._fleet.port, local_addr=(self._address, 0)
                )
                stack.callback(transport.abort)
                if not await wire.upgraded:
                    return
            stack.callback(self._hang_up)
            self._wire, self._timer = wire, loop.call_later(_WELCOME_SECONDS, transport.abort)
            wire.send(Resume.of(self._hello()) if self._obeyed else self._hello())
            await wire.closed

    def _hello(self):
        return Hello(
            node=self.fingerprint,
            secret=self._secret,
            region="global",
            reports=tuple(self._reports.values()),
            release=THIS_RELEASE,
            obeyed=self._obeyed,
        )

    def _hang_up(self):
        self._timer.cancel()
        self._wire = None

    def _receive(self, message):
        if not self._reachable.is_set():
            return
        self._heard_at = time.monotonic()
        match message:
            case Assignments():
                self._obey(message)
            case HelloWanted():
                self._wire.send(self._hello())
            case Welcome():
                self._timer.cancel()
                self._beat_later(message.heartbeat_interval / SECOND, message.patience / SECOND)

    def _beat_later(self, interval, patience):
        self._timer = asyncio.get_running_loop().call_later(
            interval, self._beat, interval, patience
        )

    def _beat(self, interval, patience):
        if time.monotonic() - self._heard_at > patience:
            self._wire.transport.abort()
        else:
            self._wire.send(Heartbeat())
            self._beat_later(interval, patience)

    def _obey(self, orders):
        fleet, before, news = self._fleet, len(self.running), []
        allocations = [each.allocation for each in orders.assigned]
        removed, self._obeyed = orders.removed, orders.position
        if orders.complete or orders.resumes:
            fleet.in_session.add(self)
        if orders.complete:
            removed = self._reports.keys() - {each.id for each in allocations}
        for alloc_id in removed:
            self.running.pop(alloc_id, None)
            self._reports.pop(alloc_id, None)
        for allocation in allocations:
            known = self._reports.get(allocation.id)
            if not allocation.is_live:
                if self.running.pop(allocation.id, None) or not known:
                    news.append(self._report(allocation, "complete"))
            elif not known or known.health.deployment_id != allocation.deployment_id:
                self.running[allocation.id] = allocation.name
                news.append(self._report(allocation, "running"))
        fleet.running += len(self.running) - before
        fleet.fullest = max(fleet.fullest, len(self.running))
        if news:
            self._wire.send(Reports(reports=tuple(news)))

    def _report(self, allocation, status):
        fleet, earlier = self._fleet, self._reports.get(allocation.id)
        deployment_id = sys.intern(allocation.deployment_id)
        self._reports[allocation.id] = report = AllocReport(
            id=allocation.id,
            sequence=(earlier.sequence if earlier else allocation.report_sequence) + 1,
            client_status=status,
            task_states=fleet.task_states[status],
            health=HealthReport(deployment_id=deployment_id, healthy=True, time=fleet.time),
        )
        return report
