"""Which task event `job run` shows as the cause of a failed deployment."""

import pytest

from steppe.cli.show.progress import task_failure

EXIT = {"Type": "Terminated", "ExitCode": 7, "Signal": 0, "DisplayMessage": "Exit Code: 7"}
CASES = {
    "failed": ("run", "failed", 'task "main": Exit Code: 7'),
    "failed, and already rolled back": ("stop", "failed", 'task "main": Exit Code: 7'),
    "stopped on request": ("stop", "complete", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_task_failure(case):
    desired, status, expected = CASES[case]
    tasks = {"main": {"State": "dead", "Events": [EXIT]}}
    allocation = {"DesiredStatus": desired, "ClientStatus": status, "TaskStates": tasks}
    assert task_failure(allocation) == expected
