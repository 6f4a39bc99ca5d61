"""The node that runs the services, and the two kinds of watcher.

A change gives one instance a new tag, and each watcher tells a `Tally` when it has seen that tag.
"""

import asyncio
import re
from collections import Counter

from msgspec.structs import replace

from benchmarks.fleet.nodes import Node
from steppe.base.waiting import Changes
from steppe.model.discovery import ServiceInstance
from steppe.protocol.lookups import Found, ListInstances, Watch
from steppe.protocol.session import Reports, Welcome

WATCHED, OTHER = "web", "other"

_ASK = f"GET /v1/service/{WATCHED}?index=%b HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()
_HEAD = re.compile(rb"HTTP/1.1 200 .*?X-Nomad-Index: (\d+).*?Content-Length: (\d+)\r\n\r\n", re.S)
_TAG = re.compile(rb'"Tags":\["([^"]+)"')


class Tally:
    """How many answers have had each tag."""

    def __init__(self):
        self.seen, self._changes, self._awaited = Counter(), Changes(), None

    def note(self, tag):
        self.seen[tag] += 1
        if (tag, self.seen[tag]) == self._awaited:
            self._changes.announce()

    async def until(self, tag, count):
        self._awaited = tag, count
        await self._changes.until(lambda: self.seen[tag] >= count)


class HttpWatcher(asyncio.Protocol):
    """Asks again as soon as it is answered, with as little HTTP as will do."""

    def __init__(self, tally):
        self._tally, self._unread = tally, b""

    def connection_made(self, transport):
        self._transport = transport
        transport.write(_ASK % b"0")

    def data_received(self, data):
        self._unread += data
        head = _HEAD.match(self._unread)
        if head and len(self._unread) == head.end() + int(head[2]):
            self._tally.note(_TAG.search(self._unread)[1].decode())
            self._unread = b""
            self._transport.write(_ASK % head[1])


class WatchingNode(Node):
    """Watches one service as a template would. Its fleet has a `tally`."""

    service = WATCHED

    def _receive(self, message):
        super()._receive(message)
        if isinstance(message, Welcome):
            lookup = ListInstances(namespace="default", service_name=self.service)
            self._wire.send(Watch(begin=(lookup,)))
        elif isinstance(message, Found) and message.instances:
            self._fleet.tally.note(message.instances[0].tags[0])


class ServingNode(WatchingNode):
    """Registers both services for its one allocation, and watches the other one."""

    service = OTHER

    def register(self, tags, instances):
        """`tags` has the tag of each service's first instance."""
        services = [
            ServiceInstance(id=f"{name}-0", service_name=name, tags=(tag,), address="10.0.0.1")
            for name, tag in tags.items()
        ]
        services += (
            replace(services[0], id=f"{WATCHED}-{number}", tags=(), port=number)
            for number in range(1, instances)
        )
        [last] = self._reports.values()
        report = replace(last, sequence=last.sequence + 1, services=tuple(services))
        self._reports[last.id] = report
        self._wire.send(Reports(reports=(report,)))
