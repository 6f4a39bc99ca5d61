"""A confirmation acts on what the user saw, and what they have typed is never lost."""

import pytest
from playwright.sync_api import expect

from tests.api.locked import Locked
from tests.live import wait_for
from tests.ui.scenes import job, run


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("input")) as running:
        yield running


def editing(visit, agent, name, **items):
    agent.put(f"/v1/var/{name}", {"Items": items})
    return visit.go(f"/ui/variables/var/{name}@default/edit", name)


def node_page(visit, agent):
    node_id = agent.get("/v1/nodes")[0]["ID"]
    visit.go(f"/ui/clients/{node_id}", "n1")
    return f"/v1/node/{node_id}"


def test_an_open_purge_does_not_delete_a_job_that_was_started_meanwhile(manager, agent):
    run(agent, source := job("revived", group="count = 0"))
    agent.call("DELETE", "/v1/job/revived")
    manager.go("/ui/jobs/revived@default")
    manager.click("Purge")
    manager.sees_in_dialog("Purge revived?")
    run(agent, source)
    manager.foresee("409")
    manager.confirm("Purge job")
    manager.is_told("has changed, and is now at version 2, so nothing was done")
    assert not agent.get("/v1/job/revived")["Stop"]


def test_a_refusal_on_a_tall_form_is_in_view_and_focused_and_keys_are_trimmed(manager, agent):
    page = editing(manager, agent, "tall", **{f"k{n:02}": "v" for n in range(30)})
    first = page.get_by_label("Key", exact=True).first
    first.fill(" k01 ")
    first.press("Enter")
    fault = page.get_by_role("alert")
    expect(fault).to_contain_text('The key "k01" is there twice')
    expect(fault).to_be_focused()
    expect(fault).to_be_in_viewport()
    first.fill(" trimmed ")
    manager.click("Save")
    manager.is_told("Saved tall")
    assert "trimmed" in agent.get("/v1/var/tall")["Items"]


def test_a_variable_that_keeps_changing_is_merged_key_by_key(manager, agent):
    def others_write(**items):
        agent.put("/v1/var/shared", {"Items": items})

    page = editing(manager, agent, "shared", a="1", b="1", c="1")
    page.get_by_label("Value").first.fill("mine")
    others_write(a="theirs", b="2")
    manager.foresee("409")
    manager.click("Save")
    expect(page.get_by_role("alert").get_by_role("listitem")).to_have_text(
        ["a was changed, and you changed it too.", "b was changed.", "c was removed."]
    )
    manager.click("Merge")
    manager.sees("Took their b, c. Kept your a.")

    others_write(a="theirs", b="2", late="3")
    manager.click("Save")
    expect(page.get_by_role("alert").get_by_role("listitem")).to_have_text(["late was added."])
    manager.click("Merge")
    manager.click("Save")
    manager.is_told("Saved shared")
    assert agent.get("/v1/var/shared")["Items"] == {"a": "mine", "b": "2", "late": "3"}


def test_a_form_takes_no_typing_while_it_is_being_saved(manager, agent):
    def expect_busy(field, route, button, told):
        held = []
        page.route(route, lambda request: held.append(request), times=1)
        with page.expect_request(route):
            manager.click(button)
        expect(field).to_be_disabled()
        manager.sees(told)
        wait_for(lambda: page.evaluate("true") and held, "the request")[0].continue_()

    page = editing(manager, agent, "slow", k="1")
    page.get_by_label("Value").fill("2")
    expect_busy(page.get_by_label("Value"), "**/v1/var/slow?*", "Save", "Saving…")
    manager.is_told("Saved slow")

    manager.go("/ui/jobs/run")
    page.get_by_label("Job file").fill(job("slow", group="count = 0"))
    manager.click("Plan")
    expect_busy(page.get_by_label("Job file"), "**/v1/jobs?*", "Run", "This makes a new job")
    manager.is_told("Submitted slow")


def test_a_double_click_marks_a_node_ineligible_once(manager, agent):
    node, mouse = node_page(manager, agent), manager.page.mouse
    manager.page.get_by_role("button", name="Mark ineligible").hover()
    for count in 1, 2:  # the second lands on the button as the first has left it
        mouse.down(click_count=count)
        mouse.up(click_count=count)
        manager.page.get_by_role("button", name="Mark eligible").hover()
    manager.go("/ui/clients", "Nodes")
    assert sum(url.endswith("/eligibility") for url in manager.requests) == 1
    assert agent.get(node)["SchedulingEligibility"] == "ineligible"
    agent.put(f"{node}/eligibility", {"Eligibility": "eligible"})


def test_node_metadata_keeps_its_input_and_replaces_nothing_unseen(manager, agent):
    def rack():
        return agent.get("/v1/client/metadata")["Meta"]["rack"]

    agent.put("/v1/client/metadata", {"Meta": {"rack": "r1"}})
    node_page(manager, agent)
    manager.page.get_by_role("button", name="Drain").focus()
    for _ in range(2):
        manager.page.keyboard.press("Tab")
    expect(manager.page.locator(":focus")).to_have_text("Edit")

    dialog = manager.page.get_by_role("dialog")
    key, value = dialog.get_by_label("Key"), dialog.get_by_label("Value")
    manager.foresee("400")
    manager.click("Add metadata")
    key.fill("bad key")
    value.fill("one\ntwo")
    manager.confirm("Save")
    manager.sees_in_dialog("cannot be a metadata key")
    expect(dialog.get_by_role("alert")).to_be_focused()
    key.fill("rack")
    manager.confirm("Save")
    manager.sees_in_dialog('rack is already set to "r1"')
    assert rack() == "r1"
    manager.confirm("Save")
    manager.sees("one\ntwo")
    assert rack() == "one\ntwo"

    manager.click("Edit rack")
    value.fill("mine")
    agent.put("/v1/client/metadata", {"Meta": {"rack": "theirs"}})
    manager.confirm("Save")
    manager.sees_in_dialog('rack was changed meanwhile to "theirs"')
    expect(value).to_have_value("mine")
    assert rack() == "theirs"


def test_a_sign_out_in_another_tab_hides_an_edit_until_a_token_may_see_it(manager, agent):
    page = editing(manager, agent, "secret", password="old")
    page.get_by_label("Value").fill("typed")
    other = manager.context.new_page()
    other.goto("/ui/settings/tokens")
    other.get_by_role("button", name="Sign out").click()
    other.close()
    manager.sees("You were signed out")
    expect(page.get_by_label("Value")).to_have_count(0)

    manager.foresee("403")
    page.get_by_label("Secret ID").fill(agent.user('node { policy = "read" }'))
    manager.click("Sign in")
    manager.sees("This token may not see")
    page.get_by_label("Secret ID").fill(agent.secret)
    manager.click("Sign in")
    expect(page.get_by_label("Value")).to_have_value("typed")


def test_enter_opens_a_match_of_the_text_that_is_there_now(manager, agent):
    for name in ("apples", "pears"):
        run(agent, job(name, group="count = 0"))
    page = manager.go("/ui/servers")
    page.keyboard.press("/")
    page.keyboard.type("apples")
    expect(page.get_by_role("dialog").get_by_role("option")).to_contain_text(["apples"])
    replace_and_enter = """box => {
      box.value = "pears";
      box.dispatchEvent(new Event("input"));
      box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    }"""
    page.get_by_role("combobox", name="Search").evaluate(replace_and_enter)
    manager.arrive("pears")


def test_a_launch_that_would_overlap_warns(manager, agent):
    head = 'type = "batch"\nperiodic {\n crons = ["0 3 1 1 *"]\n prohibit_overlap = true\n }'
    run(agent, job("single", head=head))
    page = manager.go("/ui/jobs/single@default")
    manager.click("Launch now")
    expect(page.get_by_role("dialog")).not_to_contain_text("overlap")
    manager.confirm("Launch")
    manager.is_told("Launched single")
    manager.click("Launch now")
    manager.sees_in_dialog("It has 1 unfinished run. This launch overlaps that")


def test_back_returns_to_the_same_order_and_page_of_a_list(manager, agent):
    for number in range(101):
        agent.put(f"/v1/var/many/{number:03}", {"Items": {"k": "v"}})
    page = manager.go("/ui/variables/path/many")
    first = page.locator("tbody a").first
    page.get_by_label("Sort").select_option("Z to A")
    for shown in "many/100", "many/050":
        expect(first).to_have_text(shown)
        manager.click("Next page")
    manager.click("many/000", "link")
    manager.arrive("many/000")
    page.go_back()
    manager.sees("Page 3")
    expect(first).to_have_text("many/000")
    manager.click("Previous page")
    expect(first).to_have_text("many/050")
