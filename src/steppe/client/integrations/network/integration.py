"""A group's own network, and its tasks' place in it."""

import asyncio
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from steppe.base.fairness import KeyedSemaphore
from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.engine import await_engine
from steppe.client.context.hooks import GroupHook, Scope, TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.node.node import LocalNode
from steppe.client.policy import environment
from steppe.client.policy.records import DesiredAlloc
from steppe.drivers.driver import Driver, LaunchSpec
from steppe.drivers.sandbox import Sandbox, SandboxProvider
from steppe.model.errors import Invalid, Unavailable
from steppe.model.resources import DNSConfig, NetworkResource
from steppe.network.networks import AllocNetworks, NetworkSpec

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 300
_RULES_SECONDS = 10  # between checks for flushed firewall rules
_CHANGES_OF_A_JOB = 4  # at once: all jobs' changes wait for one thread
_HOST_MODES = ("", "host")
_HOSTNAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_SEPARATORS = re.compile(r"[;=\0]")  # of CNI_ARGS, which has no way to escape them
_NAMES_FOR_PLUGINS = ("REGION", "NAMESPACE", "JOB_ID", "GROUP_NAME", "ALLOC_ID")


class GroupNetwork(GroupHook):
    scope = Scope.BOOT

    def __init__(self) -> None:
        self._turns = KeyedSemaphore(_CHANGES_OF_A_JOB)

    async def prepare(self, alloc: AllocContext) -> None:
        if not (block := _own_network(alloc.desired)):
            return
        networks, variables = _networks(alloc.node), _group_variables(alloc)
        wanted = _wanted(alloc.desired, block, variables)
        makers = _makers(alloc.node.host.drivers)
        drivers = (alloc.driver_for(task) for task in alloc.desired.group.tasks)
        maker = next((name for name in drivers if name in makers), "")
        turn = self._turns.of(alloc.job_family)
        async with turn:
            await networks.claim(alloc.id, maker)
        path, holder = None, ""
        if maker:
            await await_engine(alloc, maker)
            sandbox = await makers[maker].ensure_sandbox(alloc.id, wanted.hostname, variables)
            path, holder = sandbox.path, sandbox.holder
        async with turn:
            outcome = await networks.ensure(wanted, path, holder)
        if outcome.is_new or outcome.status != alloc.state.network:
            for name, record in alloc.state.tasks.items():
                if record.is_up:
                    TaskContext(alloc, name).restart("The group's network had to be made again")
            alloc.record(replace(alloc.state, network=outcome.status))

    async def teardown(self, alloc: AllocContext) -> None:
        host = alloc.node.host
        if host.networks and _own_network(alloc.desired):
            async with self._turns.of(alloc.job_family):
                await remove_network(host.networks, host.drivers, alloc.id)


class JoinNetwork(TaskHook):
    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if not ctx.record.state.started_at:
            for notice in _without_effect(ctx):
                ctx.emit("Network", notice)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        alloc = ctx.alloc
        spec = replace(spec, dns=_dns(alloc))
        if not _own_network(alloc.desired):
            return spec
        networks = _networks(alloc.node)
        record = networks.records.get(alloc.id)
        if not (record and record.path):
            raise Unavailable("the group's network is not ready")
        added = environment.network_environment(spec.ports, alloc.state.network)
        filled = {name: environment.interpolate(text, added) for name, text in spec.env.items()}
        return replace(
            spec,
            env=added | filled,
            sandbox=Sandbox(path=Path(record.path), holder=record.holder),
            hosts_file=networks.hosts_file(alloc.id),
        )


class NetworkIntegration(Integration):
    task_hooks = (JoinNetwork(),)

    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self.group_hooks = (GroupNetwork(),)

    async def run(self) -> None:
        while networks := self.node.host.networks:
            await self._remove_orphans(networks)
            for _ in range(_SWEEP_SECONDS // _RULES_SECONDS):
                await networks.restore_rules()
                await asyncio.sleep(_RULES_SECONDS)

    async def _remove_orphans(self, networks: AllocNetworks) -> None:
        """Remove the networks of allocations of which the node has no record."""
        drivers, known = self.node.host.drivers, self.allocs.by_id.keys()
        for alloc_id in networks.records.ids():
            if alloc_id not in known:
                try:
                    await remove_network(networks, drivers, alloc_id)
                except Unavailable as error:
                    log.warning("cannot remove the network of allocation %s: %s", alloc_id, error)
        for name, maker in _makers(drivers).items():
            if (driver := self.node.fingerprint.drivers.get(name)) and driver.healthy:
                await maker.sweep_sandboxes(known)


async def remove_network(
    networks: AllocNetworks, drivers: Mapping[str, Driver], alloc_id: str
) -> None:
    """Remove an allocation's network. This is safe to repeat, as its record is deleted last."""
    if not (record := networks.records.get(alloc_id)):
        return
    maker = _makers(drivers).get(record.maker)
    sandbox = await maker.find_sandbox(alloc_id) if maker else None
    await networks.disconnect(alloc_id, sandbox.path if sandbox else None)
    if maker:
        await maker.remove_sandbox(alloc_id)
    await networks.forget(alloc_id)


def _own_network(desired: DesiredAlloc) -> NetworkResource | None:
    return next((each for each in desired.group.networks if each.mode not in _HOST_MODES), None)


def _networks(node: LocalNode) -> AllocNetworks:
    if not node.host.networks:
        raise Invalid("this node cannot give a group a network of its own")
    return node.host.networks


def _makers(drivers: Mapping[str, Driver]) -> dict[str, SandboxProvider]:
    return {name: each for name, each in drivers.items() if isinstance(each, SandboxProvider)}


def _group_variables(alloc: AllocContext) -> dict[str, str]:
    outer = alloc.node.variables()
    return outer | environment.group_environment(alloc.desired, outer)


def _wanted(
    desired: DesiredAlloc, block: NetworkResource, variables: Mapping[str, str]
) -> NetworkSpec:
    hostname = environment.interpolate(block.hostname, variables)
    if hostname and not _HOSTNAME.fullmatch(hostname):
        raise Invalid(
            f'the network\'s hostname "{hostname}" is not valid: '
            'use up to 64 letters, digits, ".", "_" and "-"'
        )
    return NetworkSpec(
        alloc_id=desired.allocation.id,
        mode=block.mode,
        hostname=hostname,
        args=_plugin_args(block, variables),
        ports=desired.allocation.allocated_resources.shared.ports,
    )


def _plugin_args(block: NetworkResource, variables: Mapping[str, str]) -> dict[str, str]:
    names = {f"NOMAD_{name}": variables[f"NOMAD_{name}"] for name in _NAMES_FOR_PLUGINS}
    args = {name: value for name, value in names.items() if not _SEPARATORS.search(value)}
    for written in block.cni.args.items() if block.cni else ():
        key, value = (environment.interpolate(text, variables) for text in written)
        if _SEPARATORS.search(key + value):
            raise Invalid(f'the cni argument "{key}" cannot hold ";" or "=", and is "{value}"')
        args[key] = value
    return args


def _dns(alloc: AllocContext) -> DNSConfig | None:
    """The job's block, or else what the network's plugins propose."""
    written = next((each.dns for each in alloc.desired.group.networks if each.dns), None)
    if written is None or written == DNSConfig():
        return alloc.state.network.dns if alloc.state.network else None
    variables = _group_variables(alloc)

    def filled(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(environment.interpolate(text, variables) for text in texts)

    return DNSConfig(
        servers=filled(written.servers),
        searches=filled(written.searches),
        options=filled(written.options),
    )


def _without_effect(ctx: TaskContext) -> Iterator[str]:
    for block in ctx.alloc.desired.group.networks:
        if block.mode in _HOST_MODES and (block.hostname or (block.cni and block.cni.args)):
            yield 'The network\'s hostname and cni have no effect in mode "host"'
    for block in ctx.task.resources.networks:
        if block.mode not in _HOST_MODES or block.hostname or block.dns or block.cni:
            yield "Only the group's network block can set mode, hostname, dns and cni"
