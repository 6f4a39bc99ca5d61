"""Starting and stopping the agent's server, on SQLite or on etcd."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from steppe import __version__
from steppe.agent import backups, data_dir
from steppe.agent.cluster.files import ClusterFiles
from steppe.agent.config import AgentConfig
from steppe.agent.data_dir import DATABASE
from steppe.agent.gateways import keep_entries_current
from steppe.agent.key_file import cluster_key, wrapping_key
from steppe.api.context import ApiContext
from steppe.base.loops import retry_forever
from steppe.client.node import identity_file
from steppe.client.node.host import IDENTITY_FILE
from steppe.model.errors import Invalid
from steppe.model.release import THIS_RELEASE
from steppe.server.config import ServerConfig
from steppe.server.leadership import SingleServer
from steppe.server.server import Server
from steppe.state.etcd.member import NODE_TAG, ServerMember
from steppe.state.etcd.settings import EtcdSettings
from steppe.state.last_index import LastIndex
from steppe.state.sqlite import SqliteJournal

if TYPE_CHECKING:
    from steppe.agent.etcd.member import LocalMember

# How long to wait for etcd, so that a rejection ends the agent before its node starts.
_HEAD_START_SECONDS = 5
_JOIN_SECONDS = 45  # the same for a new server, which first gets its etcd member


@contextlib.asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` in the background for the length of the block. If it fails, so does the block."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()


@contextlib.asynccontextmanager
async def running_server(
    config: AgentConfig, context: ApiContext, restart: Callable[[str], None]
) -> AsyncIterator[None]:
    """Run the server, and set `context.server` once it is ready.

    If etcd is unreachable, the block begins without a server, as the node's tasks cannot wait.
    """
    assert config.server
    settings, etcd, member = config.server, config.etcd, None
    if config.tls.managed:
        settings = replace(settings, secrets=ClusterFiles(config.data_dir).secrets())
        if not etcd and (member := await _own_etcd(config, context, restart)):
            etcd = member.settings
    if etcd:
        endpoints = ", ".join(etcd.endpoints)
        context.server_wait_reason = f"No cluster leader: this server waits for etcd at {endpoints}"
    started = asyncio.Event()

    async def serve() -> None:
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if member:
                await enter(in_background(member.run()))
            opened = _on_etcd(config, settings, etcd) if etcd else _on_sqlite(config, settings)
            server = await enter(opened)
            await enter(in_background(server.run()))
            await enter(in_background(keep_entries_current(server, config.consul)))
            await server.ready.wait()
            if member:
                await enter(_with_voters(server, member, context))
            context.server, context.server_wait_reason = server, ""
            started.set()
            if server.config.snapshot_retain:
                directory = config.data_dir / backups.DIRECTORY
                await retry_forever("snapshots", partial(backups.keep_backups, server, directory))
            await asyncio.Future()

    head_start = _JOIN_SECONDS if member and member.is_new else _HEAD_START_SECONDS
    async with in_background(serve()):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(head_start if etcd else None):
                await started.wait()
        yield


async def _own_etcd(
    config: AgentConfig, context: ApiContext, restart: Callable[[str], None]
) -> "LocalMember | None":
    """None while the cluster has only ever had this one server."""
    from steppe.agent.etcd.files import EtcdFiles
    from steppe.agent.etcd.member import LocalMember
    from steppe.agent.etcd.move import EtcdOnDemand, finish_move

    failure = await finish_move(config)
    if access := EtcdFiles(config.data_dir).access():
        return LocalMember(config, access)
    context.etcd = EtcdOnDemand(config, restart, failure)
    return None


@contextlib.asynccontextmanager
async def _with_voters(
    server: Server, member: "LocalMember", context: ApiContext
) -> AsyncIterator[None]:
    """A new server shows as ready only once the cluster could do without another."""
    from steppe.agent.etcd.voters import EtcdVoters

    context.etcd = voters = EtcdVoters(server, member)
    async with in_background(retry_forever("etcd voters", voters.run)):
        if member.is_new:
            await voters.until_joined()
        yield


@contextlib.asynccontextmanager
async def _on_sqlite(config: AgentConfig, settings: ServerConfig) -> AsyncIterator[Server]:
    path = config.data_dir / DATABASE
    directory = data_dir.make_private(path.parent)
    with closing(SqliteJournal(path)) as journal, closing(LastIndex(directory)) as last_index:
        key, alone = wrapping_key(directory, journal), SingleServer(_member(config))
        server = Server(settings, journal, key, time.time_ns, Random(), alone, last_index.at_start)
        server.store.subscribe(last_index.record)
        yield server


@contextlib.asynccontextmanager
async def _on_etcd(
    config: AgentConfig, settings: ServerConfig, etcd: EtcdSettings
) -> AsyncIterator[Server]:
    from steppe.state.etcd.cluster import joined  # slow to import

    if (database := config.data_dir / DATABASE).exists():
        raise Invalid(
            f"{database} holds a state that etcd would not have: carry it over with "
            '"steppe operator etcd move -config=... -to=etcd", or move the file away'
        )
    key = cluster_key(Path(etcd.key_file))
    async with joined(etcd, key, _member(config)) as cluster:
        yield Server(settings, cluster.journal, key, time.time_ns, Random(), cluster)


def _member(config: AgentConfig) -> ServerMember:
    tags = {"region": config.region, "dc": config.datacenter, "serf_port": str(config.serf_port)}
    if config.client and (node := identity_file.read(config.client.data_dir / IDENTITY_FILE)):
        tags[NODE_TAG] = node.id
    return ServerMember(
        name=config.name,
        rpc_address=str(config.advertised_rpc),
        http_address=str(config.advertised_http),
        version=__version__,
        release=THIS_RELEASE,
        tags=tags,
    )
