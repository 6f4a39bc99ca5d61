"""The permissions that a task gets from its workload identity."""

from collections.abc import Iterable
from typing import NamedTuple

from steppe.auth.permissions import AclRule, Permissions
from steppe.model.acl import Policy
from steppe.model.job import Job

_OF_VARIABLES = frozenset({"read", "list"})
_OF_NAMESPACE = frozenset({"read-services"})


class WorkloadRef(NamedTuple):
    """The namespace, job, group and task that a workload identity names."""

    namespace: str
    job: str  # the parent's ID, for a dispatched or periodic launch
    group: str
    task: str

    @classmethod
    def of(cls, job: Job, group: str, task: str) -> "WorkloadRef":
        return cls(job.namespace, job.parent_id or job.id, group, task)

    def attached(self, policies: Iterable[Policy]) -> frozenset[str]:
        """The names of the policies whose `job_acl` covers this workload."""
        return frozenset(each.name for each in policies if self._is_attached(each))

    def permissions(self, attached: Permissions) -> Permissions:
        """Add implicit access to its own variables and its namespace's services, unless denied."""
        names = self.job, self.group, self.task
        paths = ("/".join(("nomad/jobs", *names[:depth])) for depth in range(len(names) + 1))
        own = (
            AclRule(kind="path", patterns=(self.namespace, path), capabilities=_OF_VARIABLES)
            for path in paths
            if "*" not in path  # no variable's path has one, and in a rule it would match others
        )
        services = AclRule(kind="namespace", patterns=(self.namespace,), capabilities=_OF_NAMESPACE)
        return attached.with_exact_rules([services, *own])

    def _is_attached(self, policy: Policy) -> bool:
        if not (holders := policy.job_acl):
            return False
        parts = holders.namespace, holders.job_id, holders.group, holders.task
        return any(parts) and all(part in ("", own) for part, own in zip(parts, self, strict=True))
