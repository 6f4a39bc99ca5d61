"""An operator's day, in Chromium."""

from urllib.parse import quote

from playwright.sync_api import expect

from tests.live import wait_for
from tests.ui.scenes import job, run

MARKUP = "<img src=x onerror=alert(1)><b>"
CANARY = 'update {\n canary = 1\n min_healthy_time = "100ms"\n }'
FOLLOWS_A_FILE = 'cd "$NOMAD_TASK_DIR"; echo first > said; exec tail -s 0.1 -f said'


def say(agent, allocation, text):
    said = next(agent.data_dir.rglob(f"{allocation['ID']}/server/local/said"))
    with said.open("a") as file:
        file.write(text)


def node_of(agent):
    return agent.get("/v1/nodes")[0]["ID"]


def plan(visit, source):
    visit.page.get_by_label("Job file").fill(source)
    visit.click("Plan")


def test_run_a_job_from_the_editor_and_follow_its_logs(visit, agent):
    page = visit.go("/ui/jobs")
    visit.click("Run a job", "link")
    plan(visit, job("talker", script=FOLLOWS_A_FILE))
    visit.sees("1 to place")
    assert agent.get("/v1/jobs?prefix=talker") == []
    visit.click("Run")
    visit.is_told("Submitted talker")
    visit.page.get_by_role("table").get_by_role("link", name="Logs").click()
    expect(page.get_by_role("log")).to_have_text("first")
    (allocation,) = agent.running("talker")
    say(agent, allocation, f"\x1b[31msécond\x1b[0m {MARKUP}\n")
    expect(page.get_by_role("log")).to_have_text(f"first sécond {MARKUP}")

    with page.expect_request("**/client/fs/logs/**"):  # as on a return to this tab
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    say(agent, allocation, "third\n")
    expect(page.get_by_role("log")).to_have_text(f"first sécond {MARKUP} third")

    for name in ("Files", "server", "local", "said"):
        visit.click(name, "link")
    visit.sees(MARKUP)
    with page.expect_download() as download:
        visit.click("Download")
    assert download.value.path().read_text().endswith("third\n")
    visit.click("Overview", "link")
    expect(page.get_by_role("img", name="iB of 64 MiB")).to_be_visible()


def test_promote_a_canary_fail_a_rollout_and_revert(visit, agent):
    def release():
        return agent.get("/v1/job/shop")["TaskGroups"][0]["Tasks"][0]["Env"]["RELEASE"]

    def rollout():
        return agent.get("/v1/job/shop/deployment")["Status"]

    run(agent, job("shop", group=CANARY, image="1"))
    agent.running("shop")
    visit.go("/ui/jobs/shop@default", "shop")
    run(agent, job("shop", group=CANARY, image="2"))
    visit.click("Promote")
    visit.confirm("Promote")
    visit.is_told("Promoted the canaries of shop")
    wait_for(lambda: rollout() == "successful", "promotion")

    run(agent, job("shop", group=CANARY, image="3"))
    visit.sees("Rollout of version 2")
    visit.click("Fail")
    visit.confirm("Fail rollout")
    visit.is_told("Failed deployment")
    assert rollout() == "failed"

    visit.click("Versions", "link")
    visit.sees('Env[RELEASE]: "2" → "3"')
    visit.click("Revert to version 1")
    visit.confirm("Revert")
    visit.sees("at version 3")
    assert release() == "2"


def test_an_edited_job_keeps_its_variables_and_runs_only_as_planned(visit, agent, tmp_path):
    declared = 'variable "tags" { type = list(string) }\nvariable "owner" {}\nvariable "zone" {}\n'
    head = 'meta = { all = "${var.tags[1]} ${var.owner} ${var.zone}" }\npriority = 50'
    group = "update { max_parallel = 0 }"  # a rollout would block scaling
    (source := tmp_path / "job.hcl").write_text(declared + job("tuned", head=head, group=group))
    (values := tmp_path / "values.hcl").write_text('owner = "file"\nzone = "east"\n')
    flags = '-var=tags=["a","b"]', '-var=owner=${o} "x"', f"-var-file={values}"
    agent.cli("job", "run", "-detach", *flags, source)
    agent.put("/v1/job/tuned/scale", {"Target": {"Group": "app"}, "Count": 0})

    page = visit.go("/ui/jobs/tuned@default/edit")
    plan(visit, page.get_by_label("Job file").input_value().replace("= 50", "= 60"))
    visit.sees('Priority: "50" → "60"')
    visit.sees('changes the count of group "app" from 0 to 1')
    agent.call("DELETE", "/v1/job/tuned")
    visit.foresee("409")
    visit.click("Run")
    visit.sees("Nothing was run. Plan again.")
    assert agent.get("/v1/job/tuned")["Priority"] == 50

    page.get_by_role("link", name="Nodes").click()
    visit.confirm("Cancel")  # to discarding the changes
    visit.click("Plan")
    visit.sees("The job has changed since you opened it")
    visit.click("Run")
    visit.is_told("Submitted tuned")
    stored = agent.get("/v1/job/tuned")
    assert (stored["Priority"], stored["Meta"]) == (60, {"all": 'b ${o} "x" east'})
    assert agent.get("/v1/job/tuned/submission")["VariableFlags"]["tags"] == '["a","b"]'


def test_a_job_without_its_file_is_edited_as_json_with_every_digit(visit, agent):
    longest = 2**62 + 1
    agent.submit(job("bare", group=f'count = 0\n shutdown_delay = "{longest}ns"'))
    before = agent.get("/v1/job/bare")["TaskGroups"]
    assert before[0]["ShutdownDelay"] > 2**53
    visit.foresee("404")
    page = visit.go("/ui/jobs/bare@default/edit")
    text = page.get_by_label("Job file").input_value()
    plan(visit, text.replace('"Priority": 50', '"Priority": 70'))
    visit.click("Run")
    visit.is_told("Submitted bare")
    after = agent.get("/v1/job/bare")
    assert (after["Priority"], after["TaskGroups"]) == (70, before)


def test_the_keyboard_alone_finds_stops_and_starts_a_job_and_adds_metadata(visit, agent):
    run(agent, job("keyed", group="count = 0"))
    page = visit.go("/ui/servers")
    keys = page.keyboard
    keys.press("/")
    keys.type("keye")
    expect(page.get_by_role("dialog").get_by_role("option")).to_have_count(1)
    keys.press("Enter")
    visit.arrive("keyed")
    keys.press("?")
    visit.sees_in_dialog("Add node metadata")
    keys.press("Escape")

    for key in ("x", "Enter"):  # which is on Cancel
        keys.press(key)
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not agent.get("/v1/job/keyed")["Stop"]
    for key in ("x", "Tab", "Enter"):
        keys.press(key)
    visit.is_told("Stopped keyed")
    visit.sees("stopped", ".title")
    for key in ("s", "Enter"):
        keys.press(key)
    visit.is_told("Started keyed")
    assert not agent.get("/v1/job/keyed")["Stop"]
    assert agent.get("/v1/job/keyed/submission")["Source"].startswith('job "keyed"')

    keys.type("gn")
    visit.arrive("Nodes")
    for key in ("j", "Enter"):
        keys.press(key)
    visit.arrive("n1")
    keys.press("m")
    keys.type("rack")
    keys.press("Tab")
    keys.type(f"{MARKUP}\n")
    visit.is_told("Set rack on n1")
    visit.sees(MARKUP)
    assert agent.get("/v1/client/metadata")["Meta"]["rack"] == MARKUP

    keys.press("t")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_question_does_not_outlive_its_page(visit, agent):
    run(agent, job("asked", group="count = 0"))
    page = visit.go("/ui/jobs")
    visit.click("asked", "link")
    visit.click("Stop")
    visit.sees_in_dialog("Stop asked?")
    page.go_back()
    visit.arrive("Jobs")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not agent.get("/v1/job/asked")["Stop"]


def test_a_warning_that_appears_leaves_the_focus_and_metadata_keeps_its_lines(visit, agent):
    agent.put("/v1/client/metadata", {"Meta": {"motd": "one\ntwo"}})
    page = visit.go(f"/ui/clients/{node_of(agent)}")
    edit = page.get_by_role("button", name="Edit motd")
    edit.focus()
    draining = agent.get(f"/v1/node/{node_of(agent)}") | {"DrainStrategy": {}}
    page.route("**/v1/node/*", lambda route: route.fulfill(json=draining))
    visit.sees("This node is draining")
    expect(edit).to_be_focused()
    edit.click()
    expect(page.get_by_role("dialog").get_by_label("Value")).to_have_value("one\ntwo")


def test_a_job_leads_with_its_cause(visit, agent):
    script = "echo no database >&2; exit 42"
    agent.submit(job("crashing", group='restart { delay = "5m" }', script=script))
    for tab in "", "/explain":
        first = visit.go(f"/ui/jobs/crashing@default{tab}").locator(".card").first
        expect(first).to_contain_text("exited with code 42")
        expect(first).to_contain_text("no database")


def test_markup_stays_text(visit, agent):
    name = "<img/src=x/onerror=alert(1)>"
    links = 'link {\n label = "trap"\n url = "javascript:alert(1)"\n }'
    head = f'meta = {{ note = "{MARKUP}" }}\nui {{\n description = "{MARKUP}!"\n {links}\n }}'
    run(agent, job(name, head=head, group="count = 0"))
    page = visit.go("/ui/jobs")
    visit.click(name, "link")
    visit.arrive(name)
    visit.sees(f"{MARKUP}!")
    visit.sees(f"note{MARKUP}")
    expect(page.locator("main img, main a[href^=javascript]")).to_have_count(0)

    visit.go("/ui/jobs/run")
    visit.foresee("400")
    plan(visit, job("bad", head=f'type = "{MARKUP}"'))
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("link", name="Servers").click()
    visit.confirm("Discard")
    visit.arrive("Servers")


def test_every_page_and_every_link_that_nomad_prints(visit, agent):
    agent.put("/v1/namespace/team", {"Name": "team"})
    agent.put("/v1/var/a/b?namespace=team", {"Items": {"k": "v"}})
    for name in ("a/b@é", "why?#%", "a/versions"):
        run(agent, job(name, head='namespace = "team"', group="count = 0"))
    run(agent, job("plain"))
    run(agent, job("nightly", head='type = "batch"\nperiodic { crons = ["0 3 1 1 *"] }'))
    (allocation,) = agent.running("plain")
    own, deployment = allocation["ID"], agent.get("/v1/job/plain/deployment")["ID"]
    pages = {
        "jobs/plain": "Newest allocations",
        "jobs/plain@default/allocations": own[:8],
        "jobs/plain@default/timeline": "It was placed on node n1",
        "jobs/plain@default/explain": 'Group "app" asks for 1',
        "jobs/plain@default/versions": "Version 0",
        "jobs/plain/deployments": deployment[:8],
        "jobs/plain@default/evaluations": "job-register",
        "jobs/plain@default/definition": '"raw_exec"',
        "jobs/nightly@default": "Its next launch",
        "jobs/a/b@é@team": 'Job "a/b@é"',
        "jobs/a/b@é/explain": 'Job "a/b@é"',
        f"jobs/{quote('a/b@é', safe='')}@team": 'Job "a/b@é"',
        "jobs/why?#%@team": 'Job "why?#%"',
        "jobs/a/versions": 'Job "a/versions"',
        "allocations": own[:8],
        f"allocations/{own}": "Task started by client",
        f"allocations/{own}/server/logs": "Nothing on stdout so far",
        f"allocations/{own}/server/fs": "local",
        "deployments": deployment[:8],
        f"deployments/{deployment}": "Rollout of version 0",
        "evaluations": "job-register",
        f"evaluations?currentEval={allocation['EvalID']}": own[:8],
        "clients": "raw_exec",
        f"clients/{node_of(agent)}": "Attributes",
        "servers": "leader",
        "mesh": "No service is in the mesh",
        "variables/path/a": "a/b",
        "variables/var/a/b@team": "••••",
        "variables/new": "Add a key",
        "settings/tokens": "Access control is off",
        "nowhere": "No such page",
        "jobs/a/b@%C3%A9?namespace=team": 'Job "a/b@é"',
    }
    for address, text in pages.items():
        visit.go(f"/ui/{address}")
        visit.sees(text)
    assert all(url.startswith(agent.address) for url in visit.requests)

    page = visit.go("/ui/jobs")
    expect(page.get_by_label("Namespace")).to_have_value("team")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Filter the list").fill("Y?#")
    expect(page.locator("tbody a")).to_have_text(["why?#%"])
    page.get_by_label("Filter the list").fill('"\\(é')
    visit.sees("Nothing matches")
    page.get_by_label("Namespace").select_option("*")
    visit.sees("plain")


def test_a_long_list_comes_a_page_at_a_time_and_stays_live(visit, agent):
    for number in range(52):
        agent.put(f"/v1/var/many/{number:02}", {"Items": {"k": "v"}})
    page = visit.go("/ui/variables/path/many")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.keyboard.press("]")
    expect(page.locator("tbody a")).to_have_text(["many/50", "many/51"])
    page.get_by_role("link", name="many/51").focus()
    agent.put("/v1/var/many/50a", {"Items": {"k": "v"}})
    expect(page.locator("tbody a")).to_have_text(["many/50", "many/50a", "many/51"])
    expect(page.get_by_role("link", name="many/51")).to_be_focused()


def test_a_variable_is_never_overwritten_unawares(visit, agent):
    def items():
        return agent.get("/v1/var/db")["Items"]

    untouched = {"pem": "one\r\ntwo\nthree\r", "__proto__": "é"}
    agent.put("/v1/var/db", {"Items": {"a": "1\r\n2", **untouched}})
    page = visit.go("/ui/variables/var/db@default/edit")
    row = page.locator(".pair").nth(list(items()).index("a"))
    row.get_by_label("Value").fill("mine\n2")
    agent.put("/v1/var/db", {"Items": {"a": "theirs"}})
    visit.foresee("409", "404")
    visit.click("Save")
    visit.sees("Someone changed this variable meanwhile")
    assert items() == {"a": "theirs"}
    visit.click("Overwrite it")
    visit.is_told("Saved db")
    assert items() == {"a": "mine\r\n2", **untouched}

    visit.click("Show values")
    visit.sees("mine")
    visit.click("Delete")
    visit.confirm("Delete")
    visit.is_told("Deleted db")
    assert agent.get("/v1/vars?prefix=db") == []


def test_more_tabs_than_the_browser_has_connections_all_stay_live(visit, agent):
    run(agent, job("crowd", script=FOLLOWS_A_FILE))
    (allocation,) = agent.running("crowd")
    tabs = []
    for _ in range(7):
        tabs.append(tab := visit.context.new_page())
        tab.goto(f"/ui/allocations/{allocation['ID']}/logs")
        expect(tab.get_by_role("log")).to_have_text("first")
    say(agent, allocation, "second\n")
    for tab in tabs:
        expect(tab.get_by_role("log")).to_have_text("first second")
    for tab in tabs:
        tab.close()
