"""The servers' part of the agent's `mesh` block."""

import msgspec

from steppe.model.mesh import Action
from steppe.model.time import HOUR, SECOND, Duration, parse_duration

_SHORTEST_LIFE = 4 * SECOND  # a certificate counts whole seconds
_LONGEST_LIFE = 8760 * HOUR


class MeshSettings(msgspec.Struct, frozen=True, kw_only=True):
    certificate_ttl: str = "72h"
    default_intention: Action = "allow"

    def __post_init__(self) -> None:
        if not _SHORTEST_LIFE <= self.certificate_life <= _LONGEST_LIFE:
            raise ValueError(
                f'certificate_ttl must be from 4s to 8760h, not "{self.certificate_ttl}"'
            )

    @property
    def certificate_life(self) -> Duration:
        return parse_duration(self.certificate_ttl)
