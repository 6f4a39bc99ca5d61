"""The sockets through which a group's proxies and native services reach Consul."""

import asyncio
import contextlib
import os
import socket
import uuid
from functools import partial
from pathlib import Path
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.client.allocdir.confinement import SHARED, AllocTree, locate
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Scope
from steppe.client.integrations.consul.access import (
    GRPC_SOCKET,
    HTTP_SOCKET,
    consul_of,
    grpc_address,
)
from steppe.mesh.relay import UNIX, relay
from steppe.model.proxies import in_host_mode, is_built_in


class ConsulSockets(GroupHook):
    """Relays from sockets in the allocation's directory to Consul, while the agent runs."""

    scope = Scope.BOOT

    async def run(self, alloc: AllocContext) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name, target in _wanted(alloc).items():
                tasks.create_task(_keep_relaying(alloc, f"{SHARED}/{name}", target))


def _wanted(alloc: AllocContext) -> dict[str, str]:
    """The sockets that the group needs, each with the address to which it is relayed."""
    node, group, sockets = alloc.node, alloc.desired.group, {}
    for service in group.services:
        if not service.connect or is_built_in(service, node.fingerprint.attributes):
            continue
        if service.connect.native:
            sockets[HTTP_SOCKET] = consul_of(node).settings.effective_address
        else:
            sockets[GRPC_SOCKET] = grpc_address(node)
    needed = not in_host_mode(group)
    return {name: to for name, to in sockets.items() if needed or to.startswith(UNIX)}


async def _keep_relaying(alloc: AllocContext, path: str, target: str) -> NoReturn:
    directories = alloc.node.host.directories
    tree = directories.tree(alloc.id)
    while True:
        await alloc.until(lambda: directories.exists(alloc.id))
        with socket.socket(socket.AF_UNIX) as listener:
            listen_at(listener, tree, path)
            await first(alloc.until(partial(_is_gone, tree.root / path)), relay(listener, target))


def listen_at(listener: socket.socket, tree: AllocTree, path: str) -> None:
    """Bind the socket where no task can swap it for a link, and then move it into place."""
    with locate(tree, f".{uuid.uuid4()}") as draft, locate(tree, path, make_parents=True) as place:
        # Through the descriptor, since the real path may be too long for a socket.
        listener.bind(f"/proc/self/fd/{draft.directory}/{draft.name}")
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
