"""The implicit constraint of a group that uses Vault. It is never stored in the job."""

from steppe.model.job import TaskGroup
from steppe.model.placement import Constraint
from steppe.model.vault import VAULT_ENABLED

_HAS_VAULT = Constraint(l_target=f"${{attr.{VAULT_ENABLED}}}", operand="=", r_target="true")


def vault_constraints(group: TaskGroup) -> list[Constraint]:
    return [_HAS_VAULT] if any(task.vault for task in group.tasks) else []
