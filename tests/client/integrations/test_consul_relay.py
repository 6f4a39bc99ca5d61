import asyncio
import contextlib
import socket
import stat

import pytest

from steppe.client.allocdir.confinement import AllocTree
from steppe.client.integrations.consul.sockets import listen_at
from steppe.mesh.relay import relay
from steppe.model.errors import Forbidden

PATH = "alloc/tmp/consul_grpc.sock"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    (root := tmp_path / ("deep" * 30)).mkdir()
    monkeypatch.chdir(root)
    return AllocTree(root, tmp_path / "memory")


@contextlib.asynccontextmanager
async def relaying(tree, target):
    with socket.socket(socket.AF_UNIX) as listener:
        listen_at(listener, tree, PATH)
        task = asyncio.create_task(relay(listener, target))
        yield
        task.cancel()
        await asyncio.wait([task])


async def exchange(data):
    reader, writer = await asyncio.open_unix_connection(PATH)
    with contextlib.closing(writer):
        writer.write(data)
        writer.write_eof()
        return await reader.read()


async def shout(reader, writer):
    writer.write((await reader.read()).upper())
    writer.close()


def test_bytes_pass_both_ways_at_a_path_too_long_for_a_socket_and_again_after_a_restart(tree):
    async def scenario():
        async with await asyncio.start_server(shout, "127.0.0.1", 0) as server:
            for _ in range(2):
                async with relaying(tree, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"):
                    assert await exchange(b"x" * 1_000_000) == b"X" * 1_000_000
                    answers = await asyncio.gather(*(exchange(b"a") for _ in range(100)))
                    assert answers == [b"A"] * 100

    asyncio.run(scenario())
    assert stat.S_IMODE((tree.root / PATH).stat().st_mode) == 0o777


def test_a_caller_is_hung_up_on_while_the_target_is_down(tree):
    async def scenario():
        async with relaying(tree, "unix://consul.sock"):
            assert await exchange(b"") == b""
            async with await asyncio.start_unix_server(shout, "consul.sock"):
                assert await exchange(b"back") == b"BACK"

    asyncio.run(scenario())


def test_a_link_does_not_lead_the_socket_out_of_the_allocation(tree, tmp_path):
    (tree.root / "alloc").symlink_to(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener, pytest.raises(Forbidden):
        listen_at(listener, tree, PATH)
