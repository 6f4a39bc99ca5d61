"""Declares the `docker` driver and its task `config`, whose nested blocks need their own reader.

Servers check the config as it is written, and the node checks it again after interpolation.
"""

import difflib
import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec.structs import fields

from steppe.driverspec.config import is_text
from steppe.driverspec.spec import DriverSpec, DriverTraits
from steppe.hcl.errors import quoted
from steppe.model.time import seconds

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _ConfigBlock(msgspec.Struct, frozen=True):
    pass


class Auth(_ConfigBlock, frozen=True):
    username: str = ""
    password: str = ""
    email: str = ""
    server_address: str = ""


class Device(_ConfigBlock, frozen=True):
    host_path: str = ""
    container_path: str = ""
    cgroup_permissions: str = ""


class Healthchecks(_ConfigBlock, frozen=True):
    disable: bool = False


class Logging(_ConfigBlock, frozen=True):
    type: str = ""
    driver: str = ""  # another name for `type`
    config: dict[str, str] = {}


class BindOptions(_ConfigBlock, frozen=True):
    propagation: str = ""


class VolumeDriver(_ConfigBlock, frozen=True):
    name: str = ""
    options: dict[str, str] = {}


class VolumeOptions(_ConfigBlock, frozen=True):
    no_copy: bool = False
    labels: dict[str, str] = {}
    driver_config: VolumeDriver = VolumeDriver()


class TmpfsOptions(_ConfigBlock, frozen=True):
    size: _Count = 0
    mode: _Count = 0


class MountBlock(_ConfigBlock, frozen=True):
    type: Literal["", "volume", "bind", "tmpfs"] = "volume"
    target: str = ""
    source: str = ""
    readonly: bool = False
    bind_options: BindOptions = BindOptions()
    volume_options: VolumeOptions = VolumeOptions()
    tmpfs_options: TmpfsOptions = TmpfsOptions()


class DockerConfig(_ConfigBlock, frozen=True):
    image: str = ""
    load: str = ""
    force_pull: bool = False
    image_pull_timeout: str = ""
    auth: Auth = Auth()
    auth_soft_fail: bool = False

    entrypoint: tuple[str, ...] = ()
    command: str = ""
    args: tuple[str, ...] = ()
    work_dir: str = ""
    init: bool = False
    interactive: bool = False
    tty: bool = False
    labels: dict[str, str] = {}
    logging: Logging = Logging()
    healthchecks: Healthchecks = Healthchecks()
    container_exists_attempts: _Count = 0

    network_mode: str = ""
    ports: tuple[str, ...] = ()
    port_map: dict[str, Annotated[int, msgspec.Meta(ge=1, le=65535)]] = {}
    hostname: str = ""
    extra_hosts: tuple[str, ...] = ()
    dns_servers: tuple[str, ...] = ()
    dns_search_domains: tuple[str, ...] = ()
    dns_options: tuple[str, ...] = ()
    network_aliases: tuple[str, ...] = ()
    ipv4_address: str = ""
    ipv6_address: str = ""
    advertise_ipv6_address: bool = False
    mac_address: str = ""

    volumes: tuple[str, ...] = ()
    volume_driver: str = ""
    mount: tuple[MountBlock, ...] = ()
    mounts: tuple[MountBlock, ...] = ()
    devices: tuple[Device, ...] = ()
    readonly_rootfs: bool = False
    storage_opt: dict[str, str] = {}

    memory_hard_limit: _Count = 0
    cpu_hard_limit: bool = False
    cpu_cfs_period: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = 0
    cpuset_cpus: str = ""
    pids_limit: _Count = 0
    shm_size: _Count = 0
    oom_score_adj: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0
    ulimit: dict[str, str] = {}
    sysctl: dict[str, str] = {}

    privileged: bool = False
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    runtime: str = ""
    isolation: str = ""
    cgroupns: str = ""
    ipc_mode: str = ""
    pid_mode: str = ""
    userns_mode: str = ""
    uts_mode: str = ""

    def __post_init__(self) -> None:
        try:
            seconds(self.image_pull_timeout or "0")
        except ValueError as error:
            raise ValueError(f"image_pull_timeout: {error}") from None


def read_docker_config(config: Mapping[str, Any]) -> DockerConfig:
    """Raises ValueError, which names the setting."""
    read: DockerConfig = _read(config, DockerConfig, "")
    return read


def _check(config: Mapping[str, Any]) -> Iterator[str]:
    """Values that hold `${...}`, and missing settings, are left for the node to check."""
    for name, value in config.items():
        try:
            read_docker_config({name: None if "${" in str(value) else value})
        except ValueError as error:
            yield str(error)


SPEC = DriverSpec(
    name="docker",
    implementation="steppe.drivers.docker.driver:DockerDriver",
    config=DockerConfig,
    traits=DriverTraits(filesystem="image", has_own_bridge=True),
    custom_check=_check,
)


def _read(value: Any, kind: Any, place: str) -> Any:
    """Converts as loosely as HCL: a block arrives as a list of maps, and a number may be text."""
    if get_origin(kind) is tuple:
        if not isinstance(members := [value] if isinstance(value, dict) else value, list | tuple):
            raise ValueError(f"{place} must be a list")
        return tuple(_read(each, get_args(kind)[0], f"each of {place}") for each in members)
    if get_origin(kind) is dict:
        entries = _merged(value, place).items()
        return {key: _read(each, get_args(kind)[1], f"{place}.{key}") for key, each in entries}
    if isinstance(kind, type) and issubclass(kind, _ConfigBlock):
        return _block(_merged(value, place), kind, place.removeprefix("each of "))
    return _text(value, place) if kind is str else _scalar(value, kind, place)


def _block(given: Mapping[str, Any], kind: type[_ConfigBlock], place: str) -> _ConfigBlock:
    kinds, read = _kinds_of_fields(kind), {}
    for name, value in given.items():
        if name not in kinds:
            close = difflib.get_close_matches(name, kinds, n=1)
            remedy = f'; did you mean "{close[0]}"?' if close else ""
            raise ValueError(f"{place or 'docker'} has no setting {quoted(name)}{remedy}")
        if value is not None:
            read[name] = _read(value, kinds[name], f"{place}.{name}".lstrip("."))
    return kind(**read)


@functools.cache
def _kinds_of_fields(kind: type[_ConfigBlock]) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


def _merged(value: Any, place: str) -> dict[str, Any]:
    blocks = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(block, Mapping) for block in blocks):
        raise ValueError(f"{place} must be a block or a map")
    return {key: each for block in blocks for key, each in block.items()}


def _text(value: Any, place: str) -> str:
    if not is_text(value):
        raise ValueError(f"{place} must be a string with no null character")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(value: Any, kind: Any, place: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{place} cannot be {quoted(str(value))}: {error}") from None
