"""`steppe operator etcd`: the key that servers share, and the move between SQLite and etcd."""

import os
from collections.abc import Iterable
from pathlib import Path

from steppe.cli.commands.agent import config_flag
from steppe.cli.flags import argument, command, option
from steppe.cli.show.output import echo
from steppe.cli.values import Choice
from steppe.model.errors import Conflict, Invalid


@command()
@argument("path", type=Path)
def keygen(path: Path) -> None:
    """Make the file for the etcd block's key_file. Every server needs the same one."""
    from steppe.agent.key_file import create

    if os.path.lexists(path):
        raise Conflict(f'"{path}" already exists, and a cluster may depend on it')
    try:
        create(path)
    except OSError as error:
        raise Invalid(f'cannot write "{path}": {error.strerror}') from None
    echo(f'Wrote a key to "{path}". Copy it to every server, and keep a copy with your backups.')


@command()
@config_flag
@option("to", "Where the state goes.", type=Choice(["etcd", "sqlite"]), required=True)
@option("data-dir", "The server's data directory, if the files do not name it.", metavar="DIR")
def move(config: Iterable[Path], to: str, data_dir: str | None) -> None:
    """Move a cluster's state, with every server stopped. Give a server's configuration, with its
    etcd block. Tasks run on meanwhile."""
    import asyncio

    from steppe.agent.config import read_config
    from steppe.agent.data_dir import DATABASE, locked
    from steppe.agent.settings import Settings
    from steppe.agent.state_move import SET_ASIDE, to_etcd, to_sqlite

    flags: dict[tuple[str, ...], object] = {("server", "enabled"): True}
    if data_dir:
        flags["data_dir",] = data_dir
    agent = read_config(Settings.load(config, {}, flags), dev_mode=False)
    if not agent.etcd:
        raise Invalid("the configuration has no server.etcd block: name its file with -config")
    with locked(agent.data_dir):
        index = asyncio.run((to_etcd if to == "etcd" else to_sqlite)(agent.data_dir, agent.etcd))
    if to == "etcd":
        echo(f"Moved the state to etcd, at index {index}. Start the servers with the etcd block.")
        echo(f"The database is now {agent.data_dir / SET_ASIDE}. Delete it once they run.")
    else:
        echo(f"Copied the state to {agent.data_dir / DATABASE}, at index {index}.")
        echo("Remove the etcd block, and start this server only.")
