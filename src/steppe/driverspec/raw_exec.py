"""Declares the `raw_exec` driver, which runs a plain process on the host."""

from typing import Annotated

import msgspec

from steppe.driverspec.config import ValueRule
from steppe.driverspec.process import ProcessConfig
from steppe.driverspec.spec import DriverSpec

_SCORE = ValueRule("a number from 0 to 1000", lambda value: value in range(1001))


class RawExecConfig(ProcessConfig, frozen=True):
    denied_envvars: tuple[str, ...] = ()
    oom_score_adj: Annotated[int, msgspec.Meta(ge=0, le=1000), _SCORE] = 0
    # A job with these is stored, as in Nomad, but `jobspec.support` keeps it from being placed.
    cgroup_v1_override: dict[str, str] = {}
    cgroup_v2_override: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cgroup_v1_override or self.cgroup_v2_override:
            raise ValueError("cgroup_v1_override and cgroup_v2_override are not supported")


SPEC = DriverSpec(
    name="raw_exec", implementation="steppe.drivers.raw_exec:RawExecDriver", config=RawExecConfig
)
