"""Intentions through the command line and the API of a server whose default is deny."""

import json
import urllib.request
from urllib.parse import quote

import pytest

from tests.api.locked import Locked

DB_OWNER = """namespace "prod" {
  intention "db" { policy = "write" }
}"""


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    config = 'mesh { default_intention = "deny" }\n'
    with Locked(tmp_path_factory.mktemp("server"), client=False, config=config) as agent:
        agent.put("/v1/namespace/prod", {})
        yield agent


@pytest.fixture
def server(locked):
    yield locked
    for each in locked.get("/v1/intentions?namespace=*"):
        ends = ("{Namespace}/{Name}".format(**each[end]) for end in ("Source", "Destination"))
        locked.call("DELETE", f"/v1/{path(*ends)}")


def path(source, destination):
    return f"intention/{quote(source, safe='')}/{quote(destination, safe='')}"


def create(server, source, destination, action="allow"):
    return server.put(f"/v1/{path(source, destination)}", {"Action": action})


def command(server, *argv):
    done = server.cli("intention", *argv, env={"NOMAD_TOKEN": server.secret}, check=False)
    return done.returncode, (done.stdout + done.stderr).strip()


def test_the_commands(server):
    assert command(server, "check", "web", "db") == (1, "Denied by default")
    assert command(server, "create", "*", "db") == (0, "Created: */* => db (allow)")
    assert command(server, "check", "web", "db") == (0, "Allowed by the intention */* => db")
    create(server, "prod/web", "db")
    replaced = command(server, "create", "-deny", "-namespace=prod", "web", "default/db")
    assert replaced == (0, "Replaced: web => default/db (deny)")

    rows = [line.split() for line in command(server, "list")[1].splitlines()[1:]]
    assert rows == [["prod/web", "db", "deny"], ["*/*", "db", "allow"]]
    assert command(server, "list", "-t", "{{range .}}{{.Action}} {{end}}") == (0, "deny allow")
    code, text = command(server, "check", "-json", "prod/web", "db")
    assert (code, json.loads(text)["Allowed"]) == (1, False)

    assert command(server, "delete", "*", "db")[0] == 0
    code, text = command(server, "delete", "*", "db")
    assert (code, "there is no intention from */* to db" in text) == (1, True)
    assert command(server, "check", "*", "db")[0] == 2


@pytest.mark.parametrize(
    ("allowed", "denied"),
    [
        (("web", "db"), ("default/*", "db")),
        (("default/*", "db"), ("*", "db")),
        (("*", "db"), ("web", "*")),
        (("*", "*"), ("web", "*/*")),
        (("web", "*/*"), ("*", "*/*")),
        (("*", "*/*"), ("prod/web", "db")),
        (("*", "*/*"), ("web", "prod/*")),
    ],
    ids=str,
)
def test_the_most_exact_that_fits_decides(server, allowed, denied):
    winner = create(server, *allowed)
    create(server, *denied, "deny")
    assert server.get("/v1/intention/web/db/check") == {"Allowed": True, "Intention": winner}


@pytest.mark.parametrize(
    ("source", "body", "cause"),
    [
        ("web*", {"Action": "allow"}, "or * alone"),
        ("w\xe9b", {"Action": "allow"}, "letters, digits"),
        ("prod/", {"Action": "allow"}, "letters, digits"),
        ("*/web", {"Action": "allow"}, "name its namespace"),
        ("nowhere/web", {"Action": "allow"}, 'namespace "nowhere" does not exist'),
        ("web", {"Action": "maybe"}, "maybe"),
        ("web", {}, "Action"),
    ],
)
def test_bad_input_is_refused(server, source, body, cause):
    status, text = server.ask(server.secret, "PUT", path(source, "db"), body)
    assert (status, cause in text) == (400, True), text
    assert server.get("/v1/intentions") == []


def test_rights_follow_the_destination(server):
    owner, reader = server.user(DB_OWNER), server.user('namespace "prod" { policy = "read" }')
    everywhere = server.user('namespace "*" {\n intention "*" { policy = "write" }\n}')

    def may_write(secret, destination):
        return server.ask(secret, "PUT", path("web", destination), {"Action": "deny"})[0] == 200

    def destinations(secret):
        listed = json.loads(server.ask(secret, "GET", "intentions?namespace=*")[1])
        return sorted("{Namespace}/{Name}".format(**each["Destination"]) for each in listed)

    tried = "prod/db", "prod/cache", "prod/*", "db", "*/*"
    assert [each for each in tried if may_write(reader, each)] == []
    assert [each for each in tried if may_write(owner, each)] == ["prod/db"]
    assert [each for each in tried if not may_write(everywhere, each)] == ["*/*"]
    assert may_write(server.secret, "*/*")
    assert destinations(owner) == ["*/*", "prod/db"]
    assert destinations(reader) == ["*/*", "prod/*", "prod/cache", "prod/db"]
    assert server.ask(owner, "GET", path("web", "prod/cache") + "/check")[0] == 403


def test_a_check_does_not_tell_whether_a_hidden_namespace_exists(server):
    reader = server.user('namespace "default" { policy = "read" }')
    real, absent = (path(f"{each}/web", "db") + "/check" for each in ("prod", "nowhere"))
    assert server.ask(reader, "GET", real) == server.ask(reader, "GET", absent)
    assert server.ask(reader, "GET", absent)[0] == 200
    assert server.ask(server.secret, "GET", absent)[0] == 400


def test_events_reach_those_who_may_read(server):
    reader = server.user('namespace "prod" { policy = "read" }')
    first = create(server, "web", "db")["ModifyIndex"]
    create(server, "web", "prod/db")
    server.call("DELETE", f"/v1/{path('web', 'prod/db')}")
    url = f"{server.address}/v1/event/stream?topic=Intention&namespace=*&index={first}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        urllib.request.Request(url, None, {"X-Nomad-Token": reader}), None, 60
    ) as lines:
        events = [json.loads(lines.readline())["Events"][0] for _ in range(2)]
    told = [(each["Type"], each["Namespace"], each["Key"]) for each in events]
    assert told == [("IntentionUpserted", "prod", "db"), ("IntentionDeleted", "prod", "db")]


def test_a_deleted_namespace_takes_its_intentions_and_the_rest_outlast_a_restart(server):
    server.put("/v1/namespace/brief", {})
    kept = create(server, "web", "db")
    create(server, "brief/web", "db")
    create(server, "web", "brief/*")
    server.call("DELETE", "/v1/namespace/brief")
    server.stop()
    server.start()
    assert server.get("/v1/intentions?namespace=*") == [kept]
