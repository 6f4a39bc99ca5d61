"""What the UI shows of partitions, drains, the mesh, tokens and an agent that is away."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.api.locked import Locked
from tests.live import free_port, wait_for
from tests.ui.scenes import IMPATIENT, caller, job, partition, run

READER = 'namespace "default" { policy = "read" }'


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("locked"), config=IMPATIENT) as running:
        yield running


@pytest.fixture
def manager(visit, agent):
    """Signed in as `nomad ui -authenticate` does it."""
    once = agent.put("/v1/acl/token/onetime")["OneTimeToken"]["OneTimeSecretID"]
    visit.open(f"/?ott={once}", "Home")
    assert visit.page.url == f"{agent.address}/ui/"
    visit.go("/ui/jobs", "Jobs")
    return visit


def sign_in(visit, secret):
    visit.page.get_by_label("Secret ID").fill(secret)
    visit.click("Sign in")


def test_sign_in_and_out_with_no_console_error_and_no_token_in_a_url(visit, agent):
    run(agent, job("private", group="count = 0"))
    visit.go("/ui/jobs/private@default", "Sign in")
    for wrong in ("é", "00000000-0000-0000-0000-000000000000"):
        sign_in(visit, wrong)
    visit.is_told("That token is unknown", times=2)
    sign_in(visit, f" {agent.secret} ")
    visit.arrive("private")
    visit.go("/ui/settings/tokens")
    visit.click("Sign out")
    visit.go("/ui/jobs", "Sign in")
    assert not any(agent.secret in each for each in (*visit.requests, agent.log()))


def test_a_token_that_lacks_rights_or_ends_is_told_so(visit, agent):
    run(agent, job("guarded", group="count = 0"))
    token = agent.token(READER, Name="reader")
    visit.foresee("403")
    visit.go("/ui/settings/tokens")
    sign_in(visit, token["SecretID"])
    visit.sees(token["AccessorID"])
    visit.go("/ui/clients", "Access denied")
    visit.sees("Sign in with a token that may read this")
    visit.go("/ui/jobs/guarded@default", "guarded")
    visit.click("Stop")
    visit.confirm("Stop job")
    visit.is_told("Permission denied. Sign in with a token that may do this.")
    agent.call("DELETE", f"/v1/acl/token/{token['AccessorID']}")
    visit.sees("Your token has expired or was deleted")


def test_a_token_for_one_namespace_works_there_and_leaves_a_namesake_alone(visit, agent):
    agent.put("/v1/namespace/team", {"Name": "team"})
    for namespace in ("default", "team"):
        run(agent, job("twin", head=f'namespace = "{namespace}"', group="count = 0"))
    page = visit.go("/ui/jobs/twin", "Sign in")
    sign_in(visit, agent.user('namespace "team" { policy = "write" }'))
    visit.click("Stop")
    visit.sees_in_dialog("Stop twin in namespace team?")
    visit.confirm("Stop job")
    visit.is_told("Stopped twin")
    stopped = [agent.get(f"/v1/job/twin?namespace={each}")["Stop"] for each in ("default", "team")]
    assert stopped == [False, True]
    visit.go("/ui/jobs", "Jobs")
    expect(page.locator("tbody a")).to_have_text(["twin"])


def test_the_timeline_tells_of_a_partition_and_a_drain_empties_a_node(manager, agent, tmp_path):
    with Locked(tmp_path / "n2", "n2", join=agent) as node:
        partition(agent, node)
        page = manager.go("/ui/jobs/ledger@default/timeline")
        for kind, place in (
            ("disconnected", "n2"),
            ("replacement", "n1"),
            ("survived", "n2"),
            ("superseded", "n1"),
        ):
            row = page.get_by_role("row").filter(has=page.get_by_text(kind, exact=True))
            expect(row.filter(has=page.get_by_text(place, exact=True)).first).to_be_visible()

        manager.go("/ui/clients")
        manager.click("n2", "link")
        manager.click("Drain")
        page.get_by_label("Deadline").select_option("-1")
        manager.confirm("Drain")
        manager.sees("ineligible", ".title")
        wait_for(lambda: {a["NodeName"] for a in agent.running("ledger", 2)} == {"n1"}, "drain")
        manager.go("/ui/", "Home")  # its own page would ask a node that has gone for stats
    gone = page.get_by_role("row").filter(has=page.get_by_role("link", name="n2", exact=True))
    expect(gone).to_contain_text("down")


@pytest.mark.skipif(not shutil.which("envoy"), reason="needs envoy on PATH")
def test_the_mesh_shows_health_and_follows_intentions(manager, agent):
    run(agent, caller("front", free_port(), "back"))
    manager.go("/ui/mesh")
    manager.sees("front: 1 running", ".mesh")
    manager.sees("back: not running", ".mesh")
    manager.sees("front to back: allowed", ".mesh")
    agent.put("/v1/intention/*/back", {"Action": "deny"})
    manager.sees("front to back: denied", ".mesh")
    manager.click("Delete")
    manager.confirm("Delete")
    manager.sees("front to back: allowed", ".mesh")
    manager.click("Deny")
    manager.confirm("Deny")
    manager.is_told("Denied calls from front to back")
    assert not agent.get("/v1/intention/front/back/check")["Allowed"]


def test_a_page_keeps_its_data_through_an_outage_and_recovers(manager, agent):
    run(agent, job("before", group="count = 0"))
    manager.sees("before")
    manager.foresee("net::ERR", "503")
    agent.stop()
    try:
        manager.sees("Disconnected. The agent does not answer.")
        manager.sees("before")
        manager.go("/ui/jobs", "Disconnected")
    finally:
        agent.start()
    run(agent, job("after", group="count = 0"))
    manager.sees("after")
    expect(manager.page.get_by_role("alert")).to_have_count(0)
