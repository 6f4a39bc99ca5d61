import pytest

from steppe.jobspec.admit import admit
from steppe.jobspec.rules import policies


@pytest.mark.parametrize("job_type", ["service", "batch", "system", "sysbatch"])
def test_the_default_policies_pass_the_rules_that_they_are_spared(job_type, monkeypatch):
    task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}
    job = {"ID": "j", "Type": job_type, "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
    (group,) = admit(job, namespace="", region="")[0].task_groups
    monkeypatch.setattr(policies, "_DEFAULTS", ())
    assert list(policies.check_policies(group, job_type)) == []
