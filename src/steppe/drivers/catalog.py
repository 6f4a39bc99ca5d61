"""Imports and builds the drivers that `driverspec.catalog` lists."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import msgspec

from steppe.drivers.driver import Driver
from steppe.drivers.envoy import HOST_ENVOY, HostEnvoy
from steppe.driverspec.catalog import DRIVERS


class DriverClass(Protocol):
    """The class that a `DriverSpec.implementation` names."""

    plugin_settings: type[msgspec.Struct]  # the record of the agent's `plugin "NAME" { config }`

    def __call__(self, plugin_config: Mapping[str, Any], state_dir: Path) -> Driver: ...


_CLASSES: dict[str, DriverClass] = {
    name: pkgutil.resolve_name(spec.implementation) for name, spec in DRIVERS.items()
}
PLUGIN_SETTINGS = {name: kind.plugin_settings for name, kind in _CLASSES.items()}


def build_drivers(plugins: Mapping[str, Mapping[str, Any]], state_dir: Path) -> dict[str, Driver]:
    """`plugins` holds each plugin's `config` block by name. Raises `Invalid` for a wrong setting.

    A disabled driver is built too: it reports that it is off, and still manages its earlier tasks.
    `HostEnvoy` has no `DriverSpec`, since no job may name it.
    """
    built = {name: kind(plugins.get(name, {}), state_dir / name) for name, kind in _CLASSES.items()}
    return built | {HOST_ENVOY: HostEnvoy(state_dir / HOST_ENVOY)}
