"""Where a registry's credentials come from."""

import base64
import json
import os

import pytest

from steppe.drivers.docker.credentials import find_credentials
from steppe.drivers.docker.settings import AuthSettings
from steppe.driverspec.docker import Auth
from steppe.model.errors import Unavailable

HELPERS = {
    "echo": 'printf \'{"Username": "%s", "Secret": "s"}\' "$(cat)"',
    "token": 'echo \'{"Username": "<token>", "Secret": "t"}\'',
    "empty": "echo credentials not found in native keychain; exit 1",
    "locked": "echo the keychain is locked >&2; exit 1",
}
ENTRY = {"auth": base64.b64encode(b"u:p:q").decode()}
STORED = {"username": "u", "password": "p:q"}


@pytest.fixture
def find(tmp_path, monkeypatch):
    for name, script in HELPERS.items():
        (program := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")

    async def find(registry, file, helper=""):
        text = file if isinstance(file, str) else json.dumps(file, indent="\t")
        (path := tmp_path / "config.json").write_text(text, "utf-8-sig", newline="\r\n")
        return await find_credentials(registry, Auth(), AuthSettings(str(path), helper))

    return find


@pytest.mark.parametrize(
    ("registry", "file", "helper", "found"),
    [
        ("a.test", {"auths": {"https://a.test/v2/": ENTRY}}, "locked", STORED),
        ("docker.io", {"auths": {"https://index.docker.io/v1/": ENTRY}}, "", STORED),
        ("a.test", {"auths": {"a.test.other": ENTRY, "a.test:5000": ENTRY}}, "", {}),
        ("a.test", {"credHelpers": {"a.test": "token"}}, "", {"identitytoken": "t"}),
        ("a.test", {"credHelpers": {"b.test": "locked"}}, "empty", {}),
        ("a.test", {"auths": {"a.test": {}}, "credsStore": "token"}, "", {"identitytoken": "t"}),
        ("a.test", {}, "echo", {"username": "a.test", "password": "s"}),
    ],
)
async def test_sources(find, registry, file, helper, found):
    assert await find(registry, file, helper) == found


@pytest.mark.parametrize(
    ("file", "helper", "cause"),
    [
        ("{", "", "cannot read the credentials in"),
        ({"auths": {"a.test": {"auth": "x"}}}, "", "cannot read the credentials in"),
        ({}, "locked", "the keychain is locked"),
        ({}, "absent", "docker-credential-absent"),
    ],
)
async def test_failures_name_their_cause(find, file, helper, cause):
    with pytest.raises(Unavailable, match=cause):
        await find("a.test", file, helper)


async def test_tasks_own_come_first():
    found = await find_credentials("a.test", Auth("u", "p"), AuthSettings(helper="absent"))
    assert (found["username"], found["password"]) == ("u", "p")
