"""Real Chromium, in the mock internet's network, from which nothing else can be reached."""

import ctypes
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from console_session import console_link
from harness import BUILD, SLOWDOWN
from playwright.sync_api import expect, sync_playwright
from world import CLONE_NEWNET

WAIT_MS = 60_000 * SLOWDOWN
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
]
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) =>
    console.error(`${event.violatedDirective} forbade ${event.blockedURI} in ${event.sourceFile}`));
"""


@contextmanager
def living_in(world):
    """Moves this thread, and so the servers and the browser that it starts, into that network."""
    with open("/proc/thread-self/ns/net") as before:
        world.enter()
        try:
            yield
        finally:
            assert ctypes.CDLL(None).setns(before.fileno(), CLONE_NEWNET) == 0


@contextmanager
def chromium_in(world):
    program = shutil.which("chromium")
    assert program, "chromium is not installed; run the tests through scripts/test"
    assert (BUILD / "console/index.html").exists(), "scripts/install-console builds the page"
    expect.set_options(timeout=WAIT_MS)
    with living_in(world), sync_playwright() as playwright:
        environment = {"PATH": os.environ["PATH"], "HOME": str(world.folder)}
        browser = playwright.chromium.launch(executable_path=program, args=QUIET, env=environment)
        yield browser
        browser.close()


class People:
    """Each person has a browser profile of their own. What must never happen in one is noted."""

    def __init__(self, chromium):
        self.chromium, self.profiles, self.faults = chromium, [], []

    def new_page(self, **options):
        profile = self.chromium.new_context(
            **{"viewport": {"width": 1360, "height": 800}, **options}
        )
        profile.set_default_timeout(WAIT_MS)
        profile.add_init_script(REPORT_VIOLATIONS)
        profile.on("weberror", lambda error: self.faults.append(error.error.stack))
        profile.on("dialog", lambda dialog: self.faults.append(f"a dialog: {dialog.message}"))
        profile.on("console", self.note_message)
        profile.on("request", self.note_request)
        self.profiles.append(profile)
        return profile.new_page()

    def note_message(self, message):
        # Chromium logs each answer with an error's status, which some tests ask for.
        is_fault = message.type == "error" and "Failed to load resource" not in message.text
        if is_fault and is_console(message.page.url):
            self.faults.append(message.text)

    def note_request(self, request):
        host = urlsplit(request.url.removeprefix("blob:")).hostname
        if host != "127.0.0.1" and host.split(".")[-1] != "localhost":
            self.faults.append(f"a request for {request.url}")

    def sign_in(self, cloche, *flags, env=None, **options):
        page = self.new_page(**options)
        page.goto(console_link(cloche, *flags, env=env or {}))
        expect_live(page)
        return page

    def leave(self):
        for profile in self.profiles:
            profile.close()
        assert self.faults == []


def is_console(url):
    return (urlsplit(url).hostname or "").startswith("console.")


def origin_of(page):
    return "{}://{}".format(*urlsplit(page.url))


def visit(page, *path):
    page.goto(f"{origin_of(page)}/#/{'/'.join(path)}")


def expect_live(page):
    expect(page.get_by_role("banner").get_by_text("Live", exact=True)).to_be_visible()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def rows(page, text=None):
    """Those of the page's table, without its heading."""
    return page.locator("[role=grid] tr.row", has_text=text)


def question(page, text):
    return page.get_by_role("article").filter(has=page.get_by_role("heading", name=text))


def confirm(page, operation):
    button(page, operation).click()
    button(page.get_by_role("dialog"), operation).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def download(page, name):
    with page.expect_download() as coming:
        button(page, name).click()
    coming.value.save_as(coming.value.suggested_filename)
    return Path(coming.value.suggested_filename)


def open_terminal(page, sandbox):
    """Returns what the screen shows."""
    visit(page, "sandboxes", sandbox, "terminal")
    button(page, "Open a terminal").click()
    expect(page.get_by_label("Terminal input")).to_be_focused()
    return page.locator(".xterm-rows")
