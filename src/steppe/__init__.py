"""Steppe: a workload orchestrator that runs Nomad's job files, configuration and HTTP API."""

__version__ = "0.2.0"

# The Nomad release whose behaviour Steppe follows; jobs constrain on it as `nomad.version`.
NOMAD_VERSION = "1.11.3"
