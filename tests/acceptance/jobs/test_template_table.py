"""One job renders the whole table of templates, byte for byte alike on Nomad and on Steppe."""

import pytest

from tests.acceptance.harness import AGENT, need, wait_for
from tests.templates import table

BETWEEN = "<next case>"


def batches():
    """Nomad takes half a second for each file, so cases with the same delimiters share one."""
    found = {}
    for name, (source, _, *delimiters) in table.CASES.items():
        found.setdefault(tuple(delimiters), {})[name] = source
    return found


def task(name, script, **fields):
    config = {"command": "/bin/sh", "args": ["-c", script]}
    return {"Name": name, "Driver": "raw_exec", "Config": config, **fields}


def job(name, kind, tasks, services=()):
    group = {
        "Name": "g",
        "Tasks": tasks,
        "Services": services,
        "Networks": [{"ReservedPorts": [port(each) for each in services]}] if services else [],
    }
    return {"Job": {"ID": name, "Type": kind, "TaskGroups": [group]}}


def port(service):
    return {"Label": service["PortLabel"], "Value": int(service["PortLabel"].removeprefix("p"))}


def template(destination, data, left="{{", right="}}"):
    options = {"LeftDelim": left, "RightDelim": right, "Wait": {"Min": 10**8, "Max": 10**8}}
    return {"DestPath": destination, "EmbeddedTmpl": data, **options}


def provide(agent):
    for path, items in table.VARIABLES.items():
        wait_for(lambda: agent.api.put(f"/v1/var/{path}", {"Items": items}), path)  # noqa: B023
    services = [
        {
            "Name": name,
            "Provider": "nomad",
            "Address": host,
            "PortLabel": f"p{number}",
            "Tags": tags,
        }
        for name, host, number, tags in table.SERVICES
    ]
    agent.api.put("/v1/jobs", job("provider", "service", [task("t", "exec sleep 3600")], services))
    wait_for(lambda: all(agent.api.get(f"/v1/service/{s['Name']}") for s in services), "services")


@pytest.mark.parametrize("program", [["nomad"], AGENT], ids=["nomad", "steppe"])
def test_the_table_renders_as_written(lab, program):
    need(program[0])
    agent = lab.agent(program=program)
    provide(agent)
    templates = [template("local/env", table.ENV_FILE) | {"Envvars": True}]
    for number, (delimiters, sources) in enumerate(batches().items()):
        templates.append(template(f"local/{number}", BETWEEN.join(sources.values()), *delimiters))
    note = f"mkdir -p ../t/local; echo {table.NOTE} > ../t/local/note"
    tasks = [
        task("first", note, Lifecycle={"Hook": "prestart"}),
        task("t", "env -0 > local/seen", Env=table.ENV, Templates=templates),
    ]
    agent.api.put("/v1/jobs", job("table", "batch", tasks))

    ended = lambda: agent.allocs("table", "complete") + agent.allocs("table", "failed")  # noqa: E731
    alloc = wait_for(ended, "end of the job", 60)[0]
    events = [each["DisplayMessage"] for each in alloc["TaskStates"]["t"]["Events"]]
    assert alloc["ClientStatus"] == "complete", str(events).replace("[redacted]", "")
    rendered = {}
    for number, names in enumerate(batches().values()):
        outputs = agent.read(alloc, f"t/local/{number}").split(BETWEEN)
        rendered |= zip(names, outputs, strict=True)
    assert rendered == {name: case[1] for name, case in table.CASES.items()}
    seen = dict(each.partition("=")[::2] for each in agent.read(alloc, "t/local/seen").split("\0"))
    assert {name: seen.get(name) for name in table.ENV_VALUES} == table.ENV_VALUES
