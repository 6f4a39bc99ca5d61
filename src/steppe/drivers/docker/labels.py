"""The labels that tie a container to its node, allocation, task and launch."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

ALLOCATION = "com.hashicorp.nomad.alloc_id"
NODE = "steppe.node"
LAUNCH = "steppe.launch"  # an infra container has none
TASK = "steppe.task"

_EXTRA = {
    "job_name": "NOMAD_JOB_NAME",
    "job_id": "NOMAD_JOB_ID",
    "parent_job_id": "NOMAD_JOB_PARENT_ID",
    "task_group_name": "NOMAD_GROUP_NAME",
    "task_name": "NOMAD_TASK_NAME",
    "namespace": "NOMAD_NAMESPACE",
    "node_name": "node.unique.name",
    "node_id": "node.unique.id",
}


def extra_labels(patterns: tuple[str, ...], variables: Mapping[str, str]) -> dict[str, str]:
    return {
        f"com.hashicorp.nomad.{name}": variables[variable]
        for name, variable in _EXTRA.items()
        if variable in variables and any(fnmatchcase(name, pattern) for pattern in patterns)
    }
