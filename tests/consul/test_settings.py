"""The `consul` block, the environment, and how the API is reached."""

import asyncio
import base64
import os

import pytest
from aiohttp import web

from steppe.consul.api import ConsulApi, ConsulApiError
from steppe.consul.settings import ConsulSettings
from steppe.model.errors import Invalid, Unavailable

URLS = {
    "the default": ({}, {}, "http://127.0.0.1:8500"),
    "a scheme": ({"address": "https://c:1/"}, {}, "https://c:1"),
    "ssl": ({"address": "[::1]:1", "ssl": True}, {}, "https://[::1]:1"),
    "variables": ({}, {"CONSUL_HTTP_ADDR": "c:2", "CONSUL_HTTP_SSL": "1"}, "https://c:2"),
    "the block wins": (
        *({"address": "c:1", "ssl": False}, {"CONSUL_HTTP_ADDR": "c:2", "CONSUL_HTTP_SSL": "true"}),
        "http://c:1",
    ),
}


@pytest.mark.parametrize("case", URLS)
def test_url(case):
    block, env, url = URLS[case]
    assert ConsulSettings(**block).with_environment(env).url == url


@pytest.mark.parametrize(
    ("variable", "text", "cause"),
    [
        ("CONSUL_HTTP_ADDR", "ftp://c", "address must be"),
        ("CONSUL_HTTP_ADDR", "c:port", "address must be"),
        ("CONSUL_HTTP_ADDR", "http://me:hush@c:1", "address must be"),
        ("CONSUL_HTTP_SSL", "maybe", "CONSUL_HTTP_SSL must be"),
        ("CONSUL_HTTP_TOKEN", "hush\nhush", "line break"),
        ("CONSUL_HTTP_TOKEN_FILE", "/dev/null/token", "cannot read"),
    ],
)
def test_refusals(variable, text, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        ConsulSettings().with_environment({variable: text})
    assert "hush" not in str(refusal.value)


def test_a_token_file_may_be_saved_on_windows(tmp_path):
    (path := tmp_path / "token").write_bytes(b"\xef\xbb\xbfhush\r\n")
    settings = ConsulSettings().with_environment({"CONSUL_HTTP_TOKEN_FILE": str(path)})
    assert settings.token == "hush" and "hush" not in repr(settings)


def test_a_request_over_a_socket_keeps_text_as_text_and_the_token_out_of_errors(tmp_path):
    seen = []

    async def refuse(request):
        seen.append((request.path, dict(request.query), request.headers["Authorization"]))
        return web.Response(status=500, text=f"bad\ntoken {request.headers['X-Consul-Token']}")

    async def run():
        runner = web.ServerRunner(web.Server(refuse))
        await runner.setup()
        await web.UnixSite(runner, tmp_path / "s").start()
        api = ConsulApi(ConsulSettings(address=f"unix://{tmp_path}/s", token="hush", auth="a:é"))
        try:
            with pytest.raises(
                ConsulApiError, match=r"^Consul answered 500: bad token \[redacted\]$"
            ):
                await api.request("GET", "kv/a?b#%41", query={"dc": "x&y=z"})
            await runner.cleanup()
            with pytest.raises(Unavailable, match="cannot be reached"):
                await api.request("GET", "agent/self")
        finally:
            await api.close()

    asyncio.run(run())
    auth = f"Basic {base64.b64encode('a:é'.encode()).decode()}"
    assert seen == [("/v1/kv/a?b#%41", {"dc": "x&y=z"}, auth)]


def test_a_missing_certificate_is_named(tmp_path):
    api = ConsulApi(
        ConsulSettings(address=os.environ["CONSUL_HTTP_ADDR"], ssl=True, ca_file=f"{tmp_path}/ca")
    )
    with pytest.raises(Unavailable, match=r'cannot use ca_file ".*/ca": No such file'):
        asyncio.run(api.request("GET", "agent/self"))
