"""Storage omits these records' defaults, so changing one would change what users have stored."""

import msgspec
import pytest

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation, DesiredTransition
from steppe.model.metrics import PlacedMetric
from steppe.model.task_state import TaskEvent, TaskState

NOT_EMPTY = {
    Allocation: {
        "allocated_resources": AllocatedResources(),
        "client_status": "pending",
        "desired_status": "run",
        "desired_transition": DesiredTransition(),
    },
    TaskState: {"state": "pending"},
    TaskEvent: {},
    PlacedMetric: {},
}


@pytest.mark.parametrize("kind", NOT_EMPTY)
def test_the_defaults_are_those_of_the_last_release(kind):
    defaults = {each.name: each.default for each in msgspec.structs.fields(kind)}
    found = {name: each for name, each in defaults.items() if each and each != msgspec.NODEFAULT}
    assert found == NOT_EMPTY[kind]
