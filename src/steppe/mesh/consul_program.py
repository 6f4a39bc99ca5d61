"""Runs `consul connect envoy` to get Envoy's bootstrap, whose form depends on Consul's version."""

import shutil
from collections.abc import Mapping, Sequence

from steppe.model.errors import Unavailable
from steppe.supervisor.helpers import run_helper

_LONGEST_MESSAGE = 300


def find_consul(env: Mapping[str, str]) -> str:
    if not (program := shutil.which("consul", path=env.get("PATH"))):
        raise Unavailable("Envoy's bootstrap needs the `consul` program on the agent's PATH")
    return program


async def generate_bootstrap(program: str, flags: Sequence[str], env: Mapping[str, str]) -> bytes:
    """Raises Unavailable. Pass any token in `env`: other users can read the flags."""
    command = program, "connect", "envoy", *flags, "-bootstrap"
    try:
        consul = await run_helper(command, env=env)
    except OSError as error:
        raise Unavailable(f"cannot run {program}: {error.strerror}") from None
    if consul.returncode or not consul.stdout:
        message = " ".join(consul.stderr.decode(errors="replace").split())
        if token := env.get("CONSUL_HTTP_TOKEN"):
            message = message.replace(token, "[redacted]")
        raise Unavailable(f"`consul connect envoy` failed: {message[:_LONGEST_MESSAGE]}")
    return consul.stdout
