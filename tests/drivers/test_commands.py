"""`alloc exec`: a command beside a task."""

import asyncio

import pytest

from steppe.model.errors import Conflict, Invalid
from steppe.model.time import MINUTE
from steppe.protocol.calls import Exec, Exited, Input, Resize
from steppe.protocol.channel import ChannelClosed, local_pair
from tests.drivers.bench import in_event_loop, is_alive, until
from tests.drivers.session import Session


@in_event_loop
async def test_input_output_environment_and_exit_code(bench):
    session = await Session.open(bench, "tr a-z A-Z; echo $COLOUR $(pwd); echo oops >&2; exit 7")
    for data in (b"quiet\n", b"", b"too late"):
        await session.channel.send(Input(data=data))
    assert await session.finish() == Exited(exit_code=7)
    stdout = f"QUIET\nteal {bench.directories.task}\n".encode()
    assert session.output == {"stdout": stdout, "stderr": b"oops\n"}


@in_event_loop
async def test_much_data_passes_both_ways_unchanged(bench):
    session, block = await Session.open(bench, "cat"), bytes(range(256)) * 1000

    async def feed():
        for data in [block] * 8 + [b""]:
            await session.channel.send(Input(data=data))

    await asyncio.gather(feed(), session.finish())
    assert session.output["stdout"] == block * 8


@in_event_loop
async def test_a_terminal_has_a_size_and_takes_ctrl_c(bench):
    script = "stty -echo; tty; read go; stty size </dev/tty; exec sleep 600"
    session = await Session.open(bench, script, tty=True)
    assert (await session.line()).startswith("/dev/pts/")
    await session.channel.send(Resize(height=33, width=111))
    await session.channel.send(Input(data=b"\n"))
    assert await session.line() == "33 111"
    await session.channel.send(Input(data=b"\x03"))
    assert await session.finish() == Exited(exit_code=130)


@in_event_loop
async def test_closing_the_input_of_a_terminal_ends_a_reader(bench):
    session = await Session.open(bench, "cat", tty=True)
    await session.channel.send(Input(data=b""))
    assert await session.finish() == Exited(exit_code=0)


@pytest.mark.parametrize("unread", [0, 1_000_000])
@in_event_loop
async def test_hanging_up_ends_the_command_and_not_the_task(bench, unread):
    session = await Session.open(bench, "setsid sleep 600 & echo $!; wait")
    pid = int(await session.line())
    await session.channel.send(Input(data=b"x" * unread))
    await session.channel.close()
    with pytest.raises(ChannelClosed):
        await session.answering
    await until(lambda: not is_alive(pid))
    assert bench.launch().read_start().is_running()


@in_event_loop
async def test_a_command_ends_with_its_task(bench):
    session = await Session.open(bench, "echo $$; exec sleep 600")
    pid = int(await session.line())
    await bench.driver.stop("l1", "", MINUTE)
    assert await session.finish() == Exited(exit_code=137)
    await until(lambda: not is_alive(pid))


@in_event_loop
async def test_refusals_name_the_cause(bench):
    call, (_, channel) = Exec(alloc_id="a1", task="main", command=("nosuch",)), local_pair()
    with pytest.raises(Conflict, match="not running"):
        await bench.driver.exec(bench.spec(), call, channel)
    with pytest.raises(Invalid, match="nosuch"):
        await bench.driver.exec(await bench.start("exec sleep 600"), call, channel)
