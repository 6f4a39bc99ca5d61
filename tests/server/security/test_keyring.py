"""Rotation of the keyring, through Steppe's command line and Nomad's."""

import pytest

from steppe.state import archive
from tests.api.locked import PROGRAMS, Locked

KEYRING = "operator", "root", "keyring"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("server"), client=False) as agent:
        yield agent


def sealing_key(server, name):
    snapshot = archive.unpack(server.raw("GET", "/v1/operator/snapshot")[2])
    return next(each.key_id for each in snapshot.tables["variables"] if each.path == name)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_new_key_seals_what_is_written_and_with_full_what_was(server, program):
    def rotate(*flags):
        return server.run(program, *KEYRING, "rotate", "-now", "-verbose", *flags).splitlines()[1][
            :36
        ]

    server.put("/v1/var/early", {"Items": {"a": "1"}})
    before, key = sealing_key(server, "early"), rotate()
    server.put("/v1/var/late", {"Items": {"a": "2"}})
    assert (sealing_key(server, "early"), sealing_key(server, "late")) == (before, key)
    assert server.get("/v1/var/early")["Items"] == {"a": "1"}

    rows = [line.split()[:2] for line in server.run(program, *KEYRING, "list").splitlines()[1:]]
    assert [row for row in rows if row[1] == "active"] == [[key[:8], "active"]]
    assert [before[:8], "inactive"] in rows

    assert rotate("-full") == sealing_key(server, "early") == sealing_key(server, "late")
    assert server.get("/v1/var/early")["Items"] == {"a": "1"}


@pytest.mark.parametrize("query", ["publish_time=1", "algo=rot13", "full=maybe"])
def test_what_cannot_be_honoured_makes_no_key(server, query):
    before = server.get("/v1/operator/keyring/keys")
    assert server.ask(server.secret, "PUT", f"operator/keyring/rotate?{query}")[0] == 400
    assert server.get("/v1/operator/keyring/keys") == before


def test_a_reader_cannot_rotate_and_no_key_is_shown(server):
    reader = server.user('operator { policy = "read" }')
    server.put("/v1/mesh/ca/rotate")
    for listing, rotation in (
        ("operator/keyring/keys", "operator/keyring"),
        ("mesh/ca/roots", "mesh/ca"),
    ):
        status, text = server.ask(reader, "GET", listing)
        assert (status, '"active"' in text) == (200, True)
        assert not any(word in text for word in ("Wrapped", "Ciphertext", "PRIVATE"))
        assert server.ask(reader, "PUT", f"{rotation}/rotate")[0] == 403
