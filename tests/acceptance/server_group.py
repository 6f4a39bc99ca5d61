"""Several servers on one etcd, and the nodes that attach to them."""

import json

from tests.acceptance.harness import wait_for

UNKNOWN = "may or may not have been made"


class Servers:
    """`places` gives each one's further options, such as where it runs."""

    def __init__(self, lab, etcd, places=({}, {}, {}), server_config="", config=""):
        self.lab, self.etcd = lab, etcd
        inside = f"bootstrap_expect = 3\n{etcd.block()}\n{server_config}"
        self._common = {"client": False, "wait": False, "server_config": inside, "config": config}
        self.all = []
        self.add(*places)

    def add(self, *places):
        for place in places:
            self.all.append(self.lab.agent(f"s{len(self.all) + 1}", **self._common | place))
        self.leader()

    def __iter__(self):
        return iter(self.all)

    def leader(self, among=None):
        """Once all of those agree on one of themselves."""
        among = among or self.all

        def agreed():
            named = {each.api.get("/v1/status/leader?stale") for each in among}
            return next((each for each in among if named == {each.rpc_address}), None)

        return wait_for(agreed, "agreement on a leader", 60)

    def besides(self, server):
        return [each for each in self.all if each is not server]

    def node(self, name, server, **options):
        """It is told of that server alone."""
        return self.lab.agent(name, server=False, join=server, **options)


def sleeper(name, count=1, job="", group="", script="echo hello; exec sleep 3600"):
    return f"""
job "{name}" {{
  {job}
  group "g" {{
    count = {count}
    {group}
    task "t" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "{script}"]
      }}
    }}
  }}
}}"""


def put_variable(agent, path, value, cas=None, timeout=30):
    """The status, and the stored variable or the cause of the refusal."""
    query = "" if cas is None else f"?cas={cas}"
    body = {"Items": {"value": str(value)}}
    status, _, data = agent.api.raw("PUT", f"/v1/var/{path}{query}", body, timeout)
    return status, json.loads(data) if status == 200 else data.decode()
