"""The UI's files, as an agent serves them."""

import http.client
import re
from pathlib import Path

import pytest

import steppe.ui

STATIC = Path(steppe.ui.__file__).with_name("static")
TYPES = {
    "/ui/": "text/html",
    "/ui/jobs/a/b.js@default/versions": "text/html",
    "/ui/static/main.js": "text/javascript",
    "/ui/static/vendor/xterm-6.0.0/xterm.mjs": "text/javascript",
    "/ui/static/css/theme.css": "text/css",
    "/ui/static/icon.svg": "image/svg+xml",
}


@pytest.mark.parametrize("path", TYPES)
def test_a_file_has_its_type_a_strict_policy_and_a_tag_to_revalidate(agent, path):
    status, headers, _ = agent.raw("GET", path)
    assert (status, headers.get_content_type()) == (200, TYPES[path])
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "trusted-types 'none'" in policy
    assert "unsafe" not in policy
    assert headers["Cache-Control"] == "no-cache"
    assert agent.raw("GET", path, headers={"If-None-Match": headers["ETag"]})[::2] == (304, b"")
    assert agent.raw("GET", path, headers={"If-None-Match": '"earlier"'})[0] == 200


def test_the_terminals_frame_may_style_itself_and_do_no_more(agent):
    def policy(path):
        return set(agent.raw("GET", path)[1]["Content-Security-Policy"].split("; "))

    assert policy("/ui/static/terminal.html") - policy("/ui/terminal.html") == {
        "style-src 'self' 'unsafe-inline'",
        "frame-ancestors 'self'",
        *(f"{each}-src 'none'" for each in ("img", "connect", "frame")),
    }


@pytest.mark.parametrize("name", ["nothing.js", "..%2Froutes.py", "core"])
def test_only_the_uis_own_files_are_served(agent, name):
    assert agent.raw("GET", f"/ui/static/{name}")[0] == 404


@pytest.mark.parametrize("path", ["/", "/ui"])
def test_the_way_in_keeps_its_query(agent, path):
    connection = http.client.HTTPConnection("127.0.0.1", agent.http_port)
    connection.request("GET", f"{path}?namespace=a%20b")
    assert connection.getresponse().headers["Location"] == "/ui/?namespace=a%20b"
    connection.close()


def test_the_ui_block_is_honoured_on_an_agent_without_a_server(agent, start_agent):
    def told(each):
        return each.get("/v1/agent/self")["config"]["UI"]

    quiet = start_agent("n2", server=False, join=agent, config="ui { show_cli_hints = false }")
    off = start_agent("n3", server=False, join=agent, config="ui { enabled = false }")
    assert told(agent) == {"Enabled": True, "ShowCLIHints": True}
    assert told(quiet) == {"Enabled": True, "ShowCLIHints": False}
    assert told(off) == {"Enabled": False, "ShowCLIHints": False}
    assert quiet.raw("GET", "/ui/jobs")[0] == 200
    status, _, body = off.raw("GET", "/ui/jobs")
    assert status == 404 and b"set enabled = true in its ui block" in body


def test_no_script_parses_markup():
    """Chromium's Trusted Types would refuse it, but not every browser has them."""
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|DOMParser|document\.write|srcdoc")
    scripts = list(STATIC.rglob("*.*js"))
    assert scripts
    assert [each.name for each in scripts if sinks.search(each.read_text())] == []
