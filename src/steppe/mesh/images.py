"""Chooses the Envoy image and version for a proxy."""

import re
from collections.abc import Iterable

VERSION_REFERENCE = "${NOMAD_envoy_version}"
_OFFICIAL_IMAGE = f"docker.io/envoyproxy/envoy:v{VERSION_REFERENCE}"
# Defaults for the node metadata that a proxy's task refers to.
DEFAULT_META = {
    "meta.connect.sidecar_image": _OFFICIAL_IMAGE,
    "meta.connect.gateway_image": _OFFICIAL_IMAGE,
    "meta.connect.log_level": "info",
    "meta.connect.proxy_concurrency": "1",
}
_FALLBACK_VERSION = "1.11.2"  # works with the versions of Consul that list none


def newest_envoy(supported: Iterable[str]) -> str:
    return max(supported, key=_numbers, default=_FALLBACK_VERSION).removeprefix("v")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]
