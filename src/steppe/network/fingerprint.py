"""Fingerprints the network modes that a node offers, and says why the others do not work."""

import os
from typing import NamedTuple

from steppe.model.network import problem_attribute
from steppe.network import configs
from steppe.network.programs import is_installed
from steppe.network.settings import NetworkSettings


class NetworkFingerprint(NamedTuple):
    modes: list[str]
    attributes: dict[str, str]


def fingerprint_networks(settings: NetworkSettings) -> NetworkFingerprint:
    """The node's network modes and attributes.

    As in Nomad, an operator's CNI network is offered even if a plugin is missing. The tasks that
    are placed on it then fail with that plugin's name.
    """
    catalog = configs.read_configs(settings)
    found = NetworkFingerprint([], {})
    for file, cause in catalog.unreadable.items():
        found.attributes[problem_attribute(configs.CNI_PREFIX + file.stem)] = cause
    known = {configs.BRIDGE: configs.bridge_config(settings)} | catalog.configs
    for mode, config in known.items():
        if problem := root_problem() or programs_problem(mode, config, settings):
            found.attributes[problem_attribute(mode)] = problem
        if not (problem if mode == configs.BRIDGE else root_problem()):
            found.modes.append(mode)
    if configs.BRIDGE in found.modes:
        hairpin = str(settings.bridge_network_hairpin_mode).lower()
        found.attributes["nomad.bridge.hairpin_mode"] = hairpin
    return found


def root_problem() -> str:
    return "" if os.geteuid() == 0 else "a group's own network needs an agent that runs as root"


def programs_problem(mode: str, config: configs.CniConfig, settings: NetworkSettings) -> str:
    problems = [configs.missing_plugins(config, settings.cni_path)]
    if mode == configs.BRIDGE and not is_installed("iptables"):
        problems.append("iptables is not installed")
    return ", and ".join(filter(None, problems))
