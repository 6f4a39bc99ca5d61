"""A locked-down cluster: tokens, policies, namespaces, variables, identities and TLS."""

import base64
import contextlib
import http.client
import itertools
import json
import re
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest

from tests.acceptance.harness import Agent, Api, Lab, holds, need, wait_for

ACL = """
acl {
  enabled                  = true
  token_min_expiration_ttl = "1s"
}
"""
_numbers = itertools.count()


def bootstrap(agent):
    agent.use_token(json.loads(agent.cli("acl", "bootstrap", "-json").stdout)["SecretID"])
    return agent


def job(name, namespace="default", script="exec sleep 600", **task):
    task |= {"Name": "main", "Driver": "raw_exec"}
    task["Config"] = {"command": "/bin/sh", "args": ["-c", script]}
    groups = [{"Name": "group", "Tasks": [task]}]
    return {"Job": {"ID": name, "Namespace": namespace, "TaskGroups": groups}}


def run(admin, name, namespace="default", **options):
    admin.api.put("/v1/jobs", job(name, namespace, **options))
    path = f"/v1/job/{name}/allocations?namespace={namespace}"

    def running():
        return [a for a in admin.api.get(path) if a["ClientStatus"] == "running"]

    return wait_for(running, f"running {name}")[0]


def policy(admin, rules):
    name = f"policy{next(_numbers)}"
    admin.cli("acl", "policy", "apply", name, "-", stdin=rules)
    return name


def token(admin, **fields):
    return admin.api.put("/v1/acl/token", {"Type": "client", **fields})


def holder(admin, secret):
    return Api(admin.api.address, {"X-Nomad-Token": secret})


def user(admin, rules):
    return holder(admin, token(admin, Policies=[policy(admin, rules)])["SecretID"])


def status(api, method, path, body=None):
    return api.raw(method, path, body)[0]


def cli_as(api, admin, *argv):
    secret, admin.token = admin.token, api.headers["X-Nomad-Token"]
    try:
        return admin.cli(*argv, check=False)
    finally:
        admin.token = secret


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


@pytest.fixture(scope="module")
def admin():
    """An agent with ACLs on, shared by the module and holding the management token."""
    with contextlib.closing(Lab()) as lab:
        agent = bootstrap(lab.agent(config=ACL))
        wait_for(lambda: agent.node()["Status"] == "ready", "ready node", 60)
        yield agent


@pytest.fixture(scope="module")
def teams(admin):
    """Namespaces red and blue, each with one running job, and a user who owns red."""
    allocs = {}
    for name in ("red", "blue"):
        admin.cli("namespace", "apply", name)
        admin.api.put(f"/v1/var/app-{name}?namespace={name}", {"Items": {"key": name}})
        allocs[name] = run(admin, f"app-{name}", name, script=f"echo {name} log; exec sleep 600")
    rules = """
      namespace "red" {
        policy = "write"
        variables {
          path "*" { capabilities = ["list", "read"] }
        }
      }"""
    return SimpleNamespace(red_user=user(admin, rules), **allocs)


def test_bootstrap_works_once_even_across_a_restart(lab):
    agent = bootstrap(lab.agent(client=False, config=ACL))
    anonymous = Api(agent.api.address)
    assert status(anonymous, "PUT", "/v1/acl/bootstrap") == 400
    agent.restart()
    assert wait_for(lambda: agent.api.get("/v1/acl/token/self"), "token")["Type"] == "management"
    assert status(anonymous, "PUT", "/v1/acl/bootstrap") == 400
    assert len(agent.api.get("/v1/acl/tokens")) == 1


def test_callers_without_a_valid_token_are_denied(admin):
    alloc = run(admin, "guarded")
    a, node = alloc["ID"], alloc["NodeID"]
    admin.api.put("/v1/var/guarded", {"Items": {"key": "value"}})
    reads = [
        "/v1/jobs", "/v1/job/guarded", "/v1/job/guarded/versions", "/v1/job/guarded/allocations",
        "/v1/allocations", "/v1/evaluations", "/v1/deployments", "/v1/services", "/v1/nodes",
        f"/v1/node/{node}", "/v1/var/guarded", "/v1/agent/self", "/v1/agent/members",
        "/v1/acl/tokens", "/v1/operator/snapshot", "/v1/operator/scheduler/configuration",
        f"/v1/client/fs/ls/{a}", f"/v1/client/allocation/{a}/stats", "/v1/client/stats",
    ]  # fmt: skip
    writes = [
        ("PUT", "/v1/jobs", job("intruder")),
        ("PUT", "/v1/jobs/parse", {"JobHCL": 'job "intruder" {}'}),
        ("PUT", "/v1/job/guarded/plan", job("guarded")),
        ("PUT", "/v1/job/guarded/scale", {"Count": 0, "Target": {"Group": "group"}}),
        ("DELETE", "/v1/job/guarded", None),
        ("PUT", f"/v1/allocation/{a}/stop", None),
        ("PUT", f"/v1/client/allocation/{a}/signal", {"Signal": "SIGKILL"}),
        ("PUT", f"/v1/node/{node}/eligibility", {"Eligibility": "ineligible"}),
        ("PUT", f"/v1/node/{node}/drain", {"DrainSpec": {"Deadline": -1}}),
        ("PUT", "/v1/var/guarded", {"Items": {"key": "changed"}}),
        ("PUT", "/v1/namespace/intruder", {"Name": "intruder"}),
        ("PUT", "/v1/acl/token", {"Type": "management"}),
        ("PUT", "/v1/acl/policy/open", {"Name": "open", "Rules": 'node { policy = "write" }'}),
        ("PUT", "/v1/system/gc", None),
    ]
    accessor = admin.api.get("/v1/acl/token/self")["AccessorID"]  # names a token, is not one
    for api in (Api(admin.api.address), holder(admin, accessor)):
        routes = [("GET", path, None) for path in reads] + writes
        answers = {route[:2]: status(api, *route) for route in routes}
        assert {route: code for route, code in answers.items() if code != 403} == {}
        assert status(api, "GET", f"/v1/allocation/{a}") >= 400

    assert [path for path in reads if status(admin.api, "GET", path) != 200] == []
    assert [each["ID"] for each in admin.running("guarded")] == [a]
    assert admin.api.get("/v1/var/guarded")["Items"] == {"key": "value"}
    assert status(Api(admin.api.address), "GET", "/v1/agent/health") == 200


def test_read_policy_shows_jobs_but_changes_nothing(admin):
    alloc = run(admin, "watched")
    reader = user(admin, 'namespace "default" { policy = "read" }\nnode { policy = "read" }')
    assert alloc["ID"][:8] in cli_as(reader, admin, "job", "status", "watched").stdout
    assert admin.name in cli_as(reader, admin, "node", "status").stdout
    bearer = Api(reader.address, {"Authorization": "Bearer " + reader.headers["X-Nomad-Token"]})
    assert bearer.get("/v1/job/watched")["ID"] == "watched"

    stop = cli_as(reader, admin, "job", "stop", "-detach", "watched")
    assert stop.returncode != 0 and "403" in stop.stderr
    for route in [
        ("PUT", "/v1/jobs", job("watched", script="exit 1")),
        ("PUT", f"/v1/client/allocation/{alloc['ID']}/restart", {}),
        ("GET", f"/v1/client/fs/ls/{alloc['ID']}"),
        ("PUT", f"/v1/node/{alloc['NodeID']}/eligibility", {"Eligibility": "ineligible"}),
        ("PUT", "/v1/acl/token", {"Type": "management"}),
    ]:
        assert status(reader, *route) == 403, route[:2]
    stored = admin.api.get("/v1/job/watched")
    assert (stored["Version"], stored["Stop"]) == (0, False)


def search(api, path, namespace):
    query = {"Text" if "fuzzy" in path else "Prefix": "app", "Context": "all"}
    return api.raw("POST", f"/v1/{path}?namespace={namespace}", query)[2].decode()


def test_lists_and_search_show_only_permitted_namespaces(admin, teams):
    red = teams.red_user

    def seen(api, kind):
        return {each["Namespace"] for each in api.get(f"/v1/{kind}?namespace=*")}

    for kind in ("jobs", "allocations", "evaluations", "vars"):
        assert seen(red, kind) == {"red"} and seen(admin.api, kind) >= {"red", "blue"}, kind
    assert [each["Name"] for each in red.get("/v1/namespaces")] == ["red"]
    assert status(red, "GET", "/v1/jobs?namespace=blue") == 403
    assert status(red, "GET", "/v1/job/app-blue?namespace=blue") == 403
    assert status(red, "GET", "/v1/job/app-blue?namespace=red") == 404

    for path in ("search", "search/fuzzy"):
        assert "app-red" in search(red, path, "red"), path
        assert "app-blue" in search(admin.api, path, "blue"), path
        assert "app-blue" not in search(red, path, "blue"), path
    everywhere = search(red, "search/fuzzy", "*")
    assert "app-red" in everywhere and "app-blue" not in everywhere


@pytest.mark.beyond("lists the job IDs of namespaces that the token cannot read")
def test_prefix_search_across_namespaces_shows_only_permitted_jobs(teams):
    assert "app-blue" not in search(teams.red_user, "search", "*")


@contextlib.contextmanager
def job_events(api, namespace, since=1, timeout=20):
    connection = http.client.HTTPConnection(api.address.removeprefix("http://"), timeout=timeout)
    with contextlib.closing(connection):
        path = f"/v1/event/stream?topic=Job&index={since}&namespace={namespace}"
        connection.request("GET", path, headers=api.headers)
        with connection.getresponse() as response:
            yield response


def test_event_stream_carries_only_permitted_namespaces(admin, teams):
    def namespaces(api, namespace, timeout=20):
        """The namespaces of job events, up to the job `last`, a refusal or a silence."""
        seen = set()
        with contextlib.suppress(TimeoutError), job_events(api, namespace, since, timeout) as lines:
            while lines.status == 200 and (line := lines.readline()).startswith(b"{"):
                for event in json.loads(line).get("Events", []):
                    seen.add(event["Namespace"])
                    if event["Key"] == "last":
                        return seen
        return seen

    since = admin.api.put("/v1/jobs", job("first", "red"))["JobModifyIndex"]
    admin.api.put("/v1/jobs", job("middle", "blue"))
    admin.api.put("/v1/jobs", job("last", "red"))
    assert namespaces(admin.api, "*") >= {"red", "blue"}
    assert namespaces(teams.red_user, "red") == {"red"}
    assert "blue" not in namespaces(teams.red_user, "*", timeout=2)
    assert namespaces(teams.red_user, "blue", timeout=2) == set()
    assert namespaces(Api(admin.api.address), "*", timeout=2) == set()


@pytest.mark.beyond("answers 200 and then sends nothing")
def test_a_forbidden_event_stream_is_refused_with_403(teams):
    with job_events(teams.red_user, "blue") as response:
        assert response.status == 403


def test_knowing_an_allocation_id_does_not_open_another_namespace(admin, teams, lab):
    red, own, other = teams.red_user, teams.red["ID"], teams.blue["ID"]
    logs = "/v1/client/fs/logs/{}?namespace=red&task=main&type=stdout&plain=true"
    wait_for(lambda: red.raw("GET", logs.format(own))[2] == b"red log\n", "own log")
    assert status(red, "GET", logs.format(other)) == 403
    assert status(red, "GET", f"/v1/allocation/{other}?namespace=red") >= 400
    assert status(red, "GET", f"/v1/client/fs/ls/{other}?namespace=red") == 403
    assert status(red, "PUT", f"/v1/allocation/{other}/stop?namespace=red") == 403

    # May look at blue too, so that the command gets as far as asking for the exec itself.
    rules = """
      namespace "red" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }
      namespace "blue" { policy = "read" }"""
    operator = user(admin, rules)
    for name, alloc in [("red", own), ("blue", other)]:
        argv = ["alloc", "exec", f"-namespace={name}", "-i=false", alloc, "touch", lab.root / name]
        done = cli_as(operator, admin, *argv)
    assert (lab.root / "red").exists() and not (lab.root / "blue").exists()
    assert done.returncode != 0 and "permission denied" in done.stderr.lower()


@pytest.mark.beyond("answers 500 with the text Unknown allocation")
def test_a_forbidden_allocation_is_not_a_server_error(teams):
    assert status(teams.red_user, "GET", f"/v1/allocation/{teams.blue['ID']}") in (403, 404)


def test_a_role_grants_its_current_policies(admin):
    jobs = policy(admin, 'namespace "default" { policy = "read" }')
    nodes = policy(admin, 'node { policy = "read" }')
    create = admin.cli("acl", "role", "create", "-json", "-name=staff", f"-policy={jobs}")
    role = json.loads(create.stdout)
    member = holder(admin, token(admin, Roles=[{"Name": "staff"}])["SecretID"])

    def access():
        return (status(member, "GET", "/v1/jobs"), status(member, "GET", "/v1/nodes"))

    assert access() == (200, 403)
    admin.api.put(f"/v1/acl/role/{role['ID']}", role | {"Policies": [{"Name": nodes}]})
    assert access() == (403, 200)
    admin.cli("acl", "role", "delete", role["ID"])
    assert access() == (403, 403)


def test_tokens_stop_working_when_they_expire_or_are_deleted(admin):
    policies = [policy(admin, 'namespace "default" { policy = "read" }')]
    lasting = token(admin, Policies=policies)
    brief = token(admin, Policies=policies, ExpirationTTL="5s")

    def works(each):
        return status(holder(admin, each["SecretID"]), "GET", "/v1/jobs") == 200

    assert works(brief) and works(lasting)
    wait_for(lambda: not works(brief), "expiry", 15)
    assert works(lasting)
    admin.cli("acl", "token", "delete", lasting["AccessorID"])
    for each in (brief, lasting):
        assert status(holder(admin, each["SecretID"]), "GET", "/v1/jobs") == 403


def test_variables_follow_path_policies_and_check_and_set(admin):
    for path in ("shop/db", "shop/root/key", "bank/db"):
        admin.cli("var", "put", path, "password=first")
    rules = """
      namespace "default" {
        variables {
          path "shop/*"      { capabilities = ["list", "read", "write"] }
          path "shop/root/*" { capabilities = ["deny"] }
        }
      }"""
    shop = user(admin, rules)
    assert [each["Path"] for each in shop.get("/v1/vars")] == ["shop/db"]
    assert b"first" not in shop.raw("GET", "/v1/vars")[2]
    change = {"Items": {"password": "second"}}
    for path in ("/v1/var/shop/root/key", "/v1/var/bank/db"):
        assert (status(shop, "GET", path), status(shop, "PUT", path, change)) == (403, 403), path
    assert status(shop, "DELETE", "/v1/var/shop/db") == 403

    index = shop.get("/v1/var/shop/db")["ModifyIndex"]
    shop.put(f"/v1/var/shop/db?cas={index}", change)
    for stale in (index, 0):
        assert status(shop, "PUT", f"/v1/var/shop/db?cas={stale}", {"Items": {"a": "b"}}) == 409
    read = cli_as(shop, admin, "var", "get", "-item=password", "shop/db")
    assert read.stdout.strip() == "second"


def test_variables_are_not_stored_in_plain_text(lab):
    agent = lab.agent(client=False)
    secret = "correct-horse-battery-staple"

    def put():
        return agent.api.put("/v1/var/db", {"Items": {"password": secret}})

    wait_for(put, "stored variable")
    agent.stop()
    files = [path for path in agent.dir.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    agent.start()
    stored = wait_for(lambda: agent.api.get("/v1/var/db"), "variable after a restart")
    assert stored["Items"] == {"password": secret}


@pytest.fixture(scope="module")
def workload(admin):
    """A task of job `billing` that shows its identity token and a rendered variable."""
    for path in ("nomad/jobs/billing", "nomad/jobs/billing-v2", "elsewhere"):
        admin.api.put(f"/v1/var/{path}", {"Items": {"key": f"value of {path}"}})
    text = '{{ with nomadVar "nomad/jobs/billing" }}{{ .key }}{{ end }}'
    alloc = run(
        admin, "billing",
        script='echo "$NOMAD_TOKEN" > local/jwt; exec sleep 600',
        Identity={"Env": True},
        Templates=[{"EmbeddedTmpl": text, "DestPath": "local/rendered"}],
    )  # fmt: skip

    def written():
        return re.fullmatch(r"(ey\S+)\n", admin.read(alloc, "main/local/jwt"))

    return SimpleNamespace(alloc=alloc, jwt=wait_for(written, "identity token")[1])


def test_a_workload_reads_only_the_variables_of_its_own_job(admin, workload):
    assert admin.read(workload.alloc, "main/local/rendered") == "value of nomad/jobs/billing"
    task = holder(admin, workload.jwt)
    assert task.get("/v1/var/nomad/jobs/billing")["Items"]["key"] == "value of nomad/jobs/billing"
    assert status(task, "GET", "/v1/var/nomad/jobs/billing-v2") == 403
    assert status(task, "GET", "/v1/var/elsewhere") == 403
    assert status(task, "PUT", "/v1/var/nomad/jobs/billing", {"Items": {"a": "b"}}) == 403
    assert status(task, "PUT", "/v1/jobs", job("spawned")) == 403
    shown = admin.api.raw("GET", f"/v1/allocation/{workload.alloc['ID']}")[2]
    assert workload.jwt.encode() not in shown


def test_published_keys_verify_a_workload_identity(admin, workload):
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    parts = workload.jwt.split(".")
    header, claims = (json.loads(decode(part)) for part in parts[:2])
    assert header["alg"] == "RS256"
    assert (claims["nomad_namespace"], claims["nomad_job_id"]) == ("default", "billing")
    assert (claims["nomad_allocation_id"], claims["nomad_task"]) == (workload.alloc["ID"], "main")

    keys = Api(admin.api.address).get("/.well-known/jwks.json")["keys"]
    (jwk,) = [key for key in keys if key["kid"] == header["kid"]]
    assert "d" not in jwk  # the private exponent
    key = rsa.RSAPublicNumbers(*(int.from_bytes(decode(jwk[n]), "big") for n in "en")).public_key()
    key.verify(decode(parts[2]), ".".join(parts[:2]).encode(), padding.PKCS1v15(), hashes.SHA256())

    parts[1] = encode(json.dumps(claims | {"nomad_job_id": "billing-v2"}).encode())
    edited = holder(admin, ".".join(parts))
    for name in ("billing", "billing-v2"):
        assert status(edited, "GET", f"/v1/var/nomad/jobs/{name}") == 403


def test_login_exchanges_a_jwt_for_the_policy_of_a_binding_rule(admin, tmp_path):
    def openssl(*argv, stdin=b""):
        done = subprocess.run(["openssl", *argv], input=stdin, capture_output=True, check=True)
        return done.stdout

    def login(key="issuer", **claims):
        now = int(time.time())
        claims = {"aud": "cluster", "team": "web", "nbf": now - 7200, "exp": now + 600} | claims
        text = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        signature = openssl("dgst", "-sha256", "-sign", tmp_path / key, stdin=text.encode())
        jwt = f"{text}.{encode(signature)}"
        return cli_as(holder(admin, ""), admin, "login", "-json", f"-login-token={jwt}")

    for key in ("issuer", "stranger"):
        openssl("genrsa", "-out", tmp_path / key, "2048")
    public = openssl("rsa", "-pubout", "-in", tmp_path / "issuer").decode()
    config = {"JWTValidationPubKeys": [public], "BoundAudiences": ["cluster"]}
    admin.cli(
        "acl", "auth-method", "create", "-name=ci", "-type=JWT", "-default=true",
        "-token-locality=local", "-max-token-ttl=10m",
        "-config=" + json.dumps(config | {"ClaimMappings": {"team": "team"}}),
    )  # fmt: skip
    granted = policy(admin, 'namespace "default" { policy = "read" }')
    admin.cli(
        "acl", "binding-rule", "create", "-auth-method=ci", '-selector=value.team == "web"',
        "-bind-type=policy", f"-bind-name={granted}",
    )  # fmt: skip

    done = login()
    assert done.returncode == 0, done.stderr
    issued = json.loads(done.stdout)
    assert issued["Policies"] == [granted] and issued["ExpirationTime"]
    api = holder(admin, issued["SecretID"])
    assert (status(api, "GET", "/v1/jobs"), status(api, "GET", "/v1/nodes")) == (200, 403)
    expired = {"exp": int(time.time()) - 3600}
    for wrong in [{"key": "stranger"}, {"aud": "other"}, {"team": "sales"}, expired]:
        assert login(**wrong).returncode != 0, wrong


def test_mutual_tls_admits_only_certificates_of_the_cluster_ca(lab, request, monkeypatch):
    need("nomad")

    def authority(name):
        (folder := lab.root / name).mkdir()
        for argv in ("ca create", "cert create -server", "cert create -client", "cert create -cli"):
            subprocess.run(["nomad", "tls", *argv.split()], cwd=folder, check=True)
        return folder

    def pair(folder, role):
        return folder / f"global-{role}-nomad.pem", folder / f"global-{role}-nomad-key.pem"

    def start(name, cert, key, **options):
        config = f"""
          tls {{
            http                   = true
            rpc                    = true
            verify_server_hostname = true
            verify_https_client    = true
            ca_file                = "{ca}"
            cert_file              = "{cert}"
            key_file               = "{key}"
          }}"""
        agent = Agent(lab.root, name, config=config, **options)
        request.addfinalizer(agent.power_off)
        return agent.start(wait=False)

    def ready_nodes(*credentials):
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if credentials:
            context.load_cert_chain(*credentials)
        with contextlib.closing(http.client.HTTPSConnection(host, context=context)) as connection:
            connection.request("GET", "/v1/nodes")
            response = connection.getresponse()
            nodes = json.load(response) if response.status == 200 else []
        return [node["Name"] for node in nodes if node["Status"] == "ready"]

    ours, theirs = authority("ours"), authority("theirs")
    ca, operator = ours / "nomad-agent-ca.pem", pair(ours, "cli")
    server = start("server", *pair(ours, "server"), client=False)
    host = server.api.address.removeprefix("http://")
    wait_for(lambda: ready_nodes(*operator) == [], "HTTPS listener", 60)
    start("outsider", *pair(theirs, "client"), server=False, join=server)
    start("member", *pair(ours, "client"), server=False, join=server)
    wait_for(lambda: "member" in ready_nodes(*operator), "client joined over TLS", 60)
    holds(lambda: ready_nodes(*operator) == ["member"], "the outsider's absence", 3, 0.3)

    for credentials in [(), pair(theirs, "cli")]:
        with pytest.raises(OSError):
            ready_nodes(*credentials)
    with pytest.raises(OSError):
        server.api.get("/v1/nodes")  # plain HTTP
    server.api.address = f"https://{host}"
    for name, path in zip(("CACERT", "CLIENT_CERT", "CLIENT_KEY"), (ca, *operator), strict=True):
        monkeypatch.setenv(f"NOMAD_{name}", str(path))
    assert "member" in server.cli("node", "status").stdout


def test_a_snapshot_restores_jobs_tokens_and_variables_on_a_new_server(lab):
    old = bootstrap(lab.agent("old", client=False, config=ACL))
    old.api.put("/v1/jobs", job("kept"))
    wait_for(lambda: old.api.put("/v1/var/kept", {"Items": {"key": "value"}}), "stored variable")
    reader = user(old, 'namespace "default" { policy = "read" }')
    snapshot = lab.root / "backup.snap"
    old.cli("operator", "snapshot", "save", snapshot)
    old.power_off()

    new = bootstrap(lab.agent("new", client=False, config=ACL))
    new.api.put("/v1/jobs", job("replaced"))
    damaged = snapshot.read_bytes()[: snapshot.stat().st_size // 2]
    assert status(new.api, "PUT", "/v1/operator/snapshot", damaged) >= 400
    assert [each["ID"] for each in new.api.get("/v1/jobs")] == ["replaced"]

    new.cli("operator", "snapshot", "restore", snapshot)
    reader.address = new.api.address
    assert [each["ID"] for each in wait_for(lambda: reader.get("/v1/jobs"), "jobs")] == ["kept"]
    assert status(new.api, "GET", "/v1/jobs") == 403  # this token is not in the snapshot
    new.use_token(old.token)
    assert wait_for(lambda: new.api.get("/v1/var/kept"), "variable")["Items"] == {"key": "value"}


def test_a_jwt_meant_for_another_service_logs_nobody_in(lab, tmp_path):
    def openssl(*argv, stdin=b""):
        done = subprocess.run(["openssl", *argv], input=stdin, capture_output=True, check=True)
        return done.stdout

    admin = bootstrap(lab.agent(config=ACL))
    openssl("genrsa", "-out", tmp_path / "issuer", "2048")
    public = openssl("rsa", "-pubout", "-in", tmp_path / "issuer").decode()
    created = admin.cli(
        "acl", "auth-method", "create", "-name=ci", "-type=JWT", "-default=true",
        "-token-locality=local", "-max-token-ttl=10m",
        "-config=" + json.dumps({"JWTValidationPubKeys": [public]}), check=False,
    )  # fmt: skip
    if created.returncode:
        assert "BoundAudiences" in created.stdout + created.stderr
        return
    granted = policy(admin, 'namespace "default" { policy = "read" }')
    rule = "-auth-method=ci", "-bind-type=policy", f"-bind-name={granted}"
    admin.cli("acl", "binding-rule", "create", *rule)
    claims = {"aud": "the-photo-gallery", "exp": int(time.time()) + 600}
    text = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    signature = openssl("dgst", "-sha256", "-sign", tmp_path / "issuer", stdin=text.encode())
    login = "login", f"-login-token={text}.{encode(signature)}"
    assert cli_as(holder(admin, ""), admin, *login).returncode != 0
