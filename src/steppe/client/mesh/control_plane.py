"""What the `Sidecar` step asks of whoever configures Envoy: Consul, or Steppe itself."""

from typing import Protocol

from steppe.client.decisions.connect import Member
from steppe.client.decisions.environment import group_environment
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site


class ControlPlane(Protocol):
    """One serves every proxy, on every node of the process. `site` is the proxy's task.

    `Unavailable` leaves a launch to the restart policy, and any other refusal is final.
    """

    async def envoy_version(self, site: Site) -> str:
        """What `${NOMAD_envoy_version}` stands for. Asked before each launch that needs it."""

    async def bootstrap(self, site: Site, member: Member) -> bytes:
        """Asked before every launch, and never beside a running proxy. It may wait."""

    async def attend(self, site: Site, member: Member) -> None:
        """Runs beside a launch, started or taken back, and is tried again if it raises."""


def group_variables(ledger: Ledger) -> dict[str, str]:
    """What a `connect` block can refer to."""
    outer = ledger.node.host_env | ledger.node.variables()
    return outer | group_environment(ledger.orders, outer)


def write_secret(site: Site, name: str, data: bytes) -> None:
    """Into the task's `secrets`, which is in memory."""
    site.ledger.node.machine.directories.write(site.ledger.id, f"{site.name}/secrets/{name}", data)
