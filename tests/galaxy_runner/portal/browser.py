"""Galaxy's own web client in Chromium, as a user drives it."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from galaxy_bursar.sandbox.host import LOOPBACK, find_program
from tests.services.waiting import PATIENCE_SECONDS

PATIENCE_MS = 1000 * PATIENCE_SECONDS
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}

_OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]


@contextmanager
def chromium():
    # The whole browser would build a window for each tab, at a second of CPU.
    path = find_program("chromium-headless-shell", "chromium-headless-shell")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFF_THE_NETWORK, timeout=PATIENCE_MS)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    def __init__(self, browser, url, device=DESKTOP):
        self.url = url
        self.page = browser.new_context(base_url=url, **device).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.hours = self.page.locator("#compute-hours-page")
        self.dialog = self.hours.locator("dialog")
        # The page's script is evaluated, so unlike Galaxy's own it has no address.
        self.errors = []
        self.page.on(
            "pageerror", lambda error: "eval at" in (error.stack or "") and self.errors.append(error)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.context.close()

    def log_in(self, email, password, then="/"):
        page = self.page
        page.goto(f"/login/start?redirect={then}")
        page.locator("input[name=login]").fill(email)
        page.locator("input[name=password]").fill(password)
        page.locator("button[name=login]").click()
        page.wait_for_url(lambda url: "/login" not in url)

    def log_in_unseen(self, email, password):
        """Without the time that Galaxy's client takes to load."""
        # This gives it a session.
        self.page.request.get("/")
        token = self.page.request.get("/context").json()["session_csrf_token"]
        form = {"login": email, "password": password, "session_csrf_token": token}
        answer = self.page.request.post("/user/login", data=form).json()
        assert "err_msg" not in answer, answer

    def switch_history(self, history_id):
        """Takes effect with the next page that is loaded."""
        assert self.page.request.get("/history/set_as_current", params={"id": history_id}).ok

    def field(self, name):
        return self.page.locator(f'[id="form-element-{name}"]')

    def options(self, name):
        """Opens a drop-down."""
        self.field(name).locator(".multiselect").click()
        options = self.field(name).get_by_role("option")
        expect(options.first).to_be_visible()
        return [text.strip() for text in options.all_inner_texts()]

    def choose(self, name, text):
        """From the open drop-down."""
        self.field(name).get_by_role("option").filter(has_text=text).click()

    def type(self, name, text):
        """Key by key, since Galaxy's fields drop some keys."""
        self.field(name).locator("input").first.press_sequentially(text)

    def specify_resources(self):
        self.options("__job_resource|__job_resource__select")
        self.choose("__job_resource|__job_resource__select", "Specify")

    def run_tool(self):
        """From its open form."""
        self.page.locator("#execute").first.click()

    def run_job_again(self, job_id):
        self.page.goto(f"/?job_id={job_id}")
        self.run_tool()

    def run_workflow(self, workflow_id):
        self.page.goto(f"/workflows/run?id={workflow_id}")
        self.page.locator("#run-workflow").click()

    def rerun_workflow(self, invocation_id):
        self.page.goto(f"/workflows/rerun?invocation_id={invocation_id}")
        self.page.locator("#run-workflow").click()

    def open_hours(self):
        self.page.locator("#compute_hours a").click()
        expect(self.hours.locator(".hours-jobs")).to_be_visible()

    def card(self, project):
        return self.hours.locator(f'.hours-card[data-project="{project}"]')

    def member(self, address):
        return self.hours.locator(f'[data-member="{address}"]')

    def offered(self, *labels):
        """Those with which a button of the page begins."""
        shown = self.hours.get_by_role("button").all_inner_texts()
        return [label for label in labels if any(text.startswith(label) for text in shown)]

    def refresh(self):
        self.hours.get_by_role("button", name="Refresh").click()

    def act(self, opener, button, fields=None, refusal=None):
        """Opens a dialog, and submits it."""
        self.hours.get_by_role("button", name=opener).first.click()
        self.submit(button, fields, refusal)

    def submit(self, button, fields=None, refusal=None):
        for label, text in (fields or {}).items():
            field = self.dialog.locator("label", has_text=re.compile(f"^{label}")).locator(
                "input, textarea, select"
            )
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=text)
            else:
                field.fill(text)
        self.dialog.get_by_role("button", name=button, exact=True).click()
        expect(self.hours.locator("dialog:not(:has([role=alert]))")).to_have_count(0)
        assert bool(faults := self.dialog.get_by_role("alert").all_inner_texts()) == bool(refusal), faults
        assert not refusal or refusal in faults[0]
