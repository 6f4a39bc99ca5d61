"""CONTRIBUTING.md's recipe for an integration, followed on a copy of the source."""

from tests.live import LiveAgent, wait_for
from tests.upgrade.planted import Source

INTEGRATION = '''
"""Gives each task a numbered ticket."""

from msgspec.structs import replace

from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.integration import Integration


class Ticket(TaskHook):
    phase = Phase.FILES

    async def prepare(self, ctx, spec):
        path = f"{ctx.name}/local/ticket"
        ctx.alloc.node.host.directories.write(ctx.alloc.id, path, b"number 7")
        ctx.emit("Ticket", "The task has its ticket")

    def amend_spec(self, ctx, spec):
        return replace(spec, env=spec.env | {"TICKET": "local/ticket"})


class TicketIntegration(Integration):
    task_hooks = (Ticket(),)

    async def start(self):
        self.node.set_attributes("ticket", {"ticket.office": "open"})
'''
JOB = """
job "queue" {
  type = "batch"
  constraint {
    attribute = "${attr.ticket.office}"
    value     = "open"
  }
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/cat"
        args    = ["${TICKET}"]
      }
    }
  }
}
"""


def test_a_job_runs_with_the_new_integration(tmp_path, monkeypatch):
    source = Source(tmp_path / "source")
    (folder := source.package / "client/integrations/ticket").mkdir()
    (folder / "__init__.py").write_text('"""Tickets."""\n')
    (folder / "integration.py").write_text(INTEGRATION)
    imported = "from steppe.client.integrations.ticket.integration import TicketIntegration\n"
    listed = imported + "\\g<0>\n    TicketIntegration,"
    source.replace("client/integrations/catalog.py", r"^INTEGRATIONS\b.*", listed)

    monkeypatch.setenv("PYTHONPATH", str(source.root))
    with LiveAgent(tmp_path / "agent") as agent:
        agent.submit(JOB)
        (alloc,) = wait_for(lambda: agent.allocs("queue", "complete"), "a complete allocation")
        assert agent.cli("alloc", "logs", alloc["ID"]).stdout == "number 7"
        assert "Ticket" in [each["Type"] for each in alloc["TaskStates"]["t"]["Events"]]
