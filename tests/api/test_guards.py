"""Every route of the table, on a server and on a node, with tokens that must get nothing."""

import asyncio
import json
import os
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from msgspec.structs import replace

from steppe.api.access import guards
from steppe.api.router import PLACEHOLDER, Route, nobody
from steppe.api.table import ROUTES, UNSUPPORTED_ROUTES
from steppe.auth.caller import Caller
from steppe.model.allocation import Allocation
from steppe.state.tables import State
from tests.api.jobs import deployment, job_file, template_file
from tests.api.locked import Locked
from tests.live import STEPPE, wait_for

PUBLIC = {
    "GET agent/health",
    "GET status/leader",
    "GET status/peers",
    "GET regions",
    "GET metrics",
    "GET /.well-known/jwks.json",
    "GET /.well-known/openid-configuration",
    "GET enrolment/authority",
    "PUT enrolment/check",  # these two take a join token
    "PUT enrolment/join",
    "PUT acl/bootstrap",
    "GET acl/auth-methods",
    "PUT acl/login",
    "PUT acl/oidc/auth-url",
    "PUT acl/oidc/complete-auth",
    "PUT acl/token/onetime/exchange",
    "GET acl/status",
}
# These answer any token, with what is its own.
PERSONAL = {
    "GET acl/token/self",
    "PUT acl/token/onetime",
    "GET acl/permissions",
    "GET acl/authenticated",
    "GET acl/policy/self",
    "GET acl/policies",
    "GET acl/roles",
    "GET namespaces",
    "GET certificates/expiring",
    "GET quotas",
    "GET quota-usages",
}
DENIED = 403, "Permission denied"
UNUSUAL = f"600.{os.getpid()}"  # seconds, by which to know our own command
NO_SUCH_ID = "00000000-0000-4000-8000-000000000000"
SERVICE = 'service {\n name = "%s"\n provider = "nomad"\n}\nscaling { max = 2 }'
ACTION = 'action "wait" {\n command = "/bin/sleep"\n args = ["600"]\n}'


def owner_of(namespace):
    return f"""namespace "{namespace}" {{
      policy       = "write"
      capabilities = ["alloc-node-exec"]
      variables {{
        path "*" {{ capabilities = ["read", "write", "destroy"] }}
      }}
    }}"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A server and a node. Namespaces red and blue have a job and a variable each."""
    root = tmp_path_factory.mktemp("locked")
    with Locked(root / "s", "s", client=False) as server, Locked(root / "n", join=server) as node:
        allocs = {}
        for name in ("red", "blue"):
            server.put(f"/v1/namespace/{name}", {})
            server.put(f"/v1/var/{name}?namespace={name}", {"Items": {"key": name}})
            script = "echo hello; exec sleep 600"
            options = {"job": f'namespace = "{name}"', "group": SERVICE % name, "task": ACTION}
            server.submit(job_file(name, script=script, **options))
        for name in ("red", "blue"):
            wait_for(lambda name=name: server.get(f"/v1/service/{name}?namespace={name}"), name)
            (allocs[name],) = server.get(f"/v1/job/{name}/allocations?namespace={name}")
        yield SimpleNamespace(
            server=server, node=node, red_user=server.user(owner_of("red")), **allocs
        )
        assert "Traceback" not in server.log() + node.log()


@pytest.fixture(params=["server", "node"])
def entry_agent(request, cluster):
    return getattr(cluster, request.param)


def name_of(route):
    return f"{route.method} {route.pattern}"


def requests_about_blue(cluster, routes):
    """A sound request for each route, so that only its guard can turn it down."""
    get, blue = cluster.server.get, cluster.blue
    job = get("/v1/job/blue?namespace=blue")
    ids = {
        "evaluation": blue["EvalID"],
        "deployment": get("/v1/job/blue/deployment?namespace=blue")["ID"],
        "node": blue["NodeID"],
        "scaling": job["TaskGroups"][0]["Scaling"]["ID"],
    }
    accessor = get("/v1/acl/token/self")["AccessorID"]
    body = {"Job": job, "Items": {"a": "b"}, "Name": "blue", "Context": "all", "Text": "blue"}
    query = f"namespace=blue&task=main&type=stdout&path=/&allocID={blue['ID']}&action=wait"
    for route in routes:
        names = {"id": ids.get(route.pattern.partition("/")[0], blue["ID"]), "accessor": accessor}
        path = PLACEHOLDER.sub(lambda name, names=names: names.get(name[1], "blue"), route.pattern)
        yield route, (route.method, f"{path}?{query}", body if route.method == "PUT" else None)


def test_the_public_routes_are_those_written_here():
    assert {name_of(each) for each in ROUTES if each.guard is guards.public} == PUBLIC
    assert Route("GET", "new", None).guard is nobody
    assert [name_of(each) for each in ROUTES if each.guard is nobody] == []


@pytest.mark.parametrize("bearer", ["none", "unknown", "accessor", "malformed", "foreign"])
def test_every_route_denies(cluster, entry_agent, bearer):
    secret = {
        "none": "",
        "unknown": NO_SUCH_ID,
        "accessor": cluster.server.get("/v1/acl/token/self")["AccessorID"],
        "malformed": "\xff not a token",
        "foreign": cluster.red_user,
    }[bearer]
    skipped = PUBLIC | (PERSONAL if bearer == "foreign" else set())
    routes = [each for each in (*ROUTES, *UNSUPPORTED_ROUTES) if name_of(each) not in skipped]
    answers = {
        name_of(r): entry_agent.ask(secret, *ask) for r, ask in requests_about_blue(cluster, routes)
    }
    assert {name: answer for name, answer in answers.items() if answer != DENIED} == {}


def test_personal_routes_and_lists_of_all_namespaces_show_nothing_foreign(cluster, entry_agent):
    personal = [each for each in ROUTES if name_of(each) in PERSONAL]
    for _, ask in requests_about_blue(cluster, personal):
        status, text = entry_agent.ask(cluster.red_user, *ask)
        assert status == 200 and "blue" not in text and entry_agent.secret not in text, ask
    user = cluster.server.user(
        owner_of("red") + 'node { policy = "read" }\nnode_pool "*" { policy = "read" }'
    )
    lists = "jobs allocations evaluations deployments services vars scaling/policies"
    more = f"node/pool/all/jobs node/{cluster.red['NodeID']}/allocations"
    for path in f"{lists} {more}".split():
        text = entry_agent.ask(user, "GET", f"{path}?namespace=*")[1]
        assert '"red"' in text and "blue" not in text, path
    assert entry_agent.ask(user, "GET", "service/blue?namespace=*") == (200, "[]")
    for path, key in [("search", "Prefix"), ("search/fuzzy", "Text")]:
        for name in ("red", "blue"):
            text = entry_agent.ask(
                user, "PUT", f"{path}?namespace=*", {key: name, "Context": "all"}
            )[1]
            assert (f'"{name}"' in text) == (name == "red"), text


def test_a_foreign_id_is_answered_like_one_that_names_nothing(cluster, entry_agent):
    routes = [each for each in ROUTES if "{id}" in each.pattern]
    for route, (method, _, body) in requests_about_blue(cluster, routes):
        path = PLACEHOLDER.sub(NO_SUCH_ID, route.pattern)
        assert entry_agent.ask(cluster.red_user, method, path, body) == DENIED, path
    assert entry_agent.ask(entry_agent.secret, "GET", f"allocation/{NO_SUCH_ID}")[0] == 404


def test_a_body_cannot_carry_a_write_into_another_namespace(cluster):
    server, red = cluster.server, cluster.red_user
    job = server.get("/v1/job/blue?namespace=blue")
    for path in ("jobs", "job/blue/plan", "validate/job"):
        assert server.ask(red, "PUT", path, {"Job": job}) == DENIED
    assert server.ask(red, "PUT", "var/blue", {"Namespace": "blue", "Items": {"a": "b"}}) == DENIED


def test_a_node_answers_its_own_routes_by_the_rules(cluster):
    node, alloc = cluster.node, cluster.red["ID"]
    reader = cluster.server.user('node { policy = "read" }\nagent { policy = "read" }')
    assert json.loads(node.ask(reader, "GET", "agent/self")[1])["config"]["NodeName"] == node.name
    assert node.ask(reader, "GET", "client/stats")[0] == 200
    assert node.ask(reader, "PUT", "client/gc") == DENIED
    logs = f"client/fs/logs/{alloc}?task=main&type=stdout&plain=true"
    logs_only = cluster.server.user('namespace "red" { capabilities = ["read-logs"] }')
    assert node.ask(logs_only, "GET", logs) == (200, "hello\n")
    assert node.ask(logs_only, "GET", f"client/fs/ls/{alloc}") == DENIED


def test_a_filter_cannot_look_inside_a_job_that_may_only_be_listed(cluster):
    path = "jobs?namespace=red&filter=TaskGroups%20is%20not%20empty"
    lister = cluster.server.user('namespace "red" { capabilities = ["list-jobs"] }')
    assert '"red"' in cluster.server.ask(cluster.red_user, "GET", path)[1]
    assert cluster.server.ask(lister, "GET", path) == (200, "[]")


def test_a_conflict_shows_a_variable_only_to_those_who_may_read_it(cluster):
    rules = owner_of("red").replace('"read", ', "")
    for secret, items in [(cluster.red_user, {"key": "red"}), (cluster.server.user(rules), {})]:
        for method in ("PUT", "DELETE"):
            path, body = "var/red?namespace=red&cas=1", {"Items": {"a": "b"}}
            status, text = cluster.server.ask(secret, method, path, body)
            assert (status, json.loads(text)["Items"]) == (409, items)


def test_submission_needs_the_volumes_and_pools_of_the_job(cluster):
    server, base = cluster.server, 'namespace "default" { policy = "write" }\n'
    server.put("/v1/node/pool/gpu", {})

    def statuses(rules, **options):
        job = server.put("/v1/jobs/parse", {"JobHCL": template_file("store", **options)})
        user = server.user(base + rules)
        return {server.ask(user, "PUT", p, {"Job": job})[0] for p in ("job/store/plan", "jobs")}

    volume = 'volume "v" {\n type = "host"\n source = "data"\n read_only = %s\n}'
    reader = 'host_volume "da*" { policy = "read" }'
    assert statuses("", group=volume % "true") == {403}
    assert statuses(reader, group=volume % "false") == {403}
    assert statuses(reader, group=volume % "true") == {200}
    assert statuses("", job='node_pool = "gpu"') == {200}
    for pool in ("gpu", "all"):
        assert statuses('node_pool "gpu" { policy = "deny" }', job=f'node_pool = "{pool}"') == {403}

    back = "PUT", "job/store/revert", {"JobVersion": 0}
    assert server.ask(server.user(base), *back) == DENIED
    assert server.get("/v1/job/store")["Version"] == 1
    assert server.ask(server.user(base + reader), *back)[0] == 200

    dispatcher = server.user('namespace "default" { capabilities = ["dispatch-job"] }')
    assert server.ask(dispatcher, "PUT", "job/store/dispatch", {})[0] == 200
    scale = {"Target": {"Group": "app"}, "Count": 2}
    assert server.ask(dispatcher, "PUT", "job/store/scale", scale) == DENIED


def test_a_command_without_isolation_needs_alloc_node_exec(cluster, entry_agent):
    argv = "alloc", "exec", "-namespace=red", "-i=false", cluster.red["ID"], "echo", "inside"
    assert entry_agent.run(STEPPE, *argv, secret=cluster.red_user) == "inside\n"
    writer = cluster.server.user('namespace "red" { policy = "write" }')
    assert "Permission denied" in entry_agent.run(STEPPE, *argv, secret=writer, check=False)


def test_a_team_works_with_no_rights_beyond_its_namespace(cluster):
    user = cluster.server.user('namespace "default" { policy = "write" }')

    def run(line, stdin=""):
        return cluster.server.run(STEPPE, *line.split(), secret=user, stdin=stdin)

    run("job run -", job_file("shop", script="echo open; exec sleep 600"))
    deployment(cluster.server, "shop")
    alloc = cluster.server.running("shop")[0]["ID"][:8]
    assert all(alloc in run(line) for line in ("job status shop", f"status {alloc}"))
    assert "open" in run(f"alloc logs {alloc}")
    run("job stop -purge shop")


def test_only_the_node_of_a_live_successor_may_take_a_disk():
    state = State()
    first = Allocation(
        id="a1",
        node_id="n1",
        namespace="default",
        name="web.app[0]",
        job_id="web",
        task_group="app",
    )
    successors = {"a2": ("n2", "run"), "a3": ("n3", "stop")}
    state.allocations.set(first.id, first)
    for name, (node, desired) in successors.items():
        successor = replace(first, id=name, node_id=node, previous_allocation="a1")
        state.allocations.set(name, replace(successor, desired_status=desired))

    def may_take(node_id):
        caller = Caller("node", node_id=node_id)
        return guards.successor_node(SimpleNamespace(state=state, caller=caller, path={"id": "a1"}))

    assert list(filter(may_take, ["", "n1", "n2", "n3", "n4"])) == ["n2"]


def stream_paths(cluster):
    alloc, index = cluster.red["ID"], 2**40
    return [
        "event/stream?topic=Job",
        f"client/fs/logs/{alloc}?task=main&type=stdout&follow=true",
        f"client/fs/stream/{alloc}?path=alloc/logs/main.stdout.0",
        f"jobs?index={index}",
        f'client/allocation/{alloc}/exec?task=main&command=["sleep","{UNUSUAL}"]',
        f"job/red/action?allocID={alloc}&task=main&action=wait",
    ]


def is_sleeping():
    lines = (each.info["cmdline"] for each in psutil.process_iter(["cmdline"]))
    return ["sleep", UNUSUAL] in lines


async def until_it_ends(http, path, opened):
    url = f"/v1/{path}&namespace=red"
    if "exec" in path or "action" in path:
        async with http.ws_connect(url) as socket:
            opened.release()
            return (await socket.receive()).extra
    if "index" in path:
        opened.release()  # it shows no sign of having arrived, and is refused either way
    async with http.get(url) as response:
        if response.status != 200:
            return await response.text()
        opened.release()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
        return "cut off"


@pytest.mark.parametrize("end", ["expiry", "deletion", "policy"])
async def test_what_is_open_ends_with_its_right(cluster, entry_agent, end):
    server, paths, opened = cluster.server, stream_paths(cluster), asyncio.Semaphore(0)
    token = server.token(owner_of("red"), ExpirationTTL="5s" if end == "expiry" else "1h")
    headers = {"Authorization": f"Bearer {token['SecretID']}"}
    async with (
        asyncio.timeout(60),
        aiohttp.ClientSession(entry_agent.address, headers=headers) as http,
        asyncio.TaskGroup() as tasks,
    ):
        streams = [tasks.create_task(until_it_ends(http, each, opened)) for each in paths]
        for _ in paths:
            await opened.acquire()
        await asyncio.to_thread(wait_for, is_sleeping, "the command")
        if end == "deletion":
            server.call("DELETE", f"/v1/acl/token/{token['AccessorID']}")
        elif end == "policy":
            server.policy(owner_of("blue"), token["Policies"][0])
    assert [each.result() for each in streams] == ["cut off"] * 3 + [DENIED[1]] * 3
    wait_for(lambda: not is_sleeping(), "the end of the command")


async def test_an_open_event_stream_follows_a_narrowed_policy(cluster):
    server = cluster.server
    token = server.token(owner_of("red") + owner_of("blue"))
    headers = {"X-Nomad-Token": token["SecretID"]}
    async with (
        aiohttp.ClientSession(server.address, headers=headers) as http,
        http.get(f"/v1/event/stream?namespace=*&index={2**62}") as stream,
    ):
        server.policy(owner_of("red"), token["Policies"][0])
        for name in ("blue", "red"):
            server.submit(template_file("late", f'namespace = "{name}"'))
        seen = []
        while not any(each["Key"] == "late" for each in seen):
            seen += json.loads(await stream.content.readline()).get("Events", [])
    assert {each["Namespace"] for each in seen} == {"red"}
