"""A group's own network, and its tasks' place in it."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from steppe.client.decisions import environment
from steppe.client.decisions.records import Orders
from steppe.client.mesh.proxy_drivers import driver_for
from steppe.client.node import Node
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.engine import await_engine
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope, TaskStep
from steppe.drivers.driver import Driver, LaunchSpec
from steppe.drivers.sandbox import Sandbox, SandboxMaker
from steppe.model.errors import Invalid, Unavailable
from steppe.model.resources import DNSConfig, NetworkResource
from steppe.network.networks import Networks, Wanted

log = logging.getLogger(__name__)

_HOST_MODES = ("", "host")
_HOSTNAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_SEPARATORS = re.compile(r"[;=\0]")  # of CNI_ARGS, which has no way to escape them
_NAMES_FOR_PLUGINS = ("REGION", "NAMESPACE", "JOB_ID", "GROUP_NAME", "ALLOC_ID")


class GroupNetwork(GroupStep):
    scope = Scope.BOOT

    async def prepare(self, ledger: Ledger) -> None:
        if not (block := _own_network(ledger.orders)):
            return
        networks, variables = _networks(ledger.node), _group_variables(ledger)
        wanted = _wanted(ledger.orders, block, variables)
        makers = _makers(ledger.node.machine.drivers)
        drivers = (driver_for(ledger, task) for task in ledger.orders.group.tasks)
        maker = next((name for name in drivers if name in makers), "")
        await networks.claim(ledger.id, maker)
        if maker:
            await await_engine(ledger, maker)
            sandbox = await makers[maker].ensure_sandbox(ledger.id, wanted.hostname, variables)
            outcome = await networks.ensure(wanted, sandbox.path, sandbox.holder)
        else:
            outcome = await networks.ensure(wanted, None, "")
        if outcome.is_new or outcome.status != ledger.progress.network:
            for name, record in ledger.progress.tasks.items():
                if record.is_up:
                    Site(ledger, name).restart("The group's network had to be made again")
            ledger.record(replace(ledger.progress, network=outcome.status))

    async def teardown(self, ledger: Ledger) -> None:
        machine = ledger.node.machine
        if machine.networks and _own_network(ledger.orders):
            await remove_network(machine.networks, machine.drivers, ledger.id)

    async def sweep(self, node: Node, keep: Collection[str]) -> None:
        if not (networks := node.machine.networks):
            return
        for alloc_id in networks.records.ids():
            if alloc_id not in keep:
                try:
                    await remove_network(networks, node.machine.drivers, alloc_id)
                except Unavailable as error:
                    log.warning("cannot remove the network of allocation %s: %s", alloc_id, error)
        for name, maker in _makers(node.machine.drivers).items():
            if (driver := node.fingerprint.drivers.get(name)) and driver.healthy:
                await maker.sweep_sandboxes(keep)


class JoinNetwork(TaskStep):
    scope = Scope.LAUNCH

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if not site.record.state.started_at:
            for notice in _without_effect(site):
                site.tell("Network", notice)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        ledger = site.ledger
        spec = replace(spec, dns=_dns(ledger))
        if not _own_network(ledger.orders):
            return spec
        networks = _networks(ledger.node)
        record = networks.records.get(ledger.id)
        if not (record and record.path):
            raise Unavailable("the group's network is not ready")
        added = environment.network_environment(spec.ports, ledger.progress.network)
        filled = {name: environment.interpolate(text, added) for name, text in spec.env.items()}
        return replace(
            spec,
            env=added | filled,
            sandbox=Sandbox(path=Path(record.path), holder=record.holder),
            hosts_file=networks.hosts_file(ledger.id),
        )


async def remove_network(networks: Networks, drivers: Mapping[str, Driver], alloc_id: str) -> None:
    """Safe to repeat: the record goes last."""
    if not (record := networks.records.get(alloc_id)):
        return
    maker = _makers(drivers).get(record.maker)
    sandbox = await maker.find_sandbox(alloc_id) if maker else None
    await networks.unwire(alloc_id, sandbox.path if sandbox else None)
    if maker:
        await maker.remove_sandbox(alloc_id)
    await networks.forget(alloc_id)


def _own_network(orders: Orders) -> NetworkResource | None:
    return next((each for each in orders.group.networks if each.mode not in _HOST_MODES), None)


def _networks(node: Node) -> Networks:
    if not node.machine.networks:
        raise Invalid("this node cannot give a group a network of its own")
    return node.machine.networks


def _makers(drivers: Mapping[str, Driver]) -> dict[str, SandboxMaker]:
    return {name: each for name, each in drivers.items() if isinstance(each, SandboxMaker)}


def _group_variables(ledger: Ledger) -> dict[str, str]:
    outer = ledger.node.variables()
    return outer | environment.group_environment(ledger.orders, outer)


def _wanted(orders: Orders, block: NetworkResource, variables: Mapping[str, str]) -> Wanted:
    hostname = environment.interpolate(block.hostname, variables)
    if hostname and not _HOSTNAME.fullmatch(hostname):
        raise Invalid(
            f'the network\'s hostname "{hostname}" is not valid: '
            'use up to 64 letters, digits, ".", "_" and "-"'
        )
    return Wanted(
        alloc_id=orders.allocation.id,
        mode=block.mode,
        hostname=hostname,
        args=_plugin_args(block, variables),
        ports=orders.allocation.allocated_resources.shared.ports,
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


def _dns(ledger: Ledger) -> DNSConfig | None:
    """The job's block, or else what the network's plugins propose."""
    written = next((each.dns for each in ledger.orders.group.networks if each.dns), None)
    if written is None or written == DNSConfig():
        return ledger.progress.network.dns if ledger.progress.network else None
    variables = _group_variables(ledger)

    def filled(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(environment.interpolate(text, variables) for text in texts)

    return DNSConfig(
        servers=filled(written.servers),
        searches=filled(written.searches),
        options=filled(written.options),
    )


def _without_effect(site: Site) -> Iterator[str]:
    for block in site.ledger.orders.group.networks:
        if block.mode in _HOST_MODES and (block.hostname or (block.cni and block.cni.args)):
            yield 'The network\'s hostname and cni have no effect in mode "host"'
    for block in site.task.resources.networks:
        if block.mode not in _HOST_MODES or block.hostname or block.dns or block.cni:
            yield "Only the group's network block can set mode, hostname, dns and cni"
