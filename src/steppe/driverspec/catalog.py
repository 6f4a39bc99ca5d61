"""The only list of the drivers that a job can name."""

from collections.abc import Iterator, Mapping
from typing import Any

from steppe.driverspec import docker, exec, raw_exec
from steppe.driverspec.spec import DriverTraits

DRIVERS = {spec.name: spec for spec in (docker.SPEC, exec.SPEC, raw_exec.SPEC)}

_UNKNOWN = DriverTraits()


def traits_of(driver: str) -> DriverTraits:
    """An unknown driver gets the default traits, which promise no isolation."""
    return spec.traits if (spec := DRIVERS.get(driver)) else _UNKNOWN


def check_config(driver: str, config: Mapping[str, Any]) -> Iterator[str]:
    """Yields the problems of a task's `config`. That of an unknown driver is stored unchecked."""
    if spec := DRIVERS.get(driver):
        yield from spec.check_config(config)
