"""`agent`: turns its flags into settings, and runs the agent."""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from steppe.cli.flags import combine, command, key_values, option, switch

# The default settings of `-dev` and `up`. With `-dev`, a file cannot turn a role off.
ALL_IN_ONE: dict[tuple[str, ...], Any] = {
    ("server", "enabled"): True,
    ("client", "enabled"): True,
    ("plugin", "raw_exec", "config", "enabled"): True,
}


def _block_flags(block: str, *names: str) -> dict[str, str]:
    return {f"{block}-{name.replace('_', '-')}": f"{block}.{name}" for name in names}


# Flags that map directly to a setting. The agent warns at start about any unsupported one.
_PLAIN_OPTIONS = {
    **_block_flags("consul", "address", "auth", "token", "ca_file", "cert_file", "key_file"),
    **_block_flags("vault", "address", "ca_file", "ca_path", "cert_file", "key_file"),
    **_block_flags("vault", "tls_server_name"),
    "client-intro-token": "client.join_token",
    "encrypt": "server.encrypt",
    "plugin-dir": "plugin_dir",
    "state-dir": "client.state_dir",
}
_PLAIN_SWITCHES = {
    **_block_flags("acl", "enabled"),
    **_block_flags("consul", "ssl", "verify_ssl", "auto_advertise", "client_auto_join"),
    **_block_flags("vault", "enabled", "tls_skip_verify"),
    "log-json": "log_json",
}
_SETTING_OF_FLAG = {
    **{flag.replace("-", "_"): to for flag, to in (_PLAIN_OPTIONS | _PLAIN_SWITCHES).items()},
    "alloc_dir": "client.alloc_dir",
    "bind": "bind_addr",
    "bootstrap_expect": "server.bootstrap_expect",
    "client": "client.enabled",
    "data_dir": "data_dir",
    "dc": "datacenter",
    "log_level": "log_level",
    "network_interface": "client.network_interface",
    "node": "name",
    "node_class": "client.node_class",
    "node_pool": "client.node_pool",
    "region": "region",
    "server": "server.enabled",
}

config_flag = option(
    "config",
    "A configuration file, or a directory of them. Later ones win.",
    multiple=True,
    type=Path,
)


@command()
@config_flag
@switch("dev", "Be a server and a node that keep nothing: tasks and data end with the agent.")
@switch("dev-connect", "The same as -dev, in which the mesh works already.")
@switch("server", "Be a server.", default=None)
@switch("client", "Be a node.", default=None)
@option("data-dir", "Where to keep state.", metavar="DIR")
@option("alloc-dir", "Where to keep allocations' files.", metavar="DIR")
@option("bind", "The address to listen on.  [default: 127.0.0.1]", metavar="ADDRESS")
@option("node", "This agent's name.", metavar="NAME")
@option("region", "Its region.")
@option("dc", "Its datacenter.")
@option("node-class", "The node's class.")
@option("node-pool", "The node's pool.")
@option("meta", "The node's metadata. Repeatable.", multiple=True, metavar="KEY=VALUE")
@option("network-interface", "The interface that gives tasks their address.")
@option("servers", "The servers that the node joins, separated by commas.", default="")
@option("retry-join", "One more server that the node joins. Repeatable.", multiple=True)
@option("join", "The same as -retry-join.", multiple=True)
@option("bootstrap-expect", "How many servers there are.", metavar="N")
@option("log-level", "DEBUG, INFO, WARN or ERROR.", metavar="LEVEL")
@combine(*(option(flag, f"Set {to}.") for flag, to in _PLAIN_OPTIONS.items()))
@combine(*(switch(flag, f"Set {to}.", default=None) for flag, to in _PLAIN_SWITCHES.items()))
def agent(
    config: Iterable[Path],
    dev: bool,
    dev_connect: bool,
    meta: Iterable[str],
    servers: str,
    retry_join: Iterable[str],
    join: Iterable[str],
    **given: object,
) -> None:
    """Run a server, a node or both. Tasks run on when it stops, and it takes them back."""
    from steppe.agent import loading

    with loading.quickly():
        from steppe.agent.agent import run, shut_down
        from steppe.agent.config import read_config
        from steppe.agent.settings import Settings

    flags = {
        tuple(_SETTING_OF_FLAG[name].split(".")): value
        for name, value in given.items()
        if value is not None
    }
    flags |= {("client", "meta", key): value for key, value in key_values(meta).items()}
    flags["client", "servers"] = (*filter(None, servers.split(",")), *retry_join, *join)
    dev |= dev_connect
    with contextlib.ExitStack() as stack:
        defaults = {}
        if dev:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steppe-")))
            scratch.chmod(0o711)  # tasks that run as other users must traverse it
            stack.callback(shut_down, scratch)
            defaults = ALL_IN_ONE | {("data_dir",): str(scratch)}
            flags = {("server", "enabled"): True, ("client", "enabled"): True} | flags
        run(lambda: read_config(Settings.load(config, defaults, flags), dev_mode=dev))
