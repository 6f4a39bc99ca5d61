"""What needs no agent: finding commands, reading flags and files, and reporting errors."""

import json
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from steppe.cli.catalog import COMMANDS, load
from tests.cli.jobs import job
from tests.live import STEPPE, free_port

LEAVES = [name for name, entry in COMMANDS.items() if entry.target]
SHOWING = {"status", "list", "info", "inspect", "history", "allocs", "deployments", "explain"}
SHOWING |= {"members", "read", "get-config", "scaling-events", "nodes", "jobs", "fs", "stream"}


def test_every_command_and_group_has_help(steppe):
    for name in COMMANDS:
        assert steppe(*name.split(), "-help").out.startswith(f"Usage: steppe {name}".strip())


def test_every_command_that_shows_something_takes_json_and_a_template():
    for name in [name for name in LEAVES if name.split()[-1] in SHOWING]:
        assert {"-json", "-t"} <= {each.flag for each in load(name).options}, name


def test_no_command_imports_a_heavy_library_before_it_needs_it():
    script = f"""
import sys
from steppe.cli.catalog import load
for name in {[name for name in LEAVES if name not in ("agent", "up", "down")]}:
    load(name)
print(*sorted({{"aiohttp", "asyncio", "gotpl", "msgspec", "rich"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_commonest_command_spares_itself_what_is_slow_to_import():
    script = "import sys, steppe.cli.main as m; m.load('job status'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "httptools" in loaded and not {"email", "inspect", "ssl"}.intersection(loaded)


ERRORS = {  # command line: exit code, words of the message
    "jbo": (127, 'Did you mean "job"?'),
    "job staus": (1, 'Did you mean "status"?'),
    "job status -verbos": (1, "-verbose"),
    "job status -t": (1, "-t needs a value"),
    "job status -json -t x": (1, "not both"),
    "job status -short=maybe": (1, "maybe"),
    "job status": (1, "is not an address"),
    "job status a b": (1, "extra argument (b)"),
    "job run": (1, "PATH"),
    "job scale web": (1, "Missing argument 'COUNT'"),
    "job dispatch -priority=101 web": (1, "1<=x<=100"),
    "operator api -X=patch /v1/jobs": (1, "not one of 'get'"),
    "operator etcd move": (1, "Choose from: etcd, sqlite"),
    "operator snapshot save .": (1, "is a directory"),
    "job run missing.hcl": (1, 'cannot read "missing.hcl": No such file'),
    "job run .": (1, "Is a directory"),
    "job plan missing.hcl": (255, "cannot read"),
    "job plan -nonsense x": (255, "-nonsense"),
    "job scale web many": (1, "many"),
    "job scale web -1": (1, "-1"),
    "job history -diff-tag=a web": (1, "-p"),
    "job restart -task=a -all-tasks web": (1, "only one of"),
    "job restart -batch-wait=soon web": (1, 'invalid duration "soon"'),
    "job restart -batch-size=0 web": (1, "above zero"),
    "job dispatch -meta=novalue web": (1, "key=value"),
    "alloc logs -group=app 1234": (1, "-group needs -job"),
    "node drain 1234": (1, "one of -enable"),
    "node drain -enable -force -no-deadline 1234": (1, "only one of"),
    "node drain -disable -force 1234": (1, "need -enable"),
    "node eligibility -enable": (1, "ID, or -self"),
    "node meta apply": (1, "at least one"),
    "node status -address=https://127.0.0.1 -ca-cert=missing.pem": (1, "missing.pem"),
}


@pytest.mark.parametrize("line", ERRORS)
def test_an_error_is_one_line(steppe, line):
    code, words = ERRORS[line]
    refused = steppe(*line.split(), code=code)
    assert words in refused.err
    assert (refused.out, refused.err.count("\n")) == ("", 1)


def test_closed_standard_input_is_empty():
    argv = ["sh", "-c", '"$@" <&-', "sh", *STEPPE, "job", "run", "-output", "-"]
    assert "the file has no job" in subprocess.run(argv, capture_output=True, text=True).stderr


def test_an_absent_agent_is_named_with_a_remedy(steppe):
    address = f"http://127.0.0.1:{free_port()}"
    message = steppe("node", "status", "--address", address, code=1).err
    assert f"cannot reach an agent at {address}" in message and "steppe up" in message


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "BOM, CRLF, tabs": lambda t: t.replace("\n", "\r\n").replace("  ", "\t").encode("utf-8-sig"),
}


@pytest.mark.parametrize("save", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(steppe, tmp_path, save):
    def parsed(encode):
        env = "env {\nWHO = var.who\nTEXT = <<EOF\none\ntwo\nEOF\n}"
        (tmp_path / "a.hcl").write_bytes(encode('variable "who" {}\n' + job("a", task=env)))
        (tmp_path / "a.vars").write_bytes(encode('# Who.\nwho = "Zoë"\n'))
        return steppe("job", "run", "-output", "-var-file=a.vars", "a.hcl").json

    clean = parsed(str.encode)
    assert clean["Job"]["TaskGroups"][0]["Tasks"][0]["Env"] == {"WHO": "Zoë", "TEXT": "one\ntwo\n"}
    assert parsed(SAVED[save]) == clean
    (tmp_path / "a.json").write_bytes(SAVED[save](json.dumps(clean, indent=2)))
    assert steppe("job", "run", "-output", "-json", "a.json").json == clean


def test_a_file_in_another_encoding_is_refused_by_name(steppe, tmp_path):
    (tmp_path / "a.hcl").write_text(job("a"), encoding="utf-16")
    assert "a.hcl:1: this is not UTF-8" in steppe("job", "run", "a.hcl", code=1).err


def test_a_flag_wins_over_the_environment_for_a_variable(steppe, monkeypatch):
    source = 'variable "a" {}\nvariable "b" {}\n' + job("a", top="meta { both = var.a + var.b }")
    monkeypatch.setenv("NOMAD_VAR_a", "1")
    monkeypatch.setenv("NOMAD_VAR_b", "2")
    parsed = steppe("run", "-output", "-var", "b=40", "-", stdin=source).json
    assert parsed["Job"]["Meta"] == {"both": "41"}


def test_init_writes_a_job_and_overwrites_nothing(steppe, tmp_path):
    steppe("job", "init")
    steppe("job", "init", "-short", "short.hcl")
    assert "#" not in (tmp_path / "short.hcl").read_text()
    assert steppe("run", "-output", "short.hcl") == steppe("run", "-output", "example.nomad.hcl")
    assert "already exists" in steppe("job", "init", code=1).err


@pytest.mark.parametrize("page", ["<html>", '[{"an": "other API"}]'])
def test_a_server_that_is_not_an_agent_is_one_line(steppe, tmp_path, page):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/nodes").write_text(page)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        refused = steppe(
            "node", "status", f"-address=http://127.0.0.1:{server.server_port}", code=1
        )
    assert "agent?" in refused.err.splitlines()[-1]


def test_an_agent_flag_is_read_as_its_setting(steppe, tmp_path):
    argv = ("agent", "-server", f"-data-dir={tmp_path}", "-consul-address=bad:port")
    assert "consul" in steppe(*argv, "-acl-enabled", "-vault-enabled=false", code=1).err
