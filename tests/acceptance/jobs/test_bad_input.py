"""Mistaken and awkward input: the agent refuses it, says why, and keeps serving."""

import base64
import contextlib
import functools
import http.client
import http.server
import json
import threading

import pytest

from tests.acceptance.harness import AGENT, Lab, wait_for

MARKER = "text-the-caller-must-not-see"


def job_file(name="probe", *, job="", group="", task="", script="exec sleep 600"):
    return f"""job "{name}" {{
  {job}
  group "group" {{
    {group}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      {task}
    }}
  }}
}}
"""


def block(kind, **fields):
    return "\n".join([f"{kind} {{", *(f"{k} = {json.dumps(v)}" for k, v in fields.items()), "}\n"])


def answer(agent, method, path, body=None):
    status, _, data = agent.api.raw(method, path, body)
    return status, data.decode(errors="replace")


def parse(agent, hcl):
    return answer(agent, "PUT", "/v1/jobs/parse", {"JobHCL": hcl, "Canonicalize": True})


def register(agent, hcl):
    """The refusal from parsing or else the answer to registering: either may find a mistake."""
    status, text = parse(agent, hcl)
    if status != 200:
        return status, text
    return answer(agent, "PUT", "/v1/jobs", {"Job": json.loads(text)})


def stored(agent, name="probe"):
    return agent.api.raw("GET", f"/v1/job/{name}")[0] != 404


def assert_serving(agent):
    assert agent.node()["Status"] == "ready"
    assert parse(agent, job_file())[0] == 200


@pytest.fixture(scope="module")
def agent():
    """An agent under a memory cap, so that a missing guard cannot exhaust the host."""
    with contextlib.closing(Lab()) as lab:
        yield lab.agent(program=["prlimit", f"--data={2 << 30}", *AGENT])


@pytest.fixture(scope="module")
def outside(agent):
    """A directory beside the data directory that holds one file, `marker`."""
    (folder := agent.dir / "outside").mkdir()
    (folder / "marker").write_text(MARKER)
    return folder


def test_malformed_json_and_wrong_types_are_client_errors(agent):
    paths = [
        "/v1/jobs", "/v1/jobs/parse", "/v1/validate/job", "/v1/job/probe/plan", "/v1/var/probe",
        "/v1/namespace/probe", "/v1/search", f"/v1/node/{agent.node()['ID']}/drain",
    ]  # fmt: skip
    for path in paths:
        for body in (b"", b'{"Job":', b"words", b"[]", b"\xff\xfe"):
            status, text = answer(agent, "PUT", path, body)
            assert status == 400 and text.strip(), (path, body, text)

    for method, path, body, cause in [
        ("PUT", "/v1/jobs", {}, "job"),
        ("PUT", "/v1/jobs", {"Job": {"Name": "probe"}}, "id"),
        ("PUT", "/v1/jobs", {"Job": {"ID": "probe", "Priority": "high"}}, "priority"),
        ("PUT", "/v1/jobs", {"Job": {"ID": "probe", "Priority": 10**30}}, "priority"),
        ("PUT", "/v1/jobs", {"Job": {"ID": "probe", "TaskGroups": "web"}}, "taskgroups"),
        ("PUT", "/v1/var/probe", {"Items": ["a"]}, "items"),
        ("GET", "/v1/jobs?index=first", None, "index"),
        ("GET", "/v1/jobs?index=1&wait=soon", None, "wait"),
        ("GET", "/v1/jobs?per_page=many", None, "per_page"),
        ("GET", "/v1/jobs?filter=((", None, "filter"),
    ]:
        status, text = answer(agent, method, path, body)
        assert status == 400 and cause in text.lower(), (path, body, text)
    assert not stored(agent)
    assert_serving(agent)


@pytest.mark.beyond("closes the connection without an answer")
def test_null_in_a_list_of_groups_or_tasks_is_a_client_error(agent):
    for groups in ([None], [{"Name": "group", "Tasks": [None]}]):
        job = {"ID": "probe", "TaskGroups": groups}
        assert answer(agent, "PUT", "/v1/jobs", {"Job": job})[0] == 400


def test_a_malformed_job_file_is_refused_with_its_cause_and_line(agent):
    for hcl, cause, line in [
        (job_file(group="colour = 1"), "colour", 4),
        (job_file(group='count = "many"'), "number", 4),
        (job_file(group="count = var.missing"), "missing", 4),
        (job_file(group="count = nosuch(1)"), "nosuch", 4),
        (job_file(task="gadget {}"), "gadget", 11),
        (job_file(task='kill_timeout = "soon"'), "duration", 11),
    ]:
        status, text = parse(agent, hcl)
        assert status == 400 and cause in text and f":{line}" in text, text
    for hcl in (job_file()[:-2], 'job "probe', "\0\1\2", "# only a comment", ""):
        status, text = parse(agent, hcl)
        assert status == 400 and text.strip(), (hcl, text)
    assert_serving(agent)


TWIN = block('task "main"', driver="raw_exec")
SERVICE = block("service", name="web", provider="nomad", port="nosuch")
INVALID_JOBS = [  # (job file, a word that the refusal must contain)
    ('job "probe" {}', "group"),
    (job_file(group=TWIN), "main"),
    (job_file(group="count = -1"), "count"),
    (job_file(task=SERVICE), "nosuch"),
    (job_file(task='kill_timeout = "soon"'), "duration"),
    (job_file(job="priority = 1000"), "priority"),
    (job_file(job='type = "batch"\n' + block("periodic", crons=["never"])), "cron"),
    (job_file().replace('task "main"', 'task "alloc"'), "alloc"),
    (job_file().replace('task "main"', 'task "../main"'), "../main"),
]


def test_an_invalid_job_is_refused_with_its_cause_and_stores_nothing(agent):
    for hcl, cause in INVALID_JOBS:
        status, text = register(agent, hcl)
        assert status >= 400 and cause in text.lower(), (hcl, text)
        assert not stored(agent), hcl
    assert [e for e in agent.api.get("/v1/evaluations") if e["JobID"] == "probe"] == []

    agent.submit(job_file("sound", group="count = 0"))
    before = agent.api.get("/v1/job/sound")
    assert register(agent, job_file("sound", group="count = -1"))[0] >= 400
    after = agent.api.get("/v1/job/sound")
    assert (after["Version"], after["TaskGroups"]) == (before["Version"], before["TaskGroups"])


@pytest.mark.beyond("answers 500 to a job that fails validation")
def test_an_invalid_job_is_a_client_error(agent):
    statuses = [register(agent, hcl)[0] for hcl, _ in INVALID_JOBS]
    assert all(400 <= status < 500 for status in statuses), statuses


def test_oversized_and_deeply_nested_input_leaves_the_agent_serving(agent):
    def variable(size):
        return answer(agent, "PUT", f"/v1/var/v{size}", {"Items": {"a": "x" * size}})

    assert (variable(60_000)[0], variable(70_000)[0]) == (200, 400)

    agent.submit(job_file("parent", job='type = "batch"\nparameterized {}', script="true"))
    for size, fits in [(16 * 1024, True), (16 * 1024 + 1, False)]:
        body = {"Payload": base64.b64encode(b"x" * size).decode()}
        assert (answer(agent, "PUT", "/v1/job/parent/dispatch", body)[0] == 200) == fits

    nested = b'{"Job": {"ID": "probe", "Meta": ' + b"[" * 50_000 + b"]" * 50_000 + b"}}"
    assert answer(agent, "PUT", "/v1/jobs", nested)[0] == 400
    for text in ("count = " + "[" * 2000 + "]" * 2000, "x {\n" * 2000 + "}\n" * 2000):
        assert parse(agent, job_file(group=text))[0] == 400
    assert parse(agent, job_file(group="count = " + "(" * 2000 + "1" + ")" * 2000))[0] in (200, 400)
    assert_serving(agent)


@pytest.mark.beyond("sets no limit on a request body and stores the job")
def test_a_job_of_32_megabytes_is_refused(lab):
    agent = lab.agent(client=False, program=["prlimit", f"--data={2 << 30}", *AGENT])
    job = json.loads(parse(agent, job_file(group="count = 0"))[1])
    body = json.dumps({"Job": job | {"Meta": {"padding": "x" * (32 << 20)}}})
    connection = http.client.HTTPConnection(agent.api.address.removeprefix("http://"), timeout=60)
    with contextlib.closing(connection):
        with contextlib.suppress(ConnectionError):  # the agent may answer before the body ends
            connection.request("PUT", "/v1/jobs", body)
        assert connection.getresponse().status in (400, 413)
    assert not stored(agent)


def test_parsing_on_the_agent_cannot_read_its_files(agent, outside):
    marker = outside / "marker"

    def with_meta(call):
        return job_file(job=f"meta {{\nvalue = {call}\n}}")

    for call in (
        f'file("{marker}")',
        f'filebase64("{marker}")',
        f'fileexists("{marker}")',
        f'join(",", fileset("{outside}", "*"))',
    ):
        status, text = parse(agent, with_meta(call))
        assert status == 400 and MARKER not in text, (call, text)
    assert '"ALLOWED"' in parse(agent, with_meta('upper("allowed")'))[1]


@pytest.fixture(scope="module")
def linked(agent, outside):
    """A running task that has a secret, a plain file, and symbolic links to various places."""
    script = f"""
      cd local; echo {MARKER} > ../secrets/key; echo plain > plain
      ln -s {outside} folder; ln -s {outside}/marker file; ln -s ../../../../../outside relative
      ln -s ../secrets/key secret; ln -s plain inner; exec sleep 600"""
    agent.submit(job_file("linked", script=script))
    (alloc,) = agent.running("linked")
    wait_for(lambda: agent.read(alloc, "main/local/inner") == "plain\n", "links")
    assert (agent.data_dir / "alloc" / alloc["ID"] / "main/local/relative/marker").exists()
    return alloc


def fs(agent, alloc, verb, path):
    query = f"path={path}&offset=0&limit=100&follow=false"
    return answer(agent, "GET", f"/v1/client/fs/{verb}/{alloc['ID']}?{query}")


def readable(agent, alloc, path, content=MARKER):
    """The endpoints that give out the file's content."""
    forms = {"cat": content, "readat": content}
    forms["stream"] = base64.b64encode(content.encode()).decode()[:-4]
    return [verb for verb, form in forms.items() if form in fs(agent, alloc, verb, path)[1]]


def test_the_fs_api_stays_inside_the_allocation_directory(agent, linked, outside):
    assert readable(agent, linked, "main/local/inner", "plain\n") == ["cat", "readat", "stream"]
    assert readable(agent, linked, "main/local/file") == []
    for folder in (
        "../../../outside",
        "%2e%2e%2f%2e%2e%2f%2e%2e%2foutside",
        outside,
        "main/local/folder",
        "main/local/relative",
    ):
        assert readable(agent, linked, f"{folder}/marker") == [], folder
        assert fs(agent, linked, "stat", f"{folder}/marker")[0] >= 400, folder
        assert fs(agent, linked, "ls", folder)[0] >= 400, folder


def test_the_fs_api_does_not_give_out_secrets(agent, linked):
    shown = agent.cli("alloc", "exec", "-i=false", linked["ID"], "cat", "secrets/key")
    assert MARKER in shown.stdout
    for path in ("main/secrets/key", "/main//secrets/./key", "main/local/../secrets/key"):
        assert readable(agent, linked, path) == [], path


@pytest.mark.beyond("follows the link and gives out the secret")
def test_the_fs_api_does_not_give_out_secrets_through_a_link(agent, linked):
    assert readable(agent, linked, "main/local/secret") == []


@pytest.mark.beyond("answers 200 with the error as the file's content, or 500")
def test_a_refused_file_read_is_a_client_error(agent, linked):
    requests = [("cat", "nosuch"), ("cat", "main/secrets/key"), ("ls", "../../../outside")]
    statuses = [fs(agent, linked, *request)[0] for request in requests]
    assert all(400 <= status < 500 for status in statuses), statuses


@pytest.fixture
def download(tmp_path):
    """The address of a small file on a web server of the test's own."""
    (tmp_path / "payload").write_text("downloaded")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/payload"
        server.shutdown()


def test_templates_and_artifacts_stay_inside_the_allocation_directory(agent, outside, download):
    up = "../../../../outside"

    def template(to, data="rendered"):
        return block("template", data=data, destination=to)

    def artifact(to):
        return block("artifact", source=download, destination=to)

    for task in (template(f"{up}/new"), artifact(up)):
        status, text = register(agent, job_file(task=task))
        assert status >= 400 and "destination" in text and not stored(agent), text

    # Only the node can see these: the path comes from a variable or leads through a link.
    link = f"ln -s {outside} ../alloc/link"
    setup = f"""
      restart {{ attempts = 0 }}
      reschedule {{ attempts = 0 }}
      task "link" {{
        driver = "raw_exec"
        lifecycle {{ hook = "prestart" }}
        {block("config", command="/bin/sh", args=["-c", link])}
      }}"""
    cases = {
        "inside": template("../alloc/new") + artifact("../alloc/data"),
        "template-variable": template("${NOMAD_META_up}/new"),
        "template-link": template("../alloc/link/new"),
        "template-source": block("template", source="../alloc/link/marker", destination="copy"),
        "template-function": template("copy", f'{{{{ file "{outside}/marker" }}}}'),
        "artifact-variable": artifact("${NOMAD_META_up}"),
        "artifact-link": artifact("../alloc/link"),
    }
    top = 'type = "batch"\n' + block("meta", up=up)
    for name, task in cases.items():
        agent.submit(job_file(name, job=top, group=setup, task=task, script="true"))

    def ended(name):
        return agent.allocs(name, "complete") + agent.allocs(name, "failed")

    allocs = {name: wait_for(lambda n=name: ended(n), f"end of {name}", 60)[0] for name in cases}

    assert [path.name for path in outside.iterdir()] == ["marker"]
    assert [name for name in cases if allocs[name]["ClientStatus"] == "complete"] == ["inside"]
    assert agent.read(allocs["inside"], "alloc/new") == "rendered"
    assert agent.read(allocs["inside"], "alloc/data/payload") == "downloaded"


def test_line_endings_bom_and_tabs_do_not_change_a_job(agent):
    note = "Größe 草原 степь 🐎"
    plain = job_file("text", job=f'# {note}\nmeta {{\n  note = "{note}"\n}}', group="count = 0")
    status, text = parse(agent, plain)
    assert status == 200 and json.loads(text)["Meta"] == {"note": note}
    for hcl in (
        plain.replace("\n", "\r\n"),
        "\ufeff" + plain,
        plain.replace("  ", "\t"),
        plain.rstrip(),
        plain.replace('草原 степь 🐎"', r'\u8349\u539f степь \U0001F40E"'),
    ):
        status, variant = parse(agent, hcl)
        assert status == 200 and json.loads(variant) == json.loads(text), hcl

    unescaped = json.dumps({"Job": json.loads(text)}, ensure_ascii=False).encode()
    agent.api.put("/v1/jobs", unescaped)
    assert agent.api.get("/v1/job/text")["Meta"] == {"note": note}
