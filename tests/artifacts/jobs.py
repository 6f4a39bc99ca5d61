"""Builds jobs of one shell task, and reads their state."""

import json

from tests.live import wait_for


def job(name, script, task="", group="", kind="service"):
    return f"""
    job "{name}" {{
      type = "{kind}"
      group "g" {{
        restart {{
          attempts = 0
          mode     = "fail"
        }}
        reschedule {{
          attempts  = 0
          unlimited = false
        }}
        {"update { max_parallel = 0 }" if kind == "service" else ""}
        {group}
        task "main" {{
          driver = "raw_exec"
          config {{
            command = "/bin/sh"
            args    = ["-c", {json.dumps(script)}]
          }}
          {task}
        }}
      }}
    }}"""


def artifact(source, destination="local", more=""):
    return f'artifact {{\nsource = "{source}"\ndestination = "{destination}"\n{more}\n}}\n'


def root_of(agent, alloc):
    (root,) = agent.data_dir.glob(f"**/alloc/{alloc['ID']}")
    return root


def state_of(agent, alloc):
    return agent.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["main"]


def messages(agent, alloc, kind):
    events = state_of(agent, alloc)["Events"]
    return [event["DisplayMessage"] for event in events if event["Type"] == kind]


def shows(path, text):
    wait_for(lambda: path.read_text() == text, f"{text!r} in {path}")
