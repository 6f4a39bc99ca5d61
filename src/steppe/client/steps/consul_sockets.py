"""The sockets through which a group's proxies and native services reach Consul."""

import asyncio
import contextlib
import os
import socket
import uuid
from functools import partial
from pathlib import Path
from typing import NoReturn

from steppe.client.consul.access import GRPC_SOCKET, HTTP_SOCKET, consul_of, grpc_address
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.step import GroupStep, Scope
from steppe.client.storage.confinement import SHARED, Tree, locate
from steppe.drivers.concurrency import first
from steppe.mesh.relay import UNIX, relay
from steppe.model.proxies import in_host_mode, is_built_in


class ConsulSockets(GroupStep):
    """They end with the agent, and the next one makes them anew."""

    scope = Scope.BOOT

    async def attend(self, ledger: Ledger) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name, target in _wanted(ledger).items():
                tasks.create_task(_keep_relaying(ledger, f"{SHARED}/{name}", target))


def _wanted(ledger: Ledger) -> dict[str, str]:
    """Where each socket leads."""
    node, group, sockets = ledger.node, ledger.orders.group, {}
    for service in group.services:
        if not service.connect or is_built_in(service, node.fingerprint.attributes):
            continue
        if service.connect.native:
            sockets[HTTP_SOCKET] = consul_of(node).settings.place
        else:
            sockets[GRPC_SOCKET] = grpc_address(node)
    needed = not in_host_mode(group)
    return {name: to for name, to in sockets.items() if needed or to.startswith(UNIX)}


async def _keep_relaying(ledger: Ledger, path: str, target: str) -> NoReturn:
    directories = ledger.node.machine.directories
    tree = directories.tree(ledger.id)
    while True:
        await ledger.until(lambda: directories.exists(ledger.id))
        with socket.socket(socket.AF_UNIX) as listener:
            listen_at(listener, tree, path)
            await first(ledger.until(partial(_is_gone, tree.root / path)), relay(listener, target))


def listen_at(listener: socket.socket, tree: Tree, path: str) -> None:
    """It is made where no task can swap it for a link, and then moved into place."""
    with locate(tree, f".{uuid.uuid4()}") as draft, locate(tree, path, make_parents=True) as place:
        listener.bind(f"/proc/self/fd/{draft.directory}/{draft.name}")  # short, wherever that is
        listener.listen()
        try:
            os.chmod(draft.name, 0o777, dir_fd=draft.directory)
            os.rename(
                draft.name, place.name, src_dir_fd=draft.directory, dst_dir_fd=place.directory
            )
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft.name, dir_fd=draft.directory)


def _is_gone(path: Path) -> bool:
    return not os.path.lexists(path)
