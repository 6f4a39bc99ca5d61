"""The configuration and data directories of a machine, as `steppe cluster` finds and fills them."""

import contextlib
import json
import os
import shutil
import socket
import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

from steppe.agent import data_dir
from steppe.agent.addresses import HostPort, interface_of
from steppe.agent.client_config import NODE_DIRECTORY
from steppe.agent.cluster.files import ClusterFiles
from steppe.agent.config import AgentConfig, read_config
from steppe.agent.etcd.files import EtcdFiles
from steppe.agent.listener import bind
from steppe.agent.settings import Key, Settings, config_files
from steppe.client.allocdir.directories import AllocDirectories
from steppe.client.node import identity_file
from steppe.client.node.host import IDENTITY_FILE, STORE_FILE
from steppe.client.node.identity_file import NodeIdentity
from steppe.model.errors import Conflict, Invalid, os_errors
from steppe.supervisor import durable

Proposal: TypeAlias = dict[Key, Any]

_HEADER = '# Written by "steppe cluster". Put your own settings in other files of this directory.\n'
_SERVER_DATA = "server", "etcd", "snapshots", "cluster"


class Machine:
    """Each method raises SteppeError."""

    def __init__(self, root: Path | None, config: Sequence[Path] = ()) -> None:
        """With a `root`, everything is below it. `config` replaces `/etc/steppe.d`."""
        base = (root or Path("/")).absolute()
        self.is_host = root is None and not config
        self.config_dir = base / "etc/steppe.d"
        self.own_file = self.config_dir / "00-cluster.hcl"  # first, so that other files win
        self._given_paths = config
        default = str(base / "var/lib/steppe")
        self.data_dir = Path(self._settings().get("data_dir", default)).absolute()
        self.files = ClusterFiles(self.data_dir)

    def config(self) -> AgentConfig | None:
        """None if the files give the agent no role."""
        settings = self._settings()
        has_role = any(settings[role].get("enabled", False) for role in ("server", "client"))
        return read_config(settings) if has_role else None

    def propose(self, name: str, advertise: str, servers: Sequence[str] | None) -> Proposal:
        """The settings of a node that joins `servers`, or with None those of a server."""
        proposal: Proposal = {
            ("name",): name,
            ("data_dir",): str(self.data_dir),
            ("bind_addr",): "::" if ":" in advertise else "0.0.0.0",
            ("acl", "enabled"): True,
            ("tls", "managed"): True,
            ("server", "enabled"): servers is None,
            ("client", "enabled"): True,
        }
        if servers:
            proposal["client", "servers"] = tuple(servers)
        if interface := interface_of(advertise):
            proposal["client", "network_interface"] = interface
        return proposal | {("advertise", port): advertise for port in ("http", "rpc", "serf")}

    def config_with(self, proposal: Proposal) -> AgentConfig:
        """The configuration that the agent would have, with the operator's own files."""
        others = (it for each in self._paths for it in config_files(each) if it != self.own_file)
        return read_config(Settings.load(others, proposal, {}))

    def write_config(self, proposal: Proposal) -> None:
        with os_errors(f"write {self.own_file}"):
            self.config_dir.mkdir(parents=True, exist_ok=True)
            with durable.replacing(self.own_file) as temporary:
                temporary.write_text(_HEADER + _as_hcl(proposal))
                temporary.chmod(0o644)

    def require_unused(self, remedy: str) -> None:
        stores = data_dir.DATABASE, Path(NODE_DIRECTORY, STORE_FILE), Path("etcd/data")
        for store in (self.data_dir / each for each in stores):
            if store.exists() and not self.own_file.exists():
                raise Conflict(f"{store} belongs to a cluster, which is left as it is. {remedy}")

    def require_ready_for(self, config: AgentConfig) -> None:
        """Check all that could fail later, while nothing has been written."""
        for directory in self.config_dir, self.data_dir:
            nearest = next(each for each in (directory, *directory.parents) if each.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise Invalid(f"cannot write in {nearest}: run this as root, or give -root=DIR")
        if not data_dir.lock_holder(self.data_dir):
            bind(config.http, "HTTP").close()
        if config.server and not (data_dir.lock_holder(self.data_dir) and self.files.secrets()):
            bind(config.rpc, "RPC").close()

    def identity(self) -> NodeIdentity | None:
        with os_errors("read the node's identity"):
            return identity_file.read(self.data_dir / NODE_DIRECTORY / IDENTITY_FILE)

    def create_data_dir(self, identity: NodeIdentity) -> None:
        with os_errors(f"create {self.data_dir}"):
            self.data_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        identity_file.write(
            data_dir.make_private(self.data_dir / NODE_DIRECTORY) / IDENTITY_FILE, identity
        )

    async def erase(self, config: AgentConfig, *, keep_state: bool) -> Path | None:
        """Remove what a stopped machine has of its cluster. Returns where a state has been kept."""
        if config.client:
            directories = AllocDirectories(config.client.allocations_dir)
            for alloc_id in directories.allocations():
                await directories.remove(alloc_id)
        kept = self.data_dir / f"left-{time.strftime('%Y%m%d-%H%M%S')}" if keep_state else None
        with os_errors(f"clear {self.data_dir}"):
            for path in (self.data_dir / name for name in (NODE_DIRECTORY, *_SERVER_DATA)):
                if kept and path.name in _SERVER_DATA and path.exists():
                    path.rename(data_dir.make_private(kept) / path.name)
                elif path.exists():
                    shutil.rmtree(path)
            self.own_file.unlink(missing_ok=True)
        return kept

    @property
    def etcd_files(self) -> EtcdFiles:
        return EtcdFiles(self.data_dir)

    @property
    def _paths(self) -> Sequence[Path]:
        return self._given_paths or ([self.config_dir] if self.config_dir.is_dir() else [])

    def _settings(self) -> Settings:
        return Settings.load(self._paths, {}, {})


def address_towards(destination: HostPort) -> str:
    """This machine's address on the way there, or "" if there is none. Nothing is sent."""
    with contextlib.suppress(OSError):
        family, kind, _, _, address = socket.getaddrinfo(*destination, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    return ""


def _as_hcl(settings: Proposal) -> str:
    lines = []
    by_block = sorted(settings.items(), key=lambda entry: entry[0][:-1])
    for block, entries in groupby(by_block, key=lambda entry: entry[0][:-1]):
        values = {key[-1]: json.dumps(value, ensure_ascii=False) for key, value in entries}
        width, indent = max(map(len, values)), "  " * len(block)
        body = [f"{indent}{name:{width}} = {value}" for name, value in values.items()]
        lines += ["", f"{block[0]} {{", *body, "}"] if block else ["", *body]
    return "\n".join(lines) + "\n"
