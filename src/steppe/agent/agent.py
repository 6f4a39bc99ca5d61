"""Starting a server, a node or both, with their listeners."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import uvloop

from steppe import __version__
from steppe.agent import data_dir, program
from steppe.agent.client_config import NODE_DIRECTORY
from steppe.agent.cluster import locking
from steppe.agent.config import AgentConfig
from steppe.agent.cycle_collector import run_cycle_collector
from steppe.agent.dns import serving_dns
from steppe.agent.listener import bind
from steppe.agent.log_output import start_logging
from steppe.agent.rpc import rpc_app
from steppe.agent.security import AgentSecurity
from steppe.agent.serving import in_background, running_server
from steppe.agent.stopping import StopRequests, wind_down
from steppe.api.app import build_app
from steppe.api.audit import AuditLog
from steppe.api.context import AgentInfo, ApiContext
from steppe.api.task_api import task_api
from steppe.api.telemetry import Telemetry
from steppe.base import systemd
from steppe.base.loops import retry_forever
from steppe.client.client import Client
from steppe.client.config import ClientConfig
from steppe.client.integrations.task_api.sockets import TaskSockets
from steppe.client.node.host import real_host
from steppe.client.shutdown import stop_all_tasks
from steppe.consul.api import ConsulApi
from steppe.drivers import open_files
from steppe.model.time import Duration
from steppe.ui.routes import add_ui

log = logging.getLogger(__name__)

_EXIT_SECONDS = 30
# A journal's thread waits this long for a busy event loop, several times in each write.
_THREAD_SWITCH_SECONDS = 0.0002


def run(configure: Callable[[], AgentConfig], on_ready: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGINT or SIGTERM, and leave tasks running. A failed start is a SteppeError.

    `configure` reads the configuration: now, and again on each SIGHUP.
    """
    config, notifier = configure(), systemd.Notifier()
    start_logging(config.log)
    open_files.raise_own_limit()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    with data_dir.locked(config.data_dir), program.pinned(config.data_dir):
        if config.tls.managed:
            from steppe.agent.cluster.certificates import refresh_files  # slow to import

            refresh_files(config)
        if config.client:
            systemd.prepare_tasks_cgroup()
        security = AgentSecurity(config, configure)
        try:
            must_restart = uvloop.run(_serve(config, security, notifier, on_ready))
        except ExceptionGroup as group:
            cause: Exception = group
            while isinstance(cause, ExceptionGroup) and len(cause.exceptions) == 1:
                cause = cause.exceptions[0]
            raise cause from None
    if must_restart:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # until it has a handler again
        os.execve(sys.executable, sys.orig_argv, notifier.environment())


def shut_down(directory: Path, max_kill_timeout: Duration = ClientConfig.max_kill_timeout) -> None:
    """Stop the agent that uses the data directory, if there is one, and then every task."""
    if pid := data_dir.lock_holder(directory):
        os.kill(pid, signal.SIGTERM)
    with data_dir.locked(directory, wait_seconds=_EXIT_SECONDS):
        uvloop.run(stop_all_tasks(directory / NODE_DIRECTORY, max_kill_timeout))


async def _serve(
    config: AgentConfig,
    security: AgentSecurity,
    notifier: systemd.Notifier,
    on_ready: Callable[[], None],
) -> bool:
    """True if the agent is to start again, as it does to take up TLS or etcd."""
    requests = StopRequests()
    reloaded = [security.reload]
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: [it() for it in reloaded])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # blocked since the program began

    async with contextlib.AsyncExitStack() as stack:
        # The ports come first: if one is taken, nothing has been touched.
        http = stack.enter_context(bind(config.http, "HTTP"))
        rpc = stack.enter_context(bind(config.rpc, "RPC")) if config.server else None
        consul = ConsulApi(config.consul)
        stack.push_async_callback(consul.close)
        context = ApiContext(
            None,
            None,
            _describe(config),
            transport=security.transport,
            configured_access=config.acl.mode,
            audit=AuditLog(config.audit, config.data_dir) if config.audit.enabled else None,
            allowed_hosts=config.allowed_hosts,
            consul=consul,
            telemetry=Telemetry(config.telemetry),
        )
        await stack.enter_async_context(in_background(run_cycle_collector()))
        await stack.enter_async_context(in_background(context.telemetry.run()))
        if config.server:
            await stack.enter_async_context(running_server(config, context, requests.restart))
        if config.client:
            data_dir.make_private(config.client.data_dir)
            context.client = Client(config.client, real_host(config.client, security.transport))
        if rpc:
            await stack.enter_async_context(security.serving_rpc(rpc_app(context), rpc))
        app = add_ui(build_app(context), config.ui)
        await stack.enter_async_context(security.serving_http(app, http))
        if client := context.client:
            serve_task = await stack.enter_async_context(task_api(context))
            client.node.provide(TaskSockets(client.node.host.directories, serve_task))
            await stack.enter_async_context(in_background(client.run()))
            reloaded.append(client.reload)
        await stack.enter_async_context(serving_dns(config.dns, context))
        if config.consul.auto_advertise:
            from steppe.agent.consul import keep_advertised

            await stack.enter_async_context(in_background(keep_advertised(config, consul)))
        for name, loop in locking.loops(config, context, security, requests.restart).items():
            await stack.enter_async_context(in_background(retry_forever(name, loop)))
        _announce(config)
        security.warn()
        notifier.send("READY=1")
        on_ready()
        await requests.wait()
        log.info("stopping the agent")
        if requests.signal:
            notifier.send("STOPPING=1")
            if context.client:
                await wind_down(config, context.client, requests, notifier)
        if context.server:
            await context.server.leadership.resign()  # first, so that another leads at once
            context.server.events.close()
    return not requests.signal


def _describe(config: AgentConfig) -> AgentInfo:
    return AgentInfo(
        name=config.name,
        region=config.region,
        datacenter=config.datacenter,
        http_address=str(config.advertised_http),
        rpc_address=str(config.advertised_rpc),
        serf_port=config.serf_port,
        data_dir=str(config.data_dir),
        dev_mode=config.dev_mode,
        log_file=str(config.log.file.path) if config.log.file else "",
        has_ui=config.ui.enabled,
        shows_cli_hints=config.ui.show_cli_hints,
    )


def _announce(config: AgentConfig) -> None:
    roles = " and ".join(["server"] * bool(config.server) + ["node"] * bool(config.client))
    url = f"{config.scheme}://{config.http}"
    log.info("Steppe %s is running as %s at %s", __version__, roles, url)
    if config.unsupported:
        names = ", ".join(config.unsupported)
        log.warning("these settings are not supported, and have no effect: %s", names)
