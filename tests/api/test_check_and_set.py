"""With `cas`, a write to a policy, role, token, namespace or pool undoes nobody's change."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.locked import Locked

RULES = {"Rules": 'node { policy = "read" }'}
NAMED = {"acl/policy": RULES, "namespace": {}, "node/pool": {}}
NUMBERED = {  # the field of the ID that the server chooses, and a body
    "acl/role": ("ID", {"Name": "role", "Policies": [{"Name": "reader"}]}),
    "acl/token": ("AccessorID", {"Type": "management"}),
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("locked"), client=False) as running:
        running.put("/v1/acl/policy/reader", RULES)
        yield running


def make(agent, kind):
    """The route of a new record, and a body that updates it."""
    if kind in NAMED:
        agent.put(f"/v1/{kind}/edited", NAMED[kind])
        return f"{kind}/edited", NAMED[kind]
    field, body = NUMBERED[kind]
    return f"{kind}/{agent.put(f'/v1/{kind}', body)[field]}", body


@pytest.mark.parametrize("kind", [*NAMED, *NUMBERED])
def test_only_the_present_index_updates_or_deletes(agent, kind):
    route, body = make(agent, kind)
    field = "Name" if kind == "acl/token" else "Description"

    def ask(method, cas, text=""):
        return agent.ask(agent.secret, method, f"{route}?cas={cas}", body | {field: text})

    first = agent.get(f"/v1/{route}")["ModifyIndex"]
    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(lambda text: ask("PUT", first, text)[0], "abcd"))
    assert sorted(statuses) == [200, 409, 409, 409]
    stored = agent.get(f"/v1/{route}")
    assert stored[field] == "abcd"[statuses.index(200)]

    status, text = ask("DELETE", first)
    assert status == 409 and "has changed, so nothing was done" in text
    assert ask("PUT", "soon")[0] == 400
    assert agent.get(f"/v1/{route}") == stored

    assert ask("DELETE", stored["ModifyIndex"])[0] == 200
    status, text = ask("PUT", stored["ModifyIndex"])
    assert status == 409 and "is gone" in text
    assert agent.ask(agent.secret, "GET", route)[0] == 404


@pytest.mark.parametrize("kind", NAMED)
def test_zero_creates_but_never_replaces(agent, kind):
    route, second = f"{kind}/new", NAMED[kind] | {"Description": "second"}
    agent.put(f"/v1/{route}?cas=0", NAMED[kind] | {"Description": "first"})
    status, text = agent.ask(agent.secret, "PUT", f"{route}?cas=0", second)
    assert status == 409 and "exists already" in text
    assert agent.get(f"/v1/{route}")["Description"] == "first"
    agent.put(f"/v1/{route}", second)
    assert agent.get(f"/v1/{route}")["Description"] == "second"
