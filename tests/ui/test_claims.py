"""No page claims what the servers have not said."""

import pytest
from playwright.sync_api import expect

from tests.api.locked import Locked
from tests.live import free_port, wait_for
from tests.mesh.jobs import needs_envoy
from tests.ui.scenes import caller, job, run

CANARY = 'update {\n canary = 1\n min_healthy_time = "10ms"\n }'
YEARLY = 'type = "batch"\nperiodic { crons = ["0 3 1 1 *"] }'
WRITER = """namespace "default" {
  variables {
    path "*" { capabilities = ["read", "write"] }
  }
}"""
IN_TOKYO = 'type = "batch"\nperiodic {\n crons = ["0 3 1 1 *"]\n time_zone = "Asia/Tokyo"\n }'


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("claims")) as running:
        yield running


def test_a_parent_s_runs_outlive_it_unless_they_are_stopped_too(manager, agent):
    def launched(name):
        run(agent, job(name, head=YEARLY))
        agent.put(f"/v1/job/{name}/periodic/force")
        manager.go(f"/ui/jobs/{name}@default", name)
        manager.click("Stop")
        manager.sees_in_dialog("It launches no more runs")
        manager.sees_in_dialog("It has 1 unfinished run, which this alone does not stop")
        return agent.get(f"/v1/jobs?prefix={name}/")[0]["ID"]

    page, stopped = manager.page, launched("tidy")
    page.get_by_label("Also stop its 1 unfinished run").check()
    manager.confirm("Stop job")
    manager.is_told("Stopped tidy, and stopped its 1 unfinished run")
    assert agent.get(f"/v1/job/{stopped}")["Stop"]

    orphan = launched("parent")
    manager.confirm("Stop job")
    manager.sees("It launches nothing more, but has 1 unfinished run")
    manager.click("Purge")
    manager.sees_in_dialog("Also stop its 1 unfinished run")
    manager.foresee("404")
    manager.confirm("Purge job")
    manager.arrive("Jobs")
    expect(page.get_by_role("row").filter(has_text=orphan)).to_contain_text("its parent is gone")
    assert not agent.get(f"/v1/job/{orphan}")["Stop"]


def test_a_stopped_version_has_no_revert_and_a_canary_s_leads_to_its_rollout(manager, agent):
    def release(image):
        run(agent, job("shop", group=CANARY, image=image))

    release("good")
    wait_for(lambda: agent.get("/v1/job/shop")["Stable"], "version 0")
    agent.call("DELETE", "/v1/job/shop")
    wait_for(lambda: not agent.allocs("shop", "running"), "the stop")
    release("bad")
    wait_for(lambda: agent.get("/v1/job/shop")["Stable"], "version 2")
    page = manager.go("/ui/jobs/shop@default/versions")
    expect(page.get_by_role("button", name="Revert")).to_have_count(1)
    manager.click("Revert to version 0")
    manager.sees_in_dialog("version 2 serves until you promote them")
    manager.confirm("Revert")
    manager.sees("Rollout of version 3")
    expect(page.get_by_role("button", name="Promote")).to_be_enabled()
    manager.go("/ui/", "Home")
    manager.sees("The canaries of version 3 are healthy, and wait to be promoted")


@needs_envoy
def test_the_mesh_tells_of_an_upstream_in_another_namespace_or_says_that_it_cannot(manager, agent):
    agent.put("/v1/namespace/team", {"Name": "team"})
    back = caller("back", free_port()).replace("{", '{\n namespace = "team"', 1)
    front = caller("front", free_port(), "back")
    run(agent, back)
    run(agent, front.replace('= "back"', '= "back"\n destination_namespace = "team"'))
    agent.put("/v1/intention/default%2Ffront/team%2Fback", {"Action": "deny"})
    page = manager.go("/ui/mesh?namespace=default")
    manager.sees("team/back: 1 running", ".mesh")
    manager.sees("front to team/back: denied", ".mesh")
    expect(page.get_by_role("button", name="Delete")).to_have_count(1)

    page.set_viewport_size({"width": 360, "height": 900})
    expect(page.get_by_role("button", name="Allow")).to_be_in_viewport(ratio=1)
    manager.holding(agent.user('namespace "default" { policy = "read" }')).go("/ui/mesh")
    manager.sees("team/back: health not shown", ".mesh")


def test_intentions_from_any_namespace_and_from_all_of_one_differ(manager, agent):
    for source in "*%2F*", "default%2F*":
        agent.put(f"/v1/intention/{source}/db", {"Action": "deny"})
    page = manager.go("/ui/mesh")
    sources = page.get_by_role("row").filter(has_text="db").locator("td:first-child")
    expect(sources).to_have_text(["default/*", "*"])


def test_a_token_is_told_what_it_may_not_see(visit, agent):
    run(agent, job("busy"))
    (allocation,) = agent.running("busy")
    visit.holding(agent.user('node { policy = "read" }')).foresee("403")
    visit.go(f"/ui/clients/{allocation['NodeID']}", "n1")
    visit.sees("None that your token may see")
    visit.go("/ui/", "Home")
    visit.sees("Your token may not see jobs")


def test_a_token_that_expires_during_an_edit_is_replaced_without_losing_it(visit, agent):
    agent.put("/v1/var/expiry", {"Items": {"k": "old"}})
    token = agent.token(WRITER, Name="night-shift")
    page = visit.holding(token["SecretID"]).go("/ui/variables/var/expiry@default/edit")
    page.get_by_label("Value").fill("new")
    visit.sees("night-shift", ".top")
    # One that was short-lived from the start could end before a slow machine has the form open.
    brief = agent.token(WRITER, Name="night-shift", ExpirationTTL="1s")["SecretID"]
    page.evaluate("secret => localStorage.setItem('steppe.token', secret)", brief)
    wait_for(lambda: agent.ask(brief, "GET", "var/expiry")[0] == 403, "its expiry")
    visit.foresee("403")
    visit.click("Save")
    visit.sees("Your token has expired or was deleted")
    expect(page.locator(".top")).not_to_contain_text("night-shift")

    visit.click("Sign in, and keep this edit")
    page.get_by_label("Secret ID").fill(agent.secret)
    visit.confirm("Sign in")
    visit.sees("You are signed in again")
    visit.click("Save")
    visit.is_told("Saved expiry")
    assert agent.get("/v1/var/expiry")["Items"] == {"k": "new"}


def test_a_variable_that_was_deleted_meanwhile_is_said_to_be_gone(manager, agent):
    agent.put("/v1/var/brief", {"Items": {"k": "v"}})
    manager.go("/ui/variables/var/brief@default")
    manager.click("Delete")
    manager.foresee("404", "409")
    agent.raw("DELETE", "/v1/var/brief")
    manager.confirm("Delete")
    manager.is_told("brief is gone")


def test_a_short_id_opens_its_page(manager, agent):
    run(agent, job("short"))
    (allocation,) = agent.running("short")
    for section, whole, heading in (
        ("allocations", allocation["ID"], "short.app[0]"),
        ("clients", allocation["NodeID"], "n1"),
        ("evaluations", allocation["EvalID"], "Evaluation"),
    ):
        page = manager.go(f"/ui/{section}/{whole[:8]}", heading)
        assert page.url.endswith(whole)


def test_a_plan_reads_as_its_file_does(manager, agent):
    def source(digit, timeout, driver="raw_exec"):
        lines = "".join(f"line {digit if at == 30 else 0} of {at}\n" for at in range(60))
        template = f'template {{\n destination = "local/a"\n data = <<E\n{lines}E\n }}'
        task = f'"{driver}"\nkill_timeout = "{timeout}"\n{template}'
        return job("planned", head=IN_TOKYO).replace('"raw_exec"', task)

    run(agent, source(1, "5s"))
    page = manager.go("/ui/jobs/planned@default", "planned")
    manager.sees("0 3 1 1 * in Asia/Tokyo")
    manager.sees("-01-01 03:00:00 Asia/Tokyo")
    manager.click("Edit", "link")
    editor = page.get_by_label("Job file")
    editor.fill("job {")
    manager.foresee("400")
    manager.click("Plan")
    expect(page.get_by_role("alert")).to_be_focused()
    editor.fill(source(2, "1m30s", "rawexec"))
    expect(page.get_by_role("alert")).to_have_count(0)
    manager.click("Plan")
    changed = ["\N{MINUS SIGN} line 1 of 30", "+ line 2 of 30"]
    expect(page.locator(".lines :is(del, ins)")).to_have_text(changed)
    manager.sees('KillTimeout: "5s" → "1m30s"')
    manager.sees('Steppe has no driver "rawexec"')
    manager.sees("-01-01 03:00:00 Asia/Tokyo")
