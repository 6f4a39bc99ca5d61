"""The system's Chromium, headless and kept off the network, and a page that notes its errors."""

import contextlib
import re
import shutil

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")

_FLAGS = [
    "--disable-gpu",
    "--in-process-gpu",
    "--process-per-site",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PATIENCE_MS = 60_000
# A toast is soon gone, and a slow machine may not look in time.
_KEEP_TOASTS = """new MutationObserver((changes) => {
  const root = document.documentElement;
  for (const { addedNodes } of changes.filter((each) => each.target.id === "toasts"))
    for (const each of addedNodes) root.dataset.told = (root.dataset.told ?? "") + each.textContent;
}).observe(document, { childList: true, subtree: true })"""

expect.set_options(timeout=_PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


class Visit:
    """One user at one agent. `errors` has all that any of their tabs put on the console."""

    def __init__(self, browser, agent, **options):
        self.errors, self.requests, self.foreseen = [], [], []
        self.context = browser.new_context(base_url=agent.address, **options)
        self.context.set_default_timeout(_PATIENCE_MS)
        self.context.on("weberror", lambda error: self.errors.append(error.error.stack))
        self.context.on("console", self._note)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.context.add_init_script(_KEEP_TOASTS)
        self.page = self.context.new_page()

    def open(self, address, heading=None):
        self.page.goto(address)
        return self.arrive(heading)

    def go(self, address, heading=None):
        """As the browser's own buttons do: much quicker than to load the UI again."""
        if self.page.url.endswith(("about:blank", "/icon.svg")):
            return self.open(address, heading)
        script = "to => { history.pushState(null, '', to); dispatchEvent(new Event('popstate')) }"
        self.page.evaluate(script, address)
        return self.arrive(heading)

    def holding(self, secret):
        """Sign in without the form, at the next page that is opened."""
        self.foresee("/favicon.ico")  # which the browser may ask for, beside a bare picture
        self.page.goto("/ui/static/icon.svg")
        self.page.evaluate("secret => localStorage.setItem('steppe.token', secret)", secret)
        return self

    def arrive(self, heading=None):
        title = self.page.locator("main h1, main > .state:not(.loading) h2")
        if heading:
            expect(title).to_contain_text(heading)
        else:
            expect(title).to_be_visible()
        return self.page

    def click(self, name, role="button"):
        self.page.locator("main").get_by_role(role, name=name, exact=True).click()

    def row(self, text):
        return self.page.locator("main").get_by_role("row").filter(has_text=text)

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def sees_in_dialog(self, text):
        """One that has closed stays in the page until its `close` event."""
        self.sees(text, "dialog[open]")

    def is_told(self, text, times=1):
        told = re.compile(".*".join([re.escape(text)] * times))
        expect(self.page.locator("html")).to_have_attribute("data-told", told)

    def foresee(self, *failures):
        """Chromium itself logs each failed request, such as those that a test provokes."""
        self.foreseen += failures

    def unexpected_errors(self):
        def is_foreseen(error):
            is_a_request = error.startswith("Failed to load resource")
            return is_a_request and any(each in error for each in self.foreseen)

        return [each for each in self.errors if not is_foreseen(each)]

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} ({message.location['url']})")
