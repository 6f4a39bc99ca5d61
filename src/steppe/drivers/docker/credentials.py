"""The credentials for a registry: from the task, Docker's config file, or a helper."""

import asyncio
import base64
from pathlib import Path
from typing import TypeAlias

import msgspec

from steppe.drivers.docker.references import HUB, registry_of
from steppe.drivers.docker.settings import AuthSettings
from steppe.driverspec.docker import Auth
from steppe.model.errors import Unavailable
from steppe.supervisor.helpers import run_helper

Credentials: TypeAlias = dict[str, str]  # as the Engine API takes them; empty for none

_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 30
_NONE_STORED = b"credentials not found"
_TOKEN_USER = "<token>"


class _AuthEntry(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""
    registrytoken: str = ""


class _ConfigFile(msgspec.Struct, rename="camel"):
    auths: dict[str, _AuthEntry] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


async def find_credentials(registry: str, auth: Auth, settings: AuthSettings) -> Credentials:
    if auth.username or auth.password:
        return {
            "username": auth.username,
            "password": auth.password,
            "email": auth.email,
            "serveraddress": auth.server_address,
        }
    found = await _from_file(registry, Path(settings.config)) if settings.config else {}
    return found or await _from_helper(registry, settings.helper)


async def _from_file(registry: str, path: Path) -> Credentials:
    try:
        text = await asyncio.to_thread(path.read_text, encoding="utf-8-sig")
        file = msgspec.json.decode(text, type=_ConfigFile)
        entries = {registry_of(key): entry for key, entry in file.auths.items()}
        stored = _from_entry(entries.get(registry, _AuthEntry()))
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot read the credentials in {path}: {error}") from None
    helpers = {registry_of(key): helper for key, helper in file.cred_helpers.items()}
    if registry in helpers:
        return await _from_helper(registry, helpers[registry]) or stored
    return stored or await _from_helper(registry, file.creds_store)


def _from_entry(entry: _AuthEntry) -> Credentials:
    username, _, password = base64.b64decode(entry.auth).decode().partition(":")
    found = {
        "username": username or entry.username,
        "password": password or entry.password,
        "identitytoken": entry.identitytoken,
        "registrytoken": entry.registrytoken,
    }
    return {name: value for name, value in found.items() if value}


async def _from_helper(registry: str, helper: str) -> Credentials:
    if not helper:
        return {}
    program = f"docker-credential-{helper}"
    try:
        output = await _ask(program, _HUB_KEY if registry == HUB else registry)
        answer = msgspec.json.decode(output, type=_HelperAnswer)
    except (OSError, ValueError) as error:
        cause = str(error) or "it does not answer"
        raise Unavailable(f"{program} gave no credentials for {registry}: {cause}") from None
    if answer.username == _TOKEN_USER:
        return {"identitytoken": answer.secret}
    return {"username": answer.username, "password": answer.secret} if answer.secret else {}


async def _ask(program: str, server: str) -> bytes:
    async with asyncio.timeout(_HELPER_SECONDS):
        helper = await run_helper([program, "get"], given=server.encode())
    if helper.returncode == 0:
        return helper.stdout
    if _NONE_STORED in helper.stdout:
        return b"{}"
    said = (helper.stderr or helper.stdout).decode(errors="replace").strip()[:300]
    raise ValueError(said or f"it exited with code {helper.returncode}")
