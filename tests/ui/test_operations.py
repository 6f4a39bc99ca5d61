"""Terminals, logs, operations on jobs, batch work and traffic, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from steppe.base import pki
from steppe.model.time import HOUR
from steppe.server.ingress import x509
from tests.agent.certificates import Authority
from tests.api.jobs import deployment
from tests.api.locked import Locked
from tests.live import free_port, wait_for
from tests.ui import scenes
from tests.ui.browser import Visit
from tests.ui.scenes import job, run

MARKUP = "<img src=x onerror=alert(1)>"
READER = 'namespace "default" { policy = "read" }'
OVERFLOWING = "all => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.innerText)"
QUICK = 'update {\n min_healthy_time = "100ms"\n max_parallel = 4\n}'
ACTION = 'action "greet" {\n command = "/bin/sh"\n args = ["-c", "echo hi $NOMAD_ALLOC_INDEX"]\n}'
SAYS_A_FILE = (
    'cd "$NOMAD_TASK_DIR"; echo "out $NOMAD_ALLOC_INDEX" > said; echo "err $NOMAD_ALLOC_INDEX" >&2;'
    " exec tail -f said"
)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    config = scenes.ingress_on(port := free_port(), free_port())
    with Locked(tmp_path_factory.mktemp("locked"), config=config) as running:
        running.ingress_port = port
        yield running
        assert "Traceback" not in running.log() and running.secret not in running.log()


@pytest.fixture(scope="module")
def copies(agent):
    """Of the job "chat", by index. A browser could not follow their eight logs one by one."""
    run(agent, job("chat", group=f"count = 4\n{QUICK}", task=ACTION, script=SAYS_A_FILE))
    return sorted(agent.running("chat", 4), key=lambda each: each["Name"])


def screen(visit):
    return visit.page.frame_locator("iframe").locator(".xterm-rows")


def connect(visit, allocation):
    visit.go(f"/ui/allocations/{allocation['ID']}/exec")
    visit.click("Connect")


def test_a_terminal_runs_a_shell_follows_the_window_and_lets_the_keyboard_out(
    manager, agent, copies
):
    sockets, page = [], manager.page
    page.on("websocket", lambda socket: sockets.append(socket.url))
    connect(manager, copies[1])
    page.keyboard.type(f"printf '\\033[38;2;201;202;203m%s\\n' \"é$NOMAD_ALLOC_INDEX {MARKUP}\"\n")
    expect(screen(manager).get_by_text(f"é1 {MARKUP}")).to_have_css("color", "rgb(201, 202, 203)")
    page.keyboard.type("echo armed$((1+1)); until [ $(stty size | cut -d' ' -f2) -lt 60 ]; ")
    page.keyboard.type("do sleep 0.1; done; echo narrow$((1+2))\n")
    expect(screen(manager)).to_contain_text("armed2")
    expect(screen(manager)).not_to_contain_text("narrow3")
    page.set_viewport_size({"width": 400, "height": 600})
    expect(screen(manager)).to_contain_text("narrow3")
    page.keyboard.press("Shift+Escape")
    page.keyboard.press("Enter")
    manager.sees("you disconnected")

    page.get_by_label("Command").fill("echo once; exit 3")
    page.keyboard.press("Enter")
    manager.sees("exit code 3")
    expect(screen(manager)).to_have_text("once")
    assert len(sockets) == 2 and not any(agent.secret in e for e in (*sockets, *manager.requests))


def test_an_action_runs_in_the_chosen_allocation(manager, copies):
    page = manager.go("/ui/jobs/chat@default")
    manager.click("Actions", "link")
    manager.click("Run greet")
    page.get_by_role("dialog").get_by_label("Allocation").select_option(copies[2]["ID"])
    manager.confirm("Run action")
    manager.sees("exit code 0")
    expect(screen(manager)).to_have_text("hi 2")


def test_the_logs_of_all_copies_share_a_connection_and_can_be_searched(manager, agent, copies):
    page = manager.go("/ui/jobs/chat@default/logs")
    lines = page.get_by_role("log").locator(".lines > div")
    expect(lines).to_have_count(8)
    with next(agent.data_dir.rglob(f"{copies[3]['ID']}/server/local/said")).open("a") as said:
        said.write(f"\x1b[1mA (Needle)\x1b[0m {MARKUP}\r\n")
    page.get_by_label("Search the logs").fill("(needle")
    expect(lines).to_have_text([f"app[3] {copies[3]['ID'][:8]}A (Needle) {MARKUP}"])
    expect(page.locator("mark")).to_have_text("(Needle")
    manager.sees("1 of 9 lines, from the ends of the logs of 4 allocations")
    assert len([each for each in manager.requests if "/log-frames" in each]) == 1

    page.get_by_label("Search the logs").fill("")
    with page.expect_response("**/log-frames*"):  # as on a return to this tab
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    page.get_by_label("Stream").select_option("stderr")
    expect(lines).to_have_count(4)
    page.get_by_label("Allocation").select_option(copies[0]["ID"][:8])
    expect(lines).to_have_text([re.compile("err 0$")])


def test_scale_restart_and_redeploy_act_on_the_job_that_was_on_show(manager, agent):
    run(agent, job("elastic", group=QUICK))
    deployment(agent, "elastic")
    page = manager.go("/ui/jobs/elastic@default/metrics")
    manager.click("Scale")
    page.get_by_label("New count").fill("2")
    manager.confirm("Scale")
    expect(manager.row("scaled in the web UI")).to_contain_text("1 to 2")
    manager.sees("The charts add up the 2 allocations that answered")
    expect(page.get_by_role("img", name=re.compile("Memory: .*iB of 128 MiB"))).to_be_visible()
    deployment(agent, "elastic")

    manager.click("Restart")
    manager.confirm("Restart")
    manager.is_told("Restarted 2 of 2 allocations")
    first, second = sorted(agent.running("elastic", 2), key=lambda each: each["Name"])
    one, other = (each["TaskStates"]["server"] for each in (first, second))
    assert (one["Restarts"], other["Restarts"]) == (1, 1)
    assert one["Events"][-1]["Time"] < other["Events"][-1]["Time"]

    manager.foresee("409")
    manager.click("Redeploy")
    agent.put("/v1/job/elastic/scale", {"Target": {"Group": "app"}, "Count": 1})
    manager.confirm("Redeploy")
    manager.sees("The job has changed meanwhile", "body")
    page.keyboard.press("Escape")
    manager.go("/ui/jobs/elastic@default/versions")
    manager.click("Redeploy")
    manager.confirm("Redeploy")
    manager.is_told("Submitted a new version")
    deployment(agent, "elastic")
    assert agent.running("elastic")[0]["ID"] not in (first["ID"], second["ID"])


def test_a_restart_takes_no_copy_away_from_a_rollout(manager, agent):
    run(agent, job("rolling", group='update { min_healthy_time = "4m" }'))
    agent.running("rolling")
    page = manager.go("/ui/jobs/rolling@default/versions")
    manager.click("Restart")
    manager.confirm("Restart")
    expect(page.get_by_role("alert")).to_be_focused()
    manager.sees_in_dialog("Restarted 0 of 1 allocation, and stopped at rolling.app[0]: the job is")
    assert agent.running("rolling")[0]["TaskStates"]["server"]["Restarts"] == 0


def test_a_dispatch_keeps_its_input_through_a_refusal_and_its_run_is_listed(manager, agent):
    head = 'type = "batch"\nparameterized {\n payload = "required"\n meta_required = ["who"]\n}'
    script = 'echo "$NOMAD_META_who: $(cat $NOMAD_TASK_DIR/in)"'
    run(agent, job("mail", head=head, task='dispatch_payload { file = "in" }', script=script))
    page = manager.go("/ui/jobs/mail@default")
    manager.click("Dispatch", "link")
    page.get_by_label("who").fill(MARKUP)
    page.get_by_label("Payload").fill("é" * 9000)
    manager.click("Dispatch")
    expect(page.get_by_role("alert")).to_be_focused()
    manager.sees("The payload has 18000 bytes, and the limit is 16384")
    file = {"name": "in", "mimeType": "text/plain", "buffer": "héllo".encode()}
    page.get_by_label("Or send a file").set_input_files(file)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    manager.foresee("net::ERR")
    page.route("**/v1/job/mail/dispatch*", lose_the_answer, times=1)
    manager.click("Dispatch")
    manager.sees("The agent did not answer")
    manager.click("Dispatch")
    manager.arrive("mail/dispatch-")
    assert len(agent.get("/v1/jobs?prefix=mail/")) == 1

    manager.go("/ui/jobs/mail@default/runs")
    manager.row("succeeded").get_by_role("link", name="Logs").click()
    expect(page.get_by_role("log")).to_contain_text(f"{MARKUP}: héllo")


def test_a_workflow_is_drawn_run_again_and_read_after_its_collection(manager, agent, tmp_path):
    mended = tmp_path / "mended"
    steps = {
        "pick": ["echo ROWS=17 >> $STEPPE_OUTPUTS"],
        "load": [f"echo loading $ROWS; test -e {mended}", "pick"],
        "report": ["echo reported", "load", "pick"],
    }
    run(agent, scenes.workflow("etl", **steps))
    page = manager.go("/ui/jobs/etl@default/workflow")
    for told in ("pick: succeeded", "load: failed", "report: skipped", "report depends on pick"):
        manager.sees(told, ".workflow")
    manager.sees("ROWS=17")
    lefts = [each.bounding_box()["x"] for each in page.locator(".step").all()]
    assert lefts[0] < lefts[1] < lefts[2]

    mended.touch()
    manager.click("Run again")
    page.get_by_label("What to run").select_option("failed")
    manager.confirm("Run again")
    manager.sees("report: succeeded", ".workflow")

    def is_collected():
        agent.put("/v1/system/gc")
        return agent.raw("GET", "/v1/job/etl")[0] == 404

    manager.go("/ui/queue")
    wait_for(is_collected, "the collection")
    manager.foresee("404")
    manager.go("/ui/jobs/etl@default")
    manager.sees("collected", ".title")
    manager.row("succeeded").get_by_role("button", name="Show").click()
    manager.row("report[0]").get_by_role("link", name="Logs").click()
    expect(page.get_by_role("log")).to_contain_text("reported")


def test_the_queue_says_who_waits_in_what_order_and_why(manager, agent):
    for name, priority in (("later", 40), ("sooner", 60)):
        run(agent, job(name, head=f'type = "batch"\npriority = {priority}', memory=900_000))
    page = manager.go("/ui/queue", "Queue")
    expect(page.locator("tbody a")).to_have_text(["sooner", "later"])
    expect(manager.row("sooner")).to_contain_text("waiting for a node")
    for name in ("later", "sooner"):
        agent.call("DELETE", f"/v1/job/{name}")
    manager.sees("Nothing waits")


@pytest.mark.skipif(not shutil.which("envoy"), reason="needs envoy on PATH")
def test_a_service_shows_its_health_its_route_and_its_requests(manager, agent):
    blocks = (
        'ingress {\n host = "shop.localhost"\n https = false\n}\nconnect {\n sidecar_service {}\n}'
    )
    run(agent, scenes.web_server("shop", service=blocks))
    run(agent, scenes.caller("till", upstream := free_port(), "shop"))
    address, page = f"http://shop.localhost:{agent.ingress_port}/", manager.page
    for place, title in (("jobs/shop@default", "shop"), ("ingress", "Ingress")):
        manager.go(f"/ui/{place}", title)
        expect(page.get_by_role("link", name=address)).to_have_attribute("href", address)
    expect(manager.row(address)).to_contain_text("1 of 1 healthy")
    manager.row(address).get_by_role("link", name="shop", exact=True).first.click()
    manager.arrive("shop")

    def is_charted(port, title):
        scenes.request_page(port, "shop.localhost")
        return page.get_by_role("img", name=re.compile(f"{title}: [0-9.]*[1-9]")).count()

    wait_for(lambda: is_charted(agent.ingress_port, "the ingress"), "requests in the chart")
    wait_for(lambda: is_charted(upstream, "the mesh"), "calls in the chart")

    manager.go("/ui/services", "Services")
    expect(manager.row("shop")).to_contain_text("1 of 1 passing")
    next(agent.data_dir.rglob("server/local/up")).unlink()
    expect(manager.row("shop")).to_contain_text("0 of 1 passing")
    page.get_by_label("Status").select_option("some critical")
    expect(page.locator("td.name")).to_have_text(["shop"])
    for name in ("shop", "till"):
        agent.call("DELETE", f"/v1/job/{name}")


@pytest.mark.skipif(not shutil.which("envoy"), reason="needs envoy on PATH")
def test_the_ingress_tells_how_each_certificate_stands(manager, agent):
    def service(name, more=""):
        route = f'ingress {{\n host = "{name}.localhost"\n {more}\n }}'
        return f'service {{\n name = "{name}"\n provider = "nomad"\n port = "http"\n {route}\n }}\n'

    services = service("own") + service("brought", 'certificate = "tls"')
    run(agent, job("secure", group=f'network {{\n port "http" {{}}\n }}\n{services}'))
    page = manager.go("/ui/ingress", "Ingress")
    rows = page.get_by_role("table").filter(has_text="Next order").get_by_role("row")
    own, brought = (rows.filter(has_text=f"{name}.localhost") for name in ("own", "brought"))
    expect(own).to_contain_text(re.compile(r"validThe ingress's own CAin \d+din \d+d"))
    expect(brought).to_contain_text(re.compile('not issued.*variable "tls" does not exist'))

    issued = x509.self_issued(pki.new_authority("Test"), "brought.localhost", 5 * 24 * HOUR)
    agent.put("/v1/var/tls", {"Items": {"certificate": issued.chain, "key": issued.key}})
    expect(brought).to_contain_text(re.compile("valid.*tlsin 4d"))
    expect(rows.first).not_to_contain_text("Problem")
    agent.raw("DELETE", "/v1/var/tls")
    expect(brought).to_contain_text(re.compile("not renewed.*in 4d.*does not exist"))

    page.get_by_label("Filter the routes").fill("brought")
    expect(rows.locator("td.name")).to_have_text(["brought.localhost"])
    agent.call("DELETE", "/v1/job/secure")


def test_a_limited_token_is_told_what_it_may_not_see_or_do(visit, agent, copies):
    visit.holding(agent.user(READER)).foresee("403")
    page = visit.go("/ui/jobs/chat@default/metrics", "chat")
    visit.sees("The charts add up the 4 allocations")
    expect(page.get_by_role("link", name="Tokens", include_hidden=True)).to_have_count(0)
    for address in ("jobs/chat@default/logs", "topology", "administration/tokens"):
        visit.go(f"/ui/{address}", "Access denied")
    visit.go("/ui/storage/plugins", "Storage")
    visit.sees("Access denied")
    connect(visit, copies[0])
    visit.sees("Permission denied")
    (refusal,) = [each for each in visit.errors if each.startswith("WebSocket connection")]
    visit.errors.remove(refusal)


def test_on_a_phone_the_menu_opens_by_keyboard_and_no_page_is_too_wide(manager, copies):
    page = manager.page
    page.set_viewport_size({"width": 360, "height": 640})
    manager.go("/ui/jobs", "Jobs")
    menu = page.get_by_role("navigation", name="Main")
    expect(menu).to_be_hidden()
    page.get_by_role("button", name="Menu").focus()
    for key in ("Enter", "Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    manager.arrive("Queue")
    expect(menu).to_be_hidden()
    addresses = page.locator(".menu nav a").evaluate_all("all => all.map((each) => each.pathname)")
    for address in (*addresses, "/ui/jobs/chat@default/logs", "/ui/administration/tokens/new"):
        manager.go(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        assert page.locator(".scrolls:has(table)").evaluate_all(OVERFLOWING) == [], address


class TlsNode(Locked):
    """A node with no server, whose own API is served over TLS only."""

    def __init__(self, root, server):
        root.mkdir()
        block = Authority(root).block("client", http=True, rpc=False, verify_server_hostname=False)
        super().__init__(root, "n2", join=server, config=block)
        self.address, self.raw = self.address.replace("http:", "https:"), server.raw


def test_over_tls_at_a_node_a_terminal_reaches_another_and_a_job_is_rebalanced(
    browser, agent, copies, tmp_path
):
    spread = 'spread { attribute = "${node.unique.name}" }\nmigrate { min_healthy_time = "100ms" }'
    run(agent, job("uneven", group=f"count = 2\n{QUICK}\n{spread}"))
    deployment(agent, "uneven")
    with TlsNode(tmp_path / "n2", agent) as node:
        visit = Visit(browser, node, ignore_https_errors=True).holding(agent.secret)
        connect(visit, copies[0])
        visit.page.keyboard.type("echo $((6 * 7)); exit\n")
        visit.sees("exit code 0")
        expect(screen(visit)).to_contain_text("42")
        visit.go("/ui/jobs/chat@default/logs")
        visit.sees("out 2")

        visit.go("/ui/jobs/uneven@default/versions")
        visit.click("Rebalance")
        visit.sees_in_dialog("n1 to n2")
        visit.confirm("Rebalance")
        visit.is_told("Began 1 move")
        wait_for(
            lambda: {e["NodeName"] for e in agent.running("uneven", 2)} == {"n1", "n2"}, "move"
        )
        visit.context.close()
        assert visit.unexpected_errors() == [] and agent.secret not in node.log()
