"""Declares the `exec` driver, which runs a process in a chroot with namespaces and cgroups."""

from typing import Literal

from steppe.driverspec.process import ProcessConfig
from steppe.driverspec.spec import DriverSpec, DriverTraits


class ExecConfig(ProcessConfig, frozen=True):
    pid_mode: Literal["", "private", "host"] = ""
    ipc_mode: Literal["", "private", "host"] = ""
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()


SPEC = DriverSpec(
    name="exec",
    implementation="steppe.drivers.exec.driver:ExecDriver",
    config=ExecConfig,
    traits=DriverTraits(filesystem="chroot", default_user="nobody"),
)
