"""Set up a demonstration cluster, and save a screenshot of every page in both themes.

tests/acceptance/sandbox python -m tests.ui.demo FOLDER
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from tests.api.locked import Locked
from tests.live import LiveAgent, wait_for
from tests.ui.browser import Visit, chromium
from tests.ui.scenes import IMPATIENT, caller, job, partition, run

_EXAMPLES = Path(__file__).parents[2] / "examples"
_WIDE, _NARROW = {"width": 1280, "height": 800}, {"width": 400, "height": 800}
_SERVE = (
    'i=0; while sleep 0.5; do i=$((i+1)); echo "$(date +%FT%T) GET /cart/$i 200 $((i*7%40+3))ms";'
    " n=$((i*i*977%4000)); while [ $n -gt 0 ]; do n=$((n-1)); done; done"
)


def checkout(image, memory=64):
    group = """count = 4

    network {
      port "http" {}
    }

    update {
      canary           = 2
      min_healthy_time = "1s"
      auto_revert      = true
    }"""
    head = 'meta = { team = "payments" }'
    return job("checkout", head=head, group=group, image=image, script=_SERVE, memory=memory)


def populate(server):
    batch, mesh = 'type = "batch"', (_EXAMPLES / "mesh.nomad.hcl").read_text()
    server.put("/v1/namespace/analytics", {"Name": "analytics"})
    for source in (
        checkout("1.4.2"),
        mesh,
        caller("admin", 9192, "api", "billing"),
        job("log-shipper", head='type = "system"'),
        job("backup", head=f'{batch}\nperiodic {{ crons = ["0 3 * * *"] }}', script="true"),
        job("warehouse", head='namespace = "analytics"', memory=512_000),
        job("migrate", head=batch, script="true"),
        job("legacy"),
    ):
        run(server, source)
    server.put("/v1/job/backup/periodic/force")
    server.call("DELETE", "/v1/job/legacy")
    server.put("/v1/intention/admin/api", {"Action": "deny"})
    server.put("/v1/intention/web/api", {"Action": "allow"})
    server.put("/v1/client/metadata", {"Meta": {"rack": "r12", "disk": "nvme"}})
    server.put("/v1/var/nomad/jobs/checkout", {"Items": {"db_user": "shop", "db_password": "x"}})
    server.put("/v1/var/shared/smtp", {"Items": {"host": "mail.example.com"}})
    wait_for(lambda: server.get("/v1/job/checkout")["Stable"], "stable checkout", 120)
    run(server, checkout("1.5.0", memory=96))

    def healthy_canaries():
        latest = server.get("/v1/job/checkout/deployment")
        return latest["JobVersion"] == 1 and latest["TaskGroups"]["app"]["HealthyAllocs"] == 2

    wait_for(healthy_canaries, "healthy canaries", 120)


def tour(visit, server):
    """Go to each page in turn, and yield its name."""
    allocation, page = server.allocs("checkout", "running")[0], visit.page
    of_allocation = f"allocations/{allocation['ID']}"
    waiting = server.get("/v1/job/warehouse/evaluations?namespace=analytics")[0]
    lists = ("jobs", "allocations", "deployments", "evaluations", "mesh", "variables", "servers")
    tabs = ("allocations", "explain", "versions", "deployments", "evaluations", "definition")
    addresses = {
        **{name: name for name in lists},
        "job": "jobs/checkout@default",
        **{f"job-{name}": f"jobs/checkout@default/{name}" for name in tabs},
        "job-timeline": "jobs/ledger@default/timeline",
        "job-waiting": "jobs/warehouse@analytics",
        "job-periodic": "jobs/backup@default",
        "job-new": "jobs/run",
        "allocation": of_allocation,
        "allocation-logs": f"{of_allocation}/logs",
        "allocation-files": f"{of_allocation}/fs/alloc/logs",
        "allocation-file": f"{of_allocation}/fs/alloc/logs/server.stdout.0",
        "deployment": f"deployments/{server.get('/v1/job/checkout/deployment')['ID']}",
        "evaluation": f"evaluations/{waiting['ID']}",
        "nodes": "clients",
        "node": f"clients/{server.get('/v1/agent/self')['stats']['client']['node_id']}",
        "variable": "variables/var/nomad/jobs/checkout@default",
        "variable-edit": "variables/var/nomad/jobs/checkout@default/edit",
        "variable-new": "variables/new",
        "not-found": "nowhere",
    }
    visit.open("/ui/")
    for name, address in addresses.items():
        visit.go(f"/ui/{address}")
        page.wait_for_timeout(
            {"allocation": 9000, "node": 9000, "allocation-logs": 900}.get(name, 0)
        )
        yield name

    visit.go("/ui/jobs/checkout@default")
    for name, key in (("help", "?"), ("confirm", "x")):
        page.keyboard.press(key)
        yield name
        page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("check")
    visit.sees_in_dialog("nomad/jobs/checkout")
    yield "search"
    page.keyboard.press("Escape")
    visit.go("/ui/jobs/checkout@default/edit")
    page.get_by_label("Job file").fill(checkout("1.5.1", memory=128))
    visit.click("Plan")
    visit.sees("MemoryMB")
    yield "job-edit"


def guarded_tour(visit, agent):
    """The states of a cluster with access control and no jobs."""
    secret = agent.token('namespace "default" { policy = "read" }', Name="on-call")["SecretID"]
    visit.foresee("403", "net::ERR")
    visit.open("/ui/", "Sign in")
    yield "sign-in"
    visit.page.get_by_label("Secret ID").fill(secret)
    visit.click("Sign in")
    visit.arrive("Jobs")
    yield "empty"
    visit.go("/ui/settings/tokens")
    yield "token"
    visit.go("/ui/clients")
    yield "denied"
    visit.go("/ui/jobs")
    agent.stop()
    visit.sees("Disconnected")
    yield "disconnected"


def photograph(visit, names, folder):
    page = visit.page
    for name in names:
        for theme, size, suffix in (
            ("light", _WIDE, "light"),
            ("dark", _WIDE, "dark"),
            ("light", _NARROW, "narrow"),
        ):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size(size)
            height = min(page.evaluate("document.documentElement.scrollHeight"), 1500)
            page.set_viewport_size(size | {"height": height})
            page.screenshot(path=folder / f"{name}-{suffix}.png")
        page.set_viewport_size(_WIDE)
    assert visit.unexpected_errors() == []


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(LiveAgent(root / "1", "node-1", config=IMPATIENT))
        node = stack.enter_context(LiveAgent(root / "2", "node-2", server=False, join=server))
        partition(server, node)
        populate(server)
        browser = stack.enter_context(chromium())
        visit = Visit(browser, server)
        photograph(visit, tour(visit, server), folder)
        guarded = stack.enter_context(Locked(root / "3"))
        visit = Visit(browser, guarded)
        photograph(visit, guarded_tour(visit, guarded), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
