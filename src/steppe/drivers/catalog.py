"""Imports and builds the drivers that `driverspec.catalog` lists."""

import pkgutil
from collections.abc import Callable, Mapping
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


def driver_class(name: str) -> DriverClass:
    found: DriverClass = pkgutil.resolve_name(DRIVERS[name].implementation)
    return found


class _Drivers(dict[str, Driver]):
    """Builds one that was left out when a stored launch names it."""

    def __init__(self, plugins: Mapping[str, Mapping[str, Any]], state_dir: Path) -> None:
        super().__init__()
        self._plugins, self._state_dir = plugins, state_dir

    def __missing__(self, name: str) -> Driver:
        return self.build(name)

    def build(self, name: str) -> Driver:
        built = self[name] = driver_class(name)(self._plugins.get(name, {}), self._state_dir / name)
        return built


def build_drivers(
    plugins: Mapping[str, Mapping[str, Any]],
    state_dir: Path,
    is_allowed: Callable[[str], bool] = lambda _: True,
) -> dict[str, Driver]:
    """`plugins` holds each plugin's `config` block by name. Raises `Invalid` for a wrong setting.

    A disabled driver is built too: it reports that it is off, and still manages its earlier tasks.
    One that is not allowed is left out, unless it has settings to check or may have such tasks.
    `HostEnvoy` has no `DriverSpec`, since no job may name it.
    """
    drivers = _Drivers(plugins, state_dir)
    for name in DRIVERS:
        if is_allowed(name) or plugins.get(name) or (state_dir / name).exists():
            drivers.build(name)
    drivers[HOST_ENVOY] = HostEnvoy(state_dir / HOST_ENVOY)
    return drivers
