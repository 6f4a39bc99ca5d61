"""Which of a task's ends `job run` shows as the cause of a failed rollout."""

import pytest

from steppe.cli.show.progress import trouble

EXIT = {"Type": "Terminated", "ExitCode": 7, "Signal": 0, "DisplayMessage": "Exit Code: 7"}
CASES = {
    "failed": ("run", "failed", 'task "main": Exit Code: 7'),
    "failed, and already rolled back": ("stop", "failed", 'task "main": Exit Code: 7'),
    "stopped on request": ("stop", "complete", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_trouble(case):
    desired, status, expected = CASES[case]
    tasks = {"main": {"State": "dead", "Events": [EXIT]}}
    allocation = {"DesiredStatus": desired, "ClientStatus": status, "TaskStates": tasks}
    assert trouble(allocation) == expected
