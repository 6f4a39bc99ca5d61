"""Callers that follow logs and events: some read and leave, and some never read."""

import contextlib
import select
import socket
from urllib.parse import urlsplit

_ANSWER_SECONDS = 30
_OK = b"HTTP/1.1 200"


class Followers:
    def __init__(self, server, node, chatty_id):
        logs = f"/v1/client/fs/logs/{chatty_id}?task=main&type=stdout&follow=true&origin=end"
        # Each agent answers one of the two itself, and passes the other on.
        self._streams = [(a, path) for a in (server, node) for path in (logs, "/v1/event/stream")]
        self._stalled = {}
        self.visitors = self.stalled = 0

    def stall(self):
        """Keep on each stream one that never reads. One that was cut off is replaced."""
        for stream in self._streams:
            if (old := self._stalled.get(stream)) and not _is_cut_off(old):
                continue
            if old:
                old.close()
            self._stalled[stream] = _follow(*stream, buffer_bytes=4096)
            self.stalled += 1

    def drop_stalled(self):
        """One that reads nothing cannot learn that an agent has closed its end."""
        while self._stalled:
            self._stalled.popitem()[1].close()

    @contextlib.contextmanager
    def visiting(self):
        """They leave without a word: half having read, and half with data still unread."""
        with contextlib.ExitStack() as stack:
            visitors = [stack.enter_context(_follow(*each)) for each in self._streams * 2]
            for agent in dict(self._streams):
                stack.enter_context(_ask(agent, f"/v1/jobs?index={2**40}&wait=5m"))
            self.visitors += len(visitors)
            yield
            for visitor in visitors[: len(self._streams)]:
                with contextlib.suppress(ConnectionError):  # its agent was restarted
                    visitor.recv(2**24)


def _ask(agent, path, buffer_bytes=0):
    address, caller = urlsplit(agent.api.address), socket.socket()
    if buffer_bytes:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
    caller.settimeout(_ANSWER_SECONDS)
    caller.connect((address.hostname, address.port))
    headers = f"Host: {address.netloc}\r\nX-Nomad-Token: {agent.token}\r\n"
    caller.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode())
    return caller


def _follow(agent, path, buffer_bytes=0):
    caller = _ask(agent, path, buffer_bytes)
    if not (answer := caller.recv(512, socket.MSG_PEEK)).startswith(_OK):
        raise AssertionError(f"{agent.name} refused {path}: {answer!r}")
    return caller


def _is_cut_off(caller):
    poll = select.poll()
    poll.register(caller, select.POLLRDHUP)
    return bool(poll.poll(0))
