import pytest

from tests.ui.browser import CHROMIUM, Visit, chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, no other event loop can run."""
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def _visit(browser, agent):
    return Visit(browser, agent, viewport={"width": 900, "height": 600})


@pytest.fixture
def visit(_visit):
    """A user at the module's agent. The test fails if their console shows an unexpected error."""
    _visit.errors, _visit.foreseen = [], []
    if _visit.page.url == "about:blank" or _visit.page.locator("textarea").count():
        _visit.open("/ui/")  # also out of an editor that a failed test has left open
    yield _visit
    assert _visit.unexpected_errors() == []
