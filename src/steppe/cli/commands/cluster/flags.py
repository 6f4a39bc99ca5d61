"""The flags that find a machine's directories, and the client for its agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from steppe.cli.commands.agent import config_flag
from steppe.cli.flags import cluster_variables, flag_group, option
from steppe.cli.http.client import ApiClient
from steppe.cli.http.dialing import TlsOptions
from steppe.model.errors import Forbidden, NotFound

if TYPE_CHECKING:
    from steppe.agent.cluster.machine import Machine


def _machine(root: Path | None, config: Sequence[Path] = ()) -> "Machine":
    from steppe.agent import loading

    with loading.quickly():
        from steppe.agent.cluster.machine import Machine
    return Machine(root, config)


_root_flag = option(
    "root",
    "Use DIR/etc/steppe.d and DIR/var/lib/steppe, and start no agent.",
    type=Path,
    metavar="DIR",
)
new_machine_flags = flag_group("machine", _machine, _root_flag)
machine_flags = flag_group("machine", _machine, _root_flag, config_flag)


def variables_of(machine: "Machine") -> dict[str, str]:
    if not machine.files.is_locked:
        raise NotFound(
            'this machine is in no locked cluster: run "steppe cluster init", "join" or "lock"'
        )
    if not (variables := cluster_variables(str(machine.files.environment))):
        raise Forbidden(f"cannot read {machine.files.environment}: run this as root")
    return variables


def client_of(machine: "Machine") -> ApiClient:
    """On a server it acts as the operator, and on a node as that node."""
    variables, node = variables_of(machine), machine.identity()
    token = variables.get("NOMAD_TOKEN") or (node.secret if node else "")
    files = machine.files
    tls = TlsOptions(str(files.authority), None, str(files.certificate), str(files.key))
    return ApiClient(
        variables["NOMAD_ADDR"], token=token, tls=tls._replace(tls_server_name="localhost")
    )
