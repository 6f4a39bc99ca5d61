"""A load generator that leaves the CPU to the server, and ways to wait for its work."""

import contextlib
import json
import selectors
import socket
import time

from benchmarks.versus_nomad.lab import TIMEOUT
from tests.acceptance.harness import wait_for

CONNECTIONS = 16


def endpoint(agent):
    host, port = agent.api.address.removeprefix("http://").split(":")
    return host, int(port)


def watch(agent, path, condition, pause=0):
    """Follow a blocking query until condition(document) holds, and return that document."""
    deadline, index = time.monotonic() + TIMEOUT, 0
    while time.monotonic() < deadline:
        query = f"{path}{'&' if '?' in path else '?'}index={index}&wait=5s"
        status, headers, body = agent.api.raw("GET", query, timeout=TIMEOUT)
        assert status == 200, f"{path}: HTTP {status}: {body[:300]}"
        if condition(document := json.loads(body)):
            return document
        index = headers["X-Nomad-Index"]
        time.sleep(pause)
    raise AssertionError(f"{path} did not settle within {TIMEOUT}s")


def encode_request(method, path, body=None):
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def decode_response(data):
    """Return the body of a successful response, or None while part of it is missing."""
    head, found, rest = data.partition(b"\r\n\r\n")
    if not found:
        return None
    assert head.startswith(b"HTTP/1.1 200"), data[:500]
    _, sized, length = head.lower().partition(b"\r\ncontent-length:")
    if sized:
        return rest if len(rest) == int(length.partition(b"\r")[0]) else None
    if not rest.endswith(b"\r\n0\r\n\r\n"):
        return None
    body = b""
    while True:
        line, _, rest = rest.partition(b"\r\n")
        if not (size := int(line, 16)):
            return body
        body, rest = body + rest[:size], rest[size + 2 :]


def exchange(agent, requests):
    """Send encoded requests over keep-alive connections and return the bodies in order.

    Plain sockets keep the client's share of the CPU small next to the server's.
    """
    bodies, unsent, in_flight = [None] * len(requests), enumerate(requests), {}

    def send_next(connection):
        if item := next(unsent, None):
            in_flight[connection] = item[0], b""
            connection.sendall(item[1])

    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(endpoint(agent)))
            selector.register(connection, selectors.EVENT_READ)
            send_next(connection)
        deadline = time.monotonic() + TIMEOUT
        while in_flight:
            assert time.monotonic() < deadline, f"requests unanswered after {TIMEOUT}s"
            for key, _ in selector.select(1):
                received = key.fileobj.recv(65536)
                assert received, "the agent closed a keep-alive connection"
                position, data = in_flight.pop(key.fileobj)
                if (body := decode_response(data + received)) is None:
                    in_flight[key.fileobj] = position, data + received
                else:
                    bodies[position] = body
                    send_next(key.fileobj)
    return bodies


def evaluated(agent, registration):
    """Wait until the scheduler has finished with a job registration."""
    path = f"/v1/evaluation/{registration['EvalID']}"
    done = watch(agent, path, lambda evaluation: evaluation["Status"] != "pending")
    assert done["Status"] == "complete", f"evaluation {done['Status']}: {done}"


def all_evaluated(agent, acknowledgements):
    """Wait until the scheduler has finished with all these job registrations."""
    evaluated(agent, json.loads(acknowledgements[-1]))
    pending = "/v1/evaluations?status=pending&per_page=1"
    wait_for(lambda: not agent.api.get(pending), "end to the evaluations", TIMEOUT, 0.02)
