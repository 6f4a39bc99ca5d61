"""Set up a demonstration cluster, and save a screenshot of each page, in both themes and widths.

tests/acceptance/sandbox python -m tests.ui.demo FOLDER [PATTERN]

With a regular expression, only the pages whose names match it are saved.
"""

import contextlib
import itertools
import re
import sys
import tempfile
from pathlib import Path

from tests.api.locked import Locked
from tests.auth.issuer import Provider
from tests.live import LiveAgent, free_port, wait_for
from tests.ui import scenes
from tests.ui.browser import Visit, chromium
from tests.ui.scenes import IMPATIENT, caller, job, partition, run

_EXAMPLES = Path(__file__).parents[2] / "examples"
_SIZES = {"wide": {"width": 1280, "height": 800}, "narrow": {"width": 400, "height": 800}}
_INGRESS_PORT, _UPSTREAM_PORT = free_port(), free_port()
_SERVE = (
    'i=0; while sleep 0.5; do i=$((i+1)); echo "$(date +%FT%T) GET /cart/$i 200 $((i*7%40+3))ms";'
    " n=$((i*i*977%4000)); while [ $n -gt 0 ]; do n=$((n-1)); done; done"
)
_WITH_TRAFFIC = ("service", "ingress")
_WITH_CHARTS = ("allocation", "node", "job-metrics", *_WITH_TRAFFIC)
_SECONDS_TO_WATCH = dict.fromkeys(_WITH_CHARTS, 12) | {"allocation-logs": 1, "job-logs": 3}
_ACTIONS = """action "show-release" {
        command = "/bin/sh"
        args    = ["-c", "echo release $RELEASE"]
      }"""
_STEPS = {
    "extract": ["echo ROWS=48210 >> $STEPPE_OUTPUTS"],
    "clean": ["echo cleaned $ROWS rows", "extract"],
    "geocode": ["echo quota exceeded >&2; exit 2", "extract"],
    "train": ["exec sleep 3600", "clean"],
    "draw-maps": ["true", "geocode"],
    "publish": ["true", "train", "extract"],
}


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
    return job(
        "checkout", head=head, group=group, image=image, task=_ACTIONS, script=_SERVE, memory=memory
    )


def populate(server, root):
    batch, mesh = 'type = "batch"', (_EXAMPLES / "mesh.nomad.hcl").read_text()
    parameters = 'parameterized {\nmeta_required = ["customer"]\nmeta_optional = ["currency"]\n}'
    route = 'tags = ["web"]\ningress {\nhost = "shop.localhost"\nhttps = false\n}\n'
    route += "connect {\nsidecar_service {}\n}"
    server.put("/v1/node/pool/gpu", {"Description": "Machines with a GPU", "Meta": {"rack": "7"}})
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
        job("mailer", script="echo cannot reach smtp.internal:25 >&2; exit 1"),
        job("search-index", memory=62_000),
        job("reindex", head=batch, memory=120_000),
        job(
            "invoice", head=f"{batch}\n{parameters}", script="echo invoice for $NOMAD_META_customer"
        ),
        scenes.workflow("nightly", **_STEPS),
        scenes.web_server("shop", service=route, group="count = 2"),
        caller("till", _UPSTREAM_PORT, "shop"),
    ):
        run(server, source)
    server.put("/v1/job/backup/periodic/force")
    for customer in ("acme", "globex", "initech"):
        server.put("/v1/job/invoice/dispatch", {"Meta": {"customer": customer}})
    scenes.make_volumes(server, root / "storage")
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
    for name in ("plugin", "till"):
        wait_for(lambda name=name: server.get(f"/v1/job/{name}")["Stable"], f"stable {name}", 120)


def tour(visit, server, wanted):
    """Go to each page in turn, and yield its name."""
    allocation, page = server.allocs("checkout", "running")[0], visit.page
    of_allocation = f"allocations/{allocation['ID']}"
    waiting = server.get("/v1/job/warehouse/evaluations?namespace=analytics")[0]
    lists = ("jobs", "allocations", "deployments", "evaluations", "mesh", "variables", "servers")
    lists += ("queue", "services", "ingress", "topology", "storage", "namespaces", "pools")
    volume = server.get("/v1/volumes?type=host")[0]["ID"]
    tabs = (
        "logs",
        "metrics",
        "allocations",
        "explain",
        "versions",
        "deployments",
        "evaluations",
        "definition",
    )
    addresses = {
        "home": "",
        **{name: name for name in lists},
        "job": "jobs/checkout@default",
        **{f"job-{name}": f"jobs/checkout@default/{name}" for name in tabs},
        "job-timeline": "jobs/ledger@default/timeline",
        "job-services": "jobs/shop@default",
        "job-failing": "jobs/mailer@default",
        "job-waiting": "jobs/warehouse@analytics",
        "job-periodic": "jobs/backup@default",
        "job-workflow": "jobs/nightly@default/workflow",
        "job-runs": "jobs/invoice@default/runs",
        "job-dispatch": "jobs/invoice@default/dispatch",
        "service": "services/shop@default",
        "storage-host-volume": f"storage/volumes/dynamic-host/{volume}@default",
        "storage-csi": "storage/volumes/csi",
        "storage-csi-volume": "storage/volumes/csi/orders@default",
        "storage-plugins": "storage/plugins",
        "storage-plugin": "storage/plugins/test",
        "namespace-edit": "namespaces/edit/analytics",
        "pool-edit": "pools/edit/gpu",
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
    for name in filter(wanted, addresses):
        visit.go(f"/ui/{addresses[name]}")
        for turn in range(_SECONDS_TO_WATCH.get(name, 0) * 4):
            for port in (_INGRESS_PORT, _UPSTREAM_PORT) * (turn % 5) * (name in _WITH_TRAFFIC):
                scenes.request_page(port, "shop.localhost")
            page.wait_for_timeout(250)
        yield name

    visit.go("/ui/jobs/invoice@default/runs")
    page.get_by_role("button", name="Show").first.click()
    yield "job-run"
    visit.go("/ui/jobs/checkout@default/actions")
    visit.click("Run show-release")
    visit.confirm("Run action")
    visit.sees("exit code 0")
    yield "job-actions"
    visit.go(f"/ui/{of_allocation}/exec")
    visit.click("Connect")
    page.keyboard.type("ls --color -l ..; echo $NOMAD_ALLOC_NAME\n")
    page.wait_for_timeout(1000)
    yield "allocation-terminal"
    visit.click("Disconnect")
    visit.go("/ui/jobs/shop@default")
    for name in ("Scale", "Restart"):
        visit.click(name)
        visit.sees_in_dialog(name)
        yield f"job-{name.lower()}"
        page.keyboard.press("Escape")

    visit.go(f"/ui/{addresses['node']}")
    visit.click("Drain")
    visit.sees_in_dialog("Drain")
    yield "node-drain"
    page.keyboard.press("Escape")
    page.locator(".menu").evaluate("menu => menu.showPopover()")
    yield "menu"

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
    agent.put("/v1/acl/role", {"Name": "auditor", "Policies": [{"Name": "policy0"}]})
    with Provider() as provider:
        scenes.allow_oidc(agent, provider)
    visit.foresee("403", "net::ERR")
    visit.open("/ui/jobs", "Sign in")
    yield "sign-in"
    visit.page.get_by_label("Secret ID").fill(secret)
    visit.click("Sign in")
    visit.arrive("Jobs")
    yield "empty"
    visit.go("/ui/settings/tokens")
    yield "token"
    visit.go("/ui/clients")
    yield "denied"
    visit.go("/ui/settings/tokens")
    visit.page.get_by_label("Secret ID").fill(agent.secret)
    visit.click("Sign in")
    visit.sees("management")
    for address in (
        "policies",
        "policies/edit/policy0",
        "roles",
        "roles/new",
        "tokens",
        "tokens/new",
    ):
        visit.go(f"/ui/administration/{address}")
        yield f"access-{address.replace('/', '-')}"
    visit.page.get_by_label("auditor").check()
    visit.click("Create")
    visit.sees("Copy it now")
    yield "access-secret"
    visit.go("/ui/jobs")
    agent.stop()
    visit.sees("Disconnected")
    yield "disconnected"


def photograph(visit, names, folder):
    page = visit.page
    for name in names:
        for (width, size), theme in itertools.product(_SIZES.items(), ("light", "dark")):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size(size)
            height = min(page.evaluate("document.documentElement.scrollHeight"), 1500)
            page.set_viewport_size(size | {"height": height})
            page.screenshot(path=folder / f"{name}-{width}-{theme}.png")
        page.set_viewport_size(_SIZES["wide"])
    assert visit.unexpected_errors() == []


def main(folder, wanted):
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = scenes.ingress_on(_INGRESS_PORT, free_port()) + IMPATIENT
        server = stack.enter_context(LiveAgent(root / "1", "node-1", config=config))
        node = stack.enter_context(LiveAgent(root / "2", "node-2", server=False, join=server))
        partition(server, node)
        populate(server, root)
        browser = stack.enter_context(chromium())
        visit = Visit(browser, server)
        photograph(visit, filter(wanted, tour(visit, server, wanted)), folder)
        guarded = stack.enter_context(Locked(root / "3"))
        visit = Visit(browser, guarded)
        photograph(visit, filter(wanted, guarded_tour(visit, guarded)), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), re.compile("".join(sys.argv[2:])).search)
