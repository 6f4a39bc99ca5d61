"""`steppe up` and `steppe down`: a cluster of one machine, kept in the user's data directory."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from steppe.cli.commands.agent import ALL_IN_ONE, config_flag
from steppe.cli.commands.ingress import url_of
from steppe.cli.commands.job.run import submit_and_follow
from steppe.cli.files.jobfile import JobFile, JobReader, job_file_flags
from steppe.cli.flags import argument, command, option
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.dialing import TlsOptions
from steppe.cli.show.output import echo, echo_err, table
from steppe.model.errors import SteppeError

if TYPE_CHECKING:
    from steppe.agent.config import AgentConfig

_JOIN_SECONDS = 10
_LISTEN_SECONDS = 5
_INGRESS = {
    "enabled": True,
    "on_demand": True,
    "address": "127.0.0.1",
    "http_port": 8080,
    "https_port": 8443,
}

_data_dir_flag = option(
    "data-dir",
    "Where the state is kept.  [default: ~/.local/share/steppe]",
    type=Path,
    metavar="DIR",
)


@command()
@argument("jobs", multiple=True, metavar="[JOB_FILE]...")
@_data_dir_flag
@config_flag
@job_file_flags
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
        from steppe.agent.data_dir import lock_holder
        from steppe.agent.settings import Settings

    files = [reader.load(path) for path in jobs]  # first, so that a bad file starts no agent
    defaults = ALL_IN_ONE | {("data_dir",): str(_default_directory()), ("log_level",): "WARN"}
    defaults["mesh", "replace_consul"] = True
    defaults |= {("ingress", name): value for name, value in _INGRESS.items()}
    flags: dict[tuple[str, ...], str] = {("data_dir",): str(data_dir)} if data_dir else {}

    def configure() -> "AgentConfig":
        return read_config(Settings.load(config, defaults, flags))

    agent = configure()
    client = _local_client(agent)
    if lock_holder(agent.data_dir):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # this process is no agent
        echo(f"Steppe is already up at {client.address}.")
        return _run_jobs(client, files)

    def follow() -> None:
        echo(f"Steppe is up at {client.address}, with its data in {agent.data_dir}.")
        try:
            if files:
                _await_node(client)
            _run_jobs(client, files)
        except SteppeError as error:
            echo_err(f"Error: {error}")
        echo('\nCtrl-C stops Steppe and leaves the tasks running. "steppe down" stops everything.')

    run(configure, on_ready=threading.Thread(target=follow, daemon=True).start)
    return 0


@command()
@_data_dir_flag
@config_flag
def down(data_dir: Path | None, config: Iterable[Path]) -> None:
    """Stop the agent and every task. The jobs are kept, so the next "up" starts them again."""
    from steppe.agent.agent import shut_down
    from steppe.agent.settings import Settings, duration
    from steppe.client.config import ClientConfig

    settings = Settings.load(config, {}, {})
    directory = data_dir or Path(settings.get("data_dir", str(_default_directory())))
    if not directory.is_dir():
        echo(f"There is nothing to stop: {directory} does not exist.")
        return
    longest = settings["client"].get("max_kill_timeout", ClientConfig.max_kill_timeout, duration)
    shut_down(directory, longest)
    echo("Steppe and its tasks have stopped.")


def _default_directory() -> Path:
    return platformdirs.user_data_path("steppe")


def _local_client(agent: "AgentConfig") -> ApiClient:
    """A client for the local agent. Skips TLS verification: the certificate may omit localhost."""
    tls = TlsOptions(
        client_cert=agent.tls.cert_file, client_key=agent.tls.key_file, tls_skip_verify=True
    )
    address = f"{agent.scheme}://{agent.http.reachable()}"
    return ApiClient(address, token=os.environ.get("NOMAD_TOKEN", ""), tls=tls)


def _await_node(client: ApiClient) -> None:
    """Wait for the node to join. A job submitted earlier would be reported as unplaced."""
    deadline = time.monotonic() + _JOIN_SECONDS
    while time.monotonic() < deadline:
        if any(node["Status"] == "ready" for node in client.get(route("nodes"))):
            return
        time.sleep(0.05)


def _is_workflow(job: Document) -> bool:
    """Whether it has steps to follow, and waits for no job that a later file may bring."""
    blocks = job, *(job.get("TaskGroups") or ())
    needs = [each for block in blocks for each in block.get("DependsOn") or ()]
    return bool(needs) and not any(each.get("Job") for each in needs)


def _run_jobs(client: ApiClient, files: Iterable[JobFile]) -> int:
    codes = [submit_and_follow(client, *file, wait=_is_workflow(file.job)) for file in files]
    if rows := _addresses(client):
        echo("\n" + table("Allocation|Port|Address", rows))
    _show_routes(client)
    return max(codes, default=0)


def _show_routes(client: ApiClient) -> None:
    deadline = time.monotonic() + _LISTEN_SECONDS
    while found := client.get_if_present("/ingress/status", namespace="*"):
        if not (found["Routes"] and found["Proxies"]):
            return
        proxy = found["Proxies"][0]
        if proxy["Problem"] and time.monotonic() < deadline:
            time.sleep(0.1)
            continue
        rows = ((each["Service"], url_of(each, proxy)) for each in found["Routes"])
        echo("\n" + table("Service|Address", rows))
        if proxy["Problem"]:
            echo_err(f"The ingress is not serving: {proxy['Problem']}")
        return


def _addresses(client: ApiClient) -> list[tuple[str, str, str]]:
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
    """Wait for a port to open. A job kept from an earlier `up` has no deployment to wait for."""
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection((host, port), left):
            return
        time.sleep(0.05)
