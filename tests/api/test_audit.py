import json

import pytest

from steppe.api.audit import AuditAuth, AuditLog, AuditOperation
from steppe.auth.settings import AuditSettings, AuditSink
from steppe.model.errors import Unavailable
from tests.api.jobs import template_file
from tests.api.locked import Locked

AUDIT = """audit {
  enabled = true
  filter "parsing" {
    endpoints  = ["/v1/jobs/parse*"]
    stages     = ["*"]
    operations = ["*"]
  }
}
"""
AUTH = AuditAuth(accessor_id="", name="anyone", policies=[])
OPERATION = AuditOperation(
    id="1", operation="PUT", endpoint="/", namespace="", subject={}, remote_address="", agent=""
)


def test_the_log_says_who_changed_what_and_holds_no_secret(tmp_path):
    with Locked(tmp_path, client=False, config=AUDIT) as agent:
        token = agent.token('namespace "default" { policy = "write" }', Name="ci")
        secret, path = token["SecretID"], agent.data_dir / "audit/audit.log"
        job = agent.put("/v1/jobs/parse", {"JobHCL": template_file("web", script="echo hunter2")})
        agent.ask(secret, "PUT", "jobs", {"Job": job})
        agent.ask(secret, "GET", "jobs")
        agent.ask(secret, "PUT", "var/db?note=hunter2", {"Items": {"password": "hunter2"}})
        agent.ask(agent.secret, "DELETE", f"acl/token/{secret}")

        text = path.read_text()
        assert [each for each in (secret, agent.secret, "hunter2") if each in text] == []
        assert path.stat().st_mode & 0o777 == 0o600
        entries = [json.loads(line)["payload"] for line in text.splitlines()]
        assert {each["stage"] for each in entries[::2]} == {"OperationReceived"}
        logged = [
            (each["auth"]["name"], each["request"]["endpoint"], each["response"]["status_code"])
            for each in entries[1::2]
        ]
        assert logged[2:] == [
            ("Bootstrap Token", "/v1/acl/token", 200),
            ("ci", "/v1/jobs", 200),
            ("ci", "/v1/var/db", 403),
            ("Bootstrap Token", "/v1/acl/token/{accessor}", 404),
        ]
        assert entries[5]["request"]["subject"]["token"] == entries[7]["auth"]["accessor_id"]
        assert entries[7]["request"]["subject"] == {"job": "web"}

        path.unlink()
        path.mkdir()
        assert agent.ask(secret, "DELETE", "job/web")[0] == 503
        assert not agent.get("/v1/job/web")["Stop"]


def log_in(directory, **sink):
    return AuditLog(AuditSettings(enabled=True, sink={"file": AuditSink(**sink)}), directory)


def test_an_audited_refusal_is_counted_once(tmp_path):
    with Locked(tmp_path, client=False, config=AUDIT) as agent:
        assert agent.raw("PUT", "/v1/var/db")[0] == 400
        _, _, text = agent.raw("GET", "/v1/metrics?format=prometheus")
    (line,) = [each for each in text.splitlines() if each.startswith(b"steppe_api_refusals")]
    assert b'status="400"' in line
    assert float(line.split()[-1]) == 1


async def test_the_log_is_rotated_by_size(tmp_path):
    log = log_in(tmp_path, rotate_bytes=1, rotate_max_files=2)
    for status in range(200, 205):
        await log.record("OperationComplete", AUTH, OPERATION, status)
    kept = [json.loads(path.read_text()) for path in sorted((tmp_path / "audit").iterdir())]
    assert [each["payload"]["response"]["status_code"] for each in kept] == [202, 203, 204]


async def test_best_effort_carries_on_but_a_bad_path_stops_the_start(tmp_path, caplog):
    log = log_in(tmp_path, delivery_guarantee="best-effort")
    (path := tmp_path / "audit/audit.log").unlink()
    path.mkdir()
    await log.record("OperationReceived", AUTH, OPERATION)
    assert "cannot write the audit log" in caplog.text
    with pytest.raises(Unavailable, match="cannot write the audit log"):
        log_in(tmp_path)
