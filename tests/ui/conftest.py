import pytest

from tests.ui.browser import CHROMIUM, Visit, chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, no other event loop can run."""
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser, agent):
    """A user at the module's agent. The test fails if their console shows an unexpected error.

    Each test has a user of its own: a page left open would go on asking during the next.
    """
    user = Visit(browser, agent, viewport={"width": 900, "height": 600})
    yield user
    user.context.close()
    assert user.unexpected_errors() == []


@pytest.fixture
def manager(visit, agent):
    """A user with the management token of a locked agent."""
    return visit.holding(agent.secret)
