"""`steppe up` and `steppe down`: a cluster of one machine, kept in the user's data directory."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import platformdirs

from steppe.cli.commands.agent import ALL_IN_ONE, configuration
from steppe.cli.commands.job.run import submit_and_follow
from steppe.cli.files.jobfile import JobFile, JobReader, reads_jobs
from steppe.cli.flags import command, option
from steppe.cli.http.client import Client, route
from steppe.cli.http.dialing import Tls
from steppe.cli.show.output import complain, say, table
from steppe.model.errors import SteppeError

if TYPE_CHECKING:
    from steppe.agent.config import AgentConfig

_JOIN_SECONDS = 10
_LISTEN_SECONDS = 5

data_directory = option(
    "data-dir",
    "Where the state is kept.  [default: ~/.local/share/steppe]",
    type=click.Path(path_type=Path),
    metavar="DIR",
)


@command()
@click.argument("jobs", nargs=-1, metavar="[JOB_FILE]...")
@data_directory
@configuration
@reads_jobs
def up(
    jobs: Sequence[str], data_dir: Path | None, config: Iterable[Path], reader: JobReader
) -> int:
    """Start a server and a node, run the job files, and say where the jobs answer.

    Ctrl-C stops Steppe and leaves the tasks running. The next "up" takes them back, and
    "down" stops everything.
    """
    from steppe.agent import loading

    with loading.quickly():
        from steppe.agent.agent import run
        from steppe.agent.config import read_config
        from steppe.agent.data_dir import holder
        from steppe.agent.settings import Settings

    files = [reader.load(path) for path in jobs]  # a mistake in one starts nothing
    defaults = ALL_IN_ONE | {("data_dir",): str(_default_directory()), ("log_level",): "WARN"}
    defaults["mesh", "replace_consul"] = True
    flags: dict[tuple[str, ...], str] = {("data_dir",): str(data_dir)} if data_dir else {}

    def configure() -> "AgentConfig":
        return read_config(Settings.load(config, defaults, flags))

    agent = configure()
    client = _own_client(agent)
    if holder(agent.data_dir):
        say(f"Steppe is already up at {client.address}.")
        return _run_jobs(client, files)

    def follow() -> None:
        say(f"Steppe is up at {client.address}, with its data in {agent.data_dir}.")
        try:
            if files:
                _await_node(client)
            _run_jobs(client, files)
        except SteppeError as refusal:
            complain(f"Error: {refusal}")
        say('\nCtrl-C stops Steppe and leaves the tasks running. "steppe down" stops everything.')

    run(configure, on_ready=threading.Thread(target=follow, daemon=True).start)
    return 0


@command()
@data_directory
def down(data_dir: Path | None) -> None:
    """Stop the agent and every task. The jobs are kept, so the next "up" starts them again."""
    from steppe.agent.agent import shut_down

    directory = data_dir or _default_directory()
    if not directory.is_dir():
        say(f"There is nothing to stop: {directory} does not exist.")
        return
    shut_down(directory)
    say("Steppe and its tasks have stopped.")


def _default_directory() -> Path:
    return platformdirs.user_data_path("steppe")


def _own_client(agent: "AgentConfig") -> Client:
    """It dials a port of this machine, for which the agent's certificate may have no name."""
    tls = Tls(client_cert=agent.tls.cert_file, client_key=agent.tls.key_file, tls_skip_verify=True)
    address = f"{agent.scheme}://{agent.http.reachable()}"
    return Client(address, token=os.environ.get("NOMAD_TOKEN", ""), tls=tls)


def _await_node(client: Client) -> None:
    """Or a job would be reported as unplaced a moment before the node joins."""
    deadline = time.monotonic() + _JOIN_SECONDS
    while time.monotonic() < deadline:
        if any(node["Status"] == "ready" for node in client.get(route("nodes"))):
            return
        time.sleep(0.05)


def _run_jobs(client: Client, files: Iterable[JobFile]) -> int:
    codes = [submit_and_follow(client, *file) for file in files]
    if rows := _addresses(client):
        say("\n" + table("Allocation|Port|Address", rows))
    return max(codes, default=0)


def _addresses(client: Client) -> list[tuple[str, str, str]]:
    live = 'DesiredStatus == "run" and (ClientStatus == "running" or ClientStatus == "pending")'
    rows, deadline = [], time.monotonic() + _LISTEN_SECONDS
    for stub in client.get(route("allocations"), namespace="*", resources="true", filter=live):
        for port in stub["AllocatedResources"]["Shared"]["Ports"] or ():
            host = f"[{port['HostIP']}]" if ":" in port["HostIP"] else port["HostIP"]
            scheme = f"{port['Label']}://" if port["Label"] in ("http", "https") else ""
            if scheme:
                _await_listener(port["HostIP"], port["Value"], deadline)
            rows.append((stub["Name"], port["Label"], f"{scheme}{host}:{port['Value']}"))
    return sorted(rows)


def _await_listener(host: str, port: int, deadline: float) -> None:
    """A job that was kept from an earlier "up" has no rollout to wait for."""
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection((host, port), left):
            return
        time.sleep(0.05)
