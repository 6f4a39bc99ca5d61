"""Storage, capacity, namespaces, pools, access control and OIDC, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.locked import Locked
from tests.auth.issuer import Provider
from tests.ui import scenes
from tests.ui.scenes import job, run

MARKUP = "<img src=x onerror=alert(1)>"
CLAIM = """volume "orders" {
  type            = "csi"
  source          = "orders"
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("locked")) as running:
        yield running
        assert "Traceback" not in running.log() and running.secret not in running.log()


def before_next(page, method, route, meddle):
    """Call `meddle` after the page has sent such a request, and before the agent gets it."""
    pending = [meddle]

    def intercept(sent):
        if pending and sent.request.method == method:
            pending.pop()()
        sent.fallback()

    page.route(f"**{route}*", intercept)


def test_volumes_their_attachments_and_plugins(manager, agent, tmp_path):
    scenes.make_volumes(agent, tmp_path / "storage")
    manager.go("/ui/storage", "Storage")
    expect(manager.row("uploads")).to_contain_text("ready")
    manager.click("uploads", "link")
    manager.sees("single-node-writer file-system")
    manager.go("/ui/storage/volumes/csi")
    manager.click("orders", "link")
    manager.sees("ext-orders")

    (fault := tmp_path / "storage/ControllerPublishVolume").write_text("nonsense")
    (tmp_path / "storage/NodeStageVolume").write_text("hang")  # so that nothing is mounted
    run(agent, job("db", group=CLAIM))
    node = agent.get("/v1/nodes")[0]["ID"]
    attachment = manager.row(node[:8]).filter(has_text="attach")
    expect(attachment).to_contain_text(re.compile("attaching.*ControllerPublishVolume"))
    fault.unlink()
    expect(attachment).to_have_text(f"{node[:8]}attached")
    expect(attachment.get_by_role("link")).to_have_attribute("href", f"/ui/clients/{node}")
    agent.call("DELETE", "/v1/job/db")
    expect(attachment).to_have_count(0)

    manager.click("test", "link")
    expect(manager.row("controller")).to_contain_text("healthy")
    agent.call("DELETE", "/v1/job/plugin")
    manager.sees("No ready node runs this plugin")
    manager.click("CSI plugins", "link")
    expect(manager.row("test")).to_contain_text("0 of 0 healthy")


def test_the_map_shows_what_is_reserved_and_holds_thousands_of_nodes(manager, agent):
    run(agent, job("large", memory=85_000))
    page = manager.go("/ui/topology", "Capacity")
    expect(page.locator(".node-tiles a.level-1")).to_contain_text("n185%")
    agent.call("DELETE", "/v1/job/large")
    expect(page.locator(".node-tiles a.level-1")).to_have_count(0)

    (real,) = agent.get("/v1/nodes/health")
    many = [
        real | {"ID": f"id{n}", "Name": f"node-{n}", "AllocatedCPU": 20 * n} for n in range(1, 5001)
    ]
    page.route("**/v1/nodes/health*", lambda route: route.fulfill(json=many))
    manager.go("/ui/topology?resource=CPU")
    expect(page.locator(".cells a")).to_have_count(5000)
    expect(page.locator(".cells .level-0")).to_have_count(501)
    expect(page.locator("tbody tr").first).to_contain_text("node-5000100%")
    page.get_by_label("Filter the nodes").fill("node-499")
    expect(page.locator(".node-tiles a")).to_have_count(11)
    page.unroute_all(behavior="ignoreErrors")


def test_namespaces_and_pools_are_made_and_keep_what_the_form_lacks(manager, agent):
    manager.foresee("404", "400")
    page = manager.go("/ui/namespaces/new", "New namespace")
    page.get_by_label("Description").fill(MARKUP)
    for name, refusal in (("default", "of this name already"), ("a b", "invalid")):
        page.get_by_label("Name", exact=True).fill(name)
        manager.click("Create")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.get_by_label("Name", exact=True).fill(" new ")
    manager.click("Create")
    expect(manager.row(MARKUP)).to_be_visible()
    manager.click("new", "link")
    manager.click("Delete")
    manager.confirm("Delete")
    manager.is_told("Deleted new")
    assert [each["Name"] for each in agent.get("/v1/namespaces")] == ["default"]

    agent.put("/v1/node/pool/gpu", {"Meta": {"rack": "7"}})
    manager.go("/ui/pools", "Node pools")
    manager.click("gpu", "link")
    page.get_by_label("Scheduler algorithm").select_option("spread")
    manager.click("Save")
    expect(manager.row("gpu")).to_contain_text("spreadrack=7")


def test_a_policy_a_role_and_a_token_made_in_the_editors_grant_what_they_say(manager, agent):
    manager.foresee("404", "400")
    page = manager.go("/ui/administration/policies", "Policies")
    manager.click("New policy", "link")
    page.get_by_label("Name", exact=True).fill("viewer")
    page.get_by_label("Rules").fill('node { policy = "reed" }')
    manager.click("Create")
    expect(page.get_by_role("alert")).to_contain_text("reed")
    page.get_by_label("Rules").fill('node { policy = "read" }')
    manager.click("Create")
    manager.is_told("Created viewer")
    for kind, name, grant in (("roles", "on-call", "viewer"), ("tokens", MARKUP, "on-call")):
        manager.go(f"/ui/administration/{kind}/new", "New")
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label(grant).check()
        manager.click("Create")
        manager.is_told(f"Created {name}")
    secret = page.get_by_label("Secret ID").input_value()
    assert [agent.ask(secret, "GET", each)[0] for each in ("nodes", "jobs")] == [200, 403]

    manager.click("Done", "link")
    manager.click(MARKUP, "link")
    page.get_by_label("Name", exact=True).fill("pager")
    manager.click("Save")
    manager.click("pager", "link")
    assert agent.ask(secret, "GET", "nodes")[0] == 200
    manager.click("Delete")
    manager.confirm("Delete")
    manager.is_told("Deleted pager")
    assert agent.ask(secret, "GET", "nodes")[0] == 403


def test_an_edit_undoes_no_change_that_was_made_meanwhile(manager, agent):
    def change(**fields):
        agent.put("/v1/acl/policy/shared", agent.get("/v1/acl/policy/shared") | fields)

    agent.policy('namespace "default" { policy = "read" }', "shared")
    page = manager.go("/ui/administration/policies/edit/shared", "shared")
    page.get_by_label("Rules").fill(mine := 'node { policy = "read" }')
    change(Rules='agent { policy = "read" }', Description="theirs")
    manager.click("Save")
    expect(page.get_by_role("alert")).to_contain_text('Rules: agent { policy = "read" }')
    expect(page.get_by_label("Rules")).to_have_value(mine)
    page.get_by_label("Rules").fill(mine := f'{mine}\nagent {{ policy = "read" }}')
    expect(page.get_by_role("alert")).to_contain_text("Save again")
    change(Description="theirs again")
    manager.click("Save")
    manager.click("shared", "link")
    stored = agent.get("/v1/acl/policy/shared")
    assert (stored["Rules"], stored["Description"]) == (mine, "theirs again")

    manager.click("Delete")
    change(Description="needed")
    manager.confirm("Delete")
    manager.sees("It has changed meanwhile, and was kept", "body")
    assert agent.get("/v1/acl/policy/shared")["Description"] == "needed"


def test_a_change_just_before_a_write_arrives_is_kept(manager, agent):
    route, page = "/v1/node/pool/raced", manager.page

    def race(method, **fields):
        before_next(page, method, route, lambda: agent.put(route, fields))

    manager.foresee("404", "409")
    manager.go("/ui/pools/new", "New node pool")
    page.get_by_label("Name", exact=True).fill("raced")
    race("PUT", Description="first")
    manager.click("Create")
    expect(page.get_by_role("alert")).to_contain_text("of this name already")
    assert agent.get(route)["Description"] == "first"

    manager.click("Cancel", "link")
    manager.confirm("Discard")
    manager.click("raced", "link")
    page.get_by_label("Description").fill("mine")
    race("PUT", Description="theirs")
    manager.click("Save")
    expect(page.get_by_role("alert")).to_contain_text("Description: theirs")
    expect(page.get_by_label("Description")).to_have_value("mine")
    race("PUT", Description="theirs", Meta={"rack": "9"})
    manager.click("Save")
    expect(manager.row("raced")).to_contain_text("minethe cluster'srack=9")

    manager.click("raced", "link")
    manager.click("Delete")
    race("DELETE", Description="needed")
    manager.confirm("Delete")
    manager.is_told("It has changed meanwhile, and was kept")
    assert agent.get(route)["Description"] == "needed"


def test_an_editor_still_saves_under_a_leader_that_lacks_cas(manager, agent):
    """The refusal is played here. `tests/acceptance/upgrades` gets it from real servers."""
    agent.put("/v1/node/pool/older", {})
    manager.foresee("501")
    page = manager.go("/ui/pools/edit/older", "older")
    page.route(re.compile(r"\?cas="), lambda sent: sent.fulfill(status=501))
    page.get_by_label("Description").fill("mine")
    manager.click("Save")
    manager.is_told("Saved older")
    assert agent.get("/v1/node/pool/older")["Description"] == "mine"


def test_oidc_leads_back_to_the_page_that_was_asked_for(visit, agent):
    with Provider().running() as provider:
        scenes.allow_oidc(agent, provider)
        page = visit.open("/ui/settings/tokens?code=forged&state=x")
        visit.is_told("it was not begun in this tab")
        visit.go("/ui/queue?from=1", "Sign in")
        visit.click("Sign in with sso")
        visit.arrive("Queue")
    assert page.url == f"{agent.address}/ui/queue?from=1"
    visit.sees("OIDC-sso", ".who")


def test_a_form_outlives_its_token_by_a_sign_in_with_oidc_in_another_tab(visit, agent):
    token = agent.put("/v1/acl/token", {"Type": "management"})
    visit.holding(token["SecretID"]).foresee("403", "404")
    with Provider().running() as provider:
        scenes.allow_oidc(agent, provider, "again")
        page = visit.open("/ui/pools/new", "New node pool")
        page.get_by_label("Name", exact=True).fill("kept")
        agent.call("DELETE", f"/v1/acl/token/{token['AccessorID']}")
        visit.click("Create")
        visit.sees("Your token has expired or was deleted")
        visit.click("Sign in, and keep this edit")
        with visit.context.expect_page() as opened:
            page.get_by_role("link", name="Sign in with OIDC").click()
        opened.value.get_by_role("button", name="Sign in with again").click()
        visit.sees("You are signed in again")
    visit.click("Create")
    visit.is_told("Created kept")
    assert agent.get("/v1/node/pool/kept")["Name"] == "kept"
