"""The web UI's page of the servers, while their leader fails."""

import signal

from playwright.sync_api import expect

from tests.acceptance.harness import need
from tests.acceptance.server_group import Servers
from tests.ui.browser import Visit, chromium


def test_the_page_follows_a_failover_without_a_reload(lab):
    need("chromium")
    servers = Servers(lab, lab.etcd(), places=[{}, {}])
    old = servers.leader()
    (new,) = servers.besides(old)
    with chromium() as browser:
        visit = Visit(browser, new.api)
        rows = visit.open("/ui/servers", "Servers").locator("tbody tr")
        expect(rows.filter(has_text="leader")).to_contain_text(old.rpc_address)

        visit.foresee("503")
        old.stop(signal.SIGKILL)
        expect(rows.filter(has_text=new.rpc_address)).to_contain_text("aliveleader")
        expect(rows.filter(has_text=old.rpc_address)).to_contain_text("failed")
        expect(rows.filter(has_text="leader")).to_have_count(1)
        visit.sees("1 of 2 servers is not alive")
        assert visit.unexpected_errors() == []
