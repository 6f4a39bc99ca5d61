"""Calling one plugin, as the CNI specification lays down."""

import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec

from steppe.model.errors import Unavailable
from steppe.network.configs import CniConfig
from steppe.network.programs import NetworkLock, error_output

INTERFACE = "eth0"


class PortMapping(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    host_port: int
    container_port: int
    protocol: str
    host_ip: str = msgspec.field(name="hostIP", default="")  # empty for every address


class CniRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The inputs of an attachment. They are saved, because DEL needs the same ones as ADD."""

    container_id: str
    config: CniConfig
    cni_path: str
    args: dict[str, str] = {}
    ports: tuple[PortMapping, ...] = ()


class _Error(msgspec.Struct):
    msg: str
    details: str = ""


def call(
    lock: NetworkLock,
    command: Literal["ADD", "DEL"],
    request: CniRequest,
    plugin: dict[str, Any],
    namespace: Path | None,
    previous: dict[str, Any],
) -> dict[str, Any]:
    """The plugin's result, which for DEL is empty."""
    title = f'the CNI plugin "{plugin["type"]}"'
    if not (program := shutil.which(plugin["type"], path=request.cni_path)):
        raise Unavailable(f"{title} is not installed in cni_path ({request.cni_path})")
    args = {"IgnoreUnknown": "true"} | request.args
    env = {
        "CNI_COMMAND": command,
        "CNI_CONTAINERID": request.container_id,
        "CNI_NETNS": str(namespace or ""),
        "CNI_IFNAME": INTERFACE,
        "CNI_ARGS": ";".join(f"{key}={value}" for key, value in args.items()),
        "CNI_PATH": request.cni_path,
    }
    try:
        done = lock.run([program], msgspec.json.encode(_input(request, plugin, previous)), env)
    except OSError as error:
        raise Unavailable(f"cannot run {title}: {error}") from error
    try:
        if done.returncode == 0:
            return msgspec.json.decode(done.stdout, type=dict[str, Any]) if command == "ADD" else {}
        failure = msgspec.json.decode(done.stdout, type=_Error)
        cause = ": ".join(filter(None, (failure.msg, failure.details)))
    except msgspec.DecodeError:
        cause = f"it gave no result ({error_output(done)})"
    raise Unavailable(f'{title} failed to {command} network "{request.config.name}": {cause}')


def _input(request: CniRequest, plugin: dict[str, Any], previous: dict[str, Any]) -> dict[str, Any]:
    given = plugin | {"name": request.config.name, "cniVersion": request.config.cni_version}
    capabilities = given.pop("capabilities", None)
    if isinstance(capabilities, dict) and capabilities.get("portMappings"):
        given["runtimeConfig"] = {"portMappings": request.ports}
    if previous:
        given["prevResult"] = previous
    return given
