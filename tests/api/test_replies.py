"""The short way to send an answer gives what aiohttp's own way does."""

import asyncio

import pytest

from steppe.model.job import Job
from tests.api.inside import inside, until

ASK = b"GET /v1/job/web HTTP/1.1\r\nHost: localhost\r\n\r\n"


async def put_job(agent, **fields):
    await agent.store.transact(lambda tx: tx.put(tx.state.jobs, Job(id="web", **fields)))


async def answer_on(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    assert headers.pop("Date").endswith("GMT")
    for name in ("Server", "Connection"):
        headers.pop(name, None)
    return status.split()[1], headers, await reader.readexactly(int(headers["Content-Length"]))


@pytest.mark.parametrize(
    "last",
    [ASK.replace(b"1.1", b"1.0"), ASK.replace(b"Host:", b"Connection: close\r\nHost:")],
    ids=["HTTP/1.0", "Connection: close"],
)
@inside()
async def test_the_last_answer_on_a_connection_is_like_the_others(agent, last):
    await put_job(agent)
    reader, writer = await agent.open()
    writer.write(ASK + ASK + last)
    first, second, third = [await answer_on(reader) for _ in range(3)]
    assert first == second == third
    assert first[1]["X-Nomad-Index"] == str(agent.state.jobs["default", "web"].modify_index)
    assert await reader.read() == b""


@inside()
async def test_answers_do_not_pile_up_for_a_caller_that_only_asks(agent):
    await put_job(agent, meta={"pad": "x" * 2**19})
    reader, writer = await agent.open()
    writer.write(ASK * 20)
    await until(agent.unsent)
    await asyncio.sleep(0.1)
    assert agent.unsent() < 2**20
    assert [(await answer_on(reader))[0] for _ in range(20)] == ["200"] * 20


@inside()
async def test_a_status_that_a_route_sets_is_kept_on_an_open_connection(agent):
    reader, writer = await agent.open()
    body = b'{"Items": {"a": "b"}}'
    head = b"PUT /v1/var/one?cas=0 HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    writer.write((head % len(body) + body) * 2)
    assert [(await answer_on(reader))[0] for _ in range(2)] == ["200", "409"]
