"""Steppe's files are replaced while its agent runs."""

import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import steppe
from tests.acceptance.harness import AGENT, is_reference, wait_for
from tests.acceptance.server_group import sleeper
from tests.acceptance.upgrade_work import add_node, released, working
from tests.mesh.jobs import needs_envoy
from tests.upgrade.planted import Source

pytestmark = [needs_envoy, pytest.mark.skipif(is_reference(), reason="Steppe's own releases")]


@pytest.fixture
def download(tmp_path):
    (tmp_path / "file").write_text("fetched")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


def use_every_helper(server, download):
    """The supervisor, the template worker and the artifact worker."""
    blocks = f"""artifact {{ source = "{download}" }}
    template {{
      data        = "{{{{ with nomadVar \\"text\\" }}}}{{{{ .is }}}}{{{{ end }}}}"
      destination = "local/rendered"
    }}
    driver ="""
    server.api.put("/v1/var/text", {"Items": {"is": " and rendered"}})
    job = sleeper("helped", script="cat local/file local/rendered; exec sleep 3600")
    server.submit(job.replace("driver =", blocks))
    (alloc,) = server.running("helped")
    log = partial(server.read, alloc, "alloc/logs/t.stdout.0")
    wait_for(lambda: log() == "fetched and rendered", "the task's output")
    command = "alloc", "exec", alloc["ID"], "/bin/echo", "in"
    assert server.cli(*command, program=AGENT).stdout == "in\n"


def test_an_agent_needs_none_of_the_installed_files_once_it_runs(lab, download):
    source = Source(lab.root / "installed")
    server = lab.agent("server", client=False, program=source.program)
    nodes = [add_node(lab, name, server, source.program) for name in "ab"]
    for file in filter(Path.is_file, source.package.rglob("*")):
        file.write_text("raise SystemExit('of another release')")

    use_every_helper(server, download)
    with working(lab, server, nodes=nodes):  # the mesh and DNS import more
        for agent in server, *nodes:
            assert agent.api.raw("GET", "/v1/metrics?format=prometheus")[0] == 200
        assert b"<html" in server.api.raw("GET", "/ui/")[2]
        assert b"export" in server.api.raw("GET", "/ui/static/core/api.js")[2]


def test_the_helpers_of_this_code_serve_an_agent_of_the_release(lab, download):
    """The release has no copy of its own, and starts them from whatever is installed."""
    python = Path(released()[0]).with_name("python")
    find = [python, "-P", "-c", "import steppe; print(steppe.__path__[0])"]
    installed = lab.root / "installed/steppe"
    shutil.copytree(subprocess.check_output(find, text=True).strip(), installed)
    agent = lab.agent(program=["env", f"PYTHONPATH={installed.parent}", python, "-Pm", "steppe"])
    shutil.rmtree(installed)
    shutil.copytree(steppe.__path__[0], installed)
    use_every_helper(agent, download)
