"""The commands that make a key file, and move a cluster to etcd and back."""

import base64
import shutil
import subprocess

from tests.acceptance.etcd_members import running_etcd
from tests.live import STEPPE

JOB = """
job "stays" {
  group "all" {
    task "sleep" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
    }
  }
}
"""


def steppe(*words, code=0):
    done = subprocess.run([*STEPPE, "operator", "etcd", *words], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_keygen_makes_a_private_key_and_overwrites_nothing(tmp_path):
    steppe("keygen", path := tmp_path / "cluster.key")
    written = path.read_bytes()
    assert (len(base64.b64decode(written)), path.stat().st_mode & 0o777) == (32, 0o600)
    assert "already exists" in steppe("keygen", path, code=1)
    assert "No such file" in steppe("keygen", tmp_path / "absent/cluster.key", code=1)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], written)


def test_a_cluster_moves_to_etcd_and_back(lab, tmp_path):
    def move(to, *more, code=0):
        return steppe("move", f"-config={config}", f"-to={to}", *more, code=code)

    def write(name):
        return agent.api.put(f"/v1/var/{name}", {"Items": {"password": f"secret of {name}"}})

    def check(*variables):
        for each in variables:
            assert agent.api.get(f"/v1/var/{each['Path']}") == each
        (alloc,) = agent.running("stays")
        assert (alloc["ID"], alloc["TaskStates"]["sleep"]["Restarts"]) == (placed["ID"], 0)

    with running_etcd(tmp_path) as etcd:
        agent = lab.agent()
        config, database = agent.dir / "agent.hcl", agent.data_dir / "server/steppe.db"
        on_sqlite = config.read_text()
        on_etcd = on_sqlite.replace("server {\n", f"server {{\n{etcd.block()}")
        agent.submit(JOB)
        (placed,) = agent.running("stays")
        first = write("first")
        assert "no server.etcd block" in move("etcd", code=1)
        config.write_text(on_etcd)
        assert "in use by another agent" in move("etcd", code=1)
        agent.stop()

        assert "holds no cluster" in move("sqlite", code=1)
        shutil.copytree(database.parent, tmp_path / "copy/server")
        move("etcd")
        assert not database.exists()
        assert "already holds a cluster" in move("etcd", f"-data-dir={tmp_path}/copy", code=1)
        assert "already holds a cluster" in move("sqlite", f"-data-dir={tmp_path}/copy", code=1)
        agent.start()
        check(first)
        second = write("second")
        assert second["CreateIndex"] > first["CreateIndex"]
        assert "must be stopped first: n1" in move("sqlite", f"-data-dir={tmp_path}/new", code=1)
        assert not any(b"secret of" in value for value in etcd.contents().values())
        agent.stop()

        (database.parent / "steppe.key").unlink()  # as on a server that was never on SQLite
        move("sqlite")
    config.write_text(on_sqlite)
    agent.start()
    check(first, second)
    assert write("third")["CreateIndex"] > second["CreateIndex"]
