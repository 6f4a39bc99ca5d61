"""A script that was saved on Windows is explained."""

import pytest

from tests.acceptance.harness import wait_for
from tests.templates.jobs import block, template

CASES = {  # the script, the command line, the flaw
    "crlf": ("#!/bin/sh\r\ntrue\r\n", ["local/s.sh"], "CRLF"),
    "bom": ("\ufeff#!/bin/sh\ntrue\n", ["s.sh"], "byte order mark"),
    "argument": ("#!/bin/sh\r\ntrue\r\n", ["sh", "${NOMAD_TASK_DIR}/s.sh"], "CRLF"),
    "clean": ("#!/bin/sh\ntrue\n", ["local/s.sh"], None),
}


@pytest.mark.parametrize("case", CASES)
def test_event_names_the_flaw(agent, case):
    script, (command, *args), flaw = CASES[case]
    config = block("config", command=command, args=args)
    task = block('task "t"', config, template(script, destination="local/s.sh"), driver="raw_exec")
    once = block("restart", attempts=0), block("reschedule", attempts=0)
    agent.submit(block(f'job "{case}"', block('group "g"', task, *once), type="batch"))
    (alloc,) = wait_for(lambda: agent.allocs(case, "failed" if flaw else "complete"), "end")
    events = alloc["TaskStates"]["t"]["Events"]
    notices = [each["DisplayMessage"] for each in events if each["Type"] == "Driver"]
    assert [flaw in each for each in notices] == ([True] if flaw else [])
