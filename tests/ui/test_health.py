"""No page says that all is well when it is not, and the home page lists what needs attention."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from steppe.base import pki
from steppe.model.time import HOUR
from steppe.server.ingress import x509
from tests.live import LiveAgent, wait_for
from tests.ui.scenes import job, run

ONCE = """restart {
  attempts = 0
  mode     = "fail"
}
reschedule {
  attempts  = 0
  unlimited = false
}
"""
NEEDS_A_VARIABLE = """template {
  data        = "{{ with nomadVar `nomad/jobs/held` }}{{ .key }}{{ end }}"
  destination = "local/key"
}
"""
NO_ROLLOUT = "update { max_parallel = 0 }\n"
QUICK = 'update { min_healthy_time = "10ms" }\n'
CANARY = 'update {\n canary = 1\n min_healthy_time = "10ms"\n auto_revert = true\n }\n'
YEARLY = 'type = "batch"\nperiodic { crons = ["0 3 1 1 *"] }'


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    on_loopback = 'client { network_interface = "lo" }'
    with LiveAgent(tmp_path_factory.mktemp("health"), config=on_loopback) as running:
        yield running


@pytest.fixture
def endpoint():
    """What a service's check calls. It answers with its `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = self.server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer = 200, b"fine"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def row(visit, name, card=None):
    page = visit.page
    within = page.locator(".card", has=page.get_by_role("heading", name=card)) if card else page
    return within.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def expect_all(locator, *texts):
    for text in texts:
        expect(locator).to_contain_text(text)


def until_stable(agent, name):
    wait_for(lambda: agent.get(f"/v1/job/{name}")["Stable"], f"stable {name}")


def test_a_calm_cluster_says_so(visit, agent):
    visit.go("/ui/", "Home")
    visit.sees("No jobs yet")
    run(agent, job("calm", group=QUICK))
    visit.sees("1 healthy", ".tiles")
    visit.sees("Nothing needs attention")


def test_a_check_that_begins_to_fail_shows_everywhere_with_its_output(visit, agent, endpoint):
    address = f"127.0.0.1:{endpoint.server_port}"
    service = f"""network {{
      port "http" {{ static = {endpoint.server_port} }}
    }}
    service {{
      name     = "store"
      provider = "nomad"
      port     = "http"
      check {{
        name     = "alive"
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "30s"
      }}
    }}"""
    run(agent, job("checked", group=QUICK + service))
    until_stable(agent, "checked")
    page = visit.go("/ui/jobs")
    expect_all(row(visit, "checked"), "healthy", "1 of 1")

    endpoint.answer = 503, b"<b>no database"
    expect_all(row(visit, "checked"), "failing", "0 of 1", 'Service "store" is not passing')
    (allocation,) = agent.running("checked")
    visit.go("/ui/allocations")
    expect_all(row(visit, allocation["ID"][:8]), "failing")
    for place in "jobs/checked@default", f"allocations/{allocation['ID']}":
        visit.go(f"/ui/{place}", "checked")
        visit.sees("failing", "main .title")
        checks = page.locator(".card", has=page.get_by_role("heading", name="Checks"))
        expect_all(checks, "alive", "HTTP 503: <b>no database")
        link = row(visit, address, "Services").get_by_role("link", name=address)
        expect(link).to_have_attribute("href", f"http://{address}/")
    visit.go("/ui/jobs")
    agent.call("DELETE", "/v1/job/checked")
    expect_all(row(visit, "checked"), "stopped")


def test_two_dead_copies_of_three_are_counted_in_red(visit, agent):
    script = '[ "$NOMAD_ALLOC_INDEX" = 0 ] && exec sleep 3600; exit 3'
    group = f'count = 3\n{ONCE}{NO_ROLLOUT}migrate {{ min_healthy_time = "10ms" }}'
    run(agent, job("thirds", group=group, script=script))
    visit.go("/ui/", "Home")
    found = row(visit, "thirds", "Failing or degraded")
    expect_all(found, "degraded", "1 of 3", "2 failed", "exited with code 3")
    expect(found.locator("rect.bad")).to_have_attribute("width", re.compile(r"^66\.6"))
    visit.click("thirds", "link")
    visit.arrive("thirds")
    visit.sees("degraded", "main .title")
    visit.sees("1 of 3")


def test_a_failed_rollout_and_a_failed_run_show_and_can_be_filtered_for(visit, agent):
    strict = 'update { progress_deadline = "0s" }'
    run(agent, job("doomed", group=ONCE + strict, script="exit 4"))
    run(agent, job("report", head=YEARLY, group=ONCE, script="exit 5"))
    agent.put("/v1/job/report/periodic/force")
    page = visit.go("/ui/jobs")
    page.get_by_label("Health").select_option("failing")
    expect(page.locator("tbody a")).to_have_text(["doomed", "report"])
    expect_all(row(visit, "doomed"), "The deployment of version 0 has failed", "code 4")
    expect_all(row(visit, "report"), "Its latest finished run", "code 5")
    page.get_by_label("Sort").select_option("newest")
    expect(page.locator("tbody a")).to_have_text(["report", "doomed"])
    assert page.url.endswith("?health=failing&sort=newest")

    (launched,) = agent.get("/v1/jobs?prefix=report/")
    visit.go("/ui/", "Home")
    expect_all(row(visit, launched["ID"], "Failed runs"), "code 5")
    visit.click("2 failing", "link")
    expect(page.locator("tbody a")).to_have_text(["doomed", "report"])


def test_a_dead_canary_and_its_rollback_are_told(visit, agent):
    run(agent, job("shop", group=ONCE + CANARY))
    until_stable(agent, "shop")
    slow = CANARY.replace("10ms", "1m")  # so that it is never healthy for a moment
    run(agent, job("shop", group=ONCE + slow, script="exit 6"))
    page = visit.go("/ui/jobs/shop@default", "shop")
    visit.sees("1 allocation turned out unhealthy")
    visit.sees("running, with 1 unhealthy allocation")
    expect(page.locator("main")).not_to_contain_text("requires manual promotion")
    expect(page.get_by_role("button", name="Promote")).to_be_disabled()

    visit.click("Fail")
    visit.confirm("Fail rollout")
    visit.sees("Deployment marked as failed. Version 2 is a copy of version 0")
    visit.sees("of version 2, has ended")
    expect_all(page.locator(".card").first, "Version 1 was rolled back to version 0", "code 6")
    expect(page.locator("main")).not_to_contain_text("successfully")
    visit.click("Versions", "link")
    visit.sees("auto_revert made this version when version 1 failed")
    visit.click("Revert to version 1")
    visit.sees_in_dialog("The rollout of version 1 failed")
    visit.go("/ui/", "Home")
    expect_all(row(visit, "shop", "Rollouts that need you"), "needs you", "rolled back", "code 6")


def test_a_rollback_that_nobody_asked_for_is_told(visit, agent):
    update = 'update {\n auto_revert = true\n progress_deadline = "0s"\n min_healthy_time = "%s"\n}'
    run(agent, job("undone", group=ONCE + update % "10ms"))
    until_stable(agent, "undone")
    run(agent, job("undone", group=ONCE + update % "1m", script="exit 7"))
    page = visit.go("/ui/jobs/undone@default", "undone")
    visit.sees("of version 2, has ended")
    expect_all(page.locator(".card").first, "Version 1 was rolled back to version 0", "code 7")


def test_a_crash_loop_and_a_wait_for_a_variable_are_told(visit, agent):
    run(agent, job("loop", group='restart { delay = "5m" }', script="exit 42"))
    run(agent, job("held").replace("env {", NEEDS_A_VARIABLE + "env {"))
    visit.go("/ui/", "Home")
    expect_all(row(visit, "loop", "Failing or degraded"), "failing", "exited with code 42")
    expect_all(row(visit, "held", "Services that wait"), "waiting", "nomad/jobs/held")
    visit.go("/ui/jobs/loop@default", "loop")
    visit.sees("Restarts so far: 1")
    visit.go(f"/ui/allocations/{agent.allocs('loop')[0]['ID']}")
    visit.sees("last exit code 42")


def test_the_home_page_tells_of_a_full_node_and_a_certificate_near_its_end(visit, agent):
    def certify(days):
        issued = x509.self_issued(pki.new_authority("Test"), "shop.test", days * 24 * HOUR)
        agent.put("/v1/var/tls", {"Items": {"certificate": issued.chain, "key": issued.key}})

    certify(5)
    ingress = 'ingress {\n host = "shop.test"\n certificate = "tls"\n }'
    service = f'service {{\n name = "large"\n provider = "nomad"\n port = "http"\n {ingress}\n }}'
    group = f'network {{\n port "http" {{}}\n }}\n{service}'
    run(agent, job("large", group=group, memory=95_000))
    page = visit.go("/ui/", "Home")
    expect_all(row(visit, "n1", "Nodes that are down or full"), "full", "95% of its memory")
    certificate = page.get_by_role("row").filter(has_text="shop.test")
    expect_all(certificate, "expiring", "in 4d")
    certify(60)
    expect(certificate).to_have_count(0)
    agent.call("DELETE", "/v1/job/large")


def test_a_drain_with_nowhere_to_go_warns_before_and_tells_after(visit, agent):
    run(agent, job("lonely", group=QUICK))
    run(agent, job("long", head='type = "batch"'))  # which keeps the drain from ending
    until_stable(agent, "lonely")
    agent.running("long")
    node = f"/v1/node/{agent.get('/v1/nodes')[0]['ID']}"
    page = visit.go("/ui/clients")
    visit.click("n1", "link")
    visit.click("Drain")
    visit.sees_in_dialog("No other node has room for this")
    visit.sees_in_dialog('lonely: 1 allocation of group "app"')
    visit.confirm("Drain")
    expect_all(page.locator("main > .note.bad"), "has found no other node", "lonely")

    visit.click("Cancel the drain")
    page.get_by_label("Let it take new work again").uncheck()
    visit.confirm("End the drain")
    visit.is_told("n1 stays ineligible")
    assert agent.get(node)["SchedulingEligibility"] == "ineligible"
    visit.click("Drain")
    page.get_by_label("Deadline").select_option("-1")
    visit.confirm("Drain")
    visit.sees("Last draincomplete")
    expect_all(page.locator("main > .note.bad"), "has found no other node", "lonely")
    visit.go("/ui/jobs?search=lonely")
    expect_all(row(visit, "lonely"), "failing", "1 allocation cannot be placed")
