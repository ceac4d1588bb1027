"""The console, in Chromium: how soon an event is drawn, and how soon a long list."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import sessions
from e2b import Sandbox
from playwright.sync_api import Page, sync_playwright
from product import Cloche
from setting import Bench
from timing import Summary, summarise

FEW, MANY = 5, 500
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
# Gives the time, in milliseconds since 1970, of the first frame in which the page has some text.
DRAWN = """window.drawn = (text) => new Promise((resolve) => {
    const look = () => document.querySelector("main")?.textContent.includes(text)
        ? setTimeout(() => resolve(performance.timeOrigin + performance.now()))
        : requestAnimationFrame(look);
    requestAnimationFrame(look);
});
if (sessionStorage.awaited) window.loaded = drawn(sessionStorage.awaited);
"""


@contextmanager
def signed_in(cloche: Cloche) -> Iterator[Page]:
    link = subprocess.check_output([cloche.program, "console"], env=cloche.env, text=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        page.add_init_script(DRAWN)
        page.goto(link.strip())
        page.get_by_text("Live", exact=True).wait_for()
        yield page
        browser.close()


def load_ms(page: Page, count: int) -> float:
    """From the start of a reload until the list is drawn with all of them counted."""
    page.evaluate("(text) => { sessionStorage.awaited = text }", f"{count} running")
    page.reload()
    return float(page.evaluate("async () => await loaded - performance.timeOrigin"))


def event_ms(page: Page, sandbox: Sandbox, turn: int) -> float:
    """From the SDK's call until the page shows the command."""
    command = f"sleep 9{turn:04}"
    page.evaluate("(text) => { window.shown = drawn(text) }", command)
    began = time.time()
    running = sandbox.commands.run(command, background=True)
    elapsed = float(page.evaluate("shown")) - 1000 * began
    running.kill()
    return elapsed


def measure(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    def create(_: int) -> Sandbox:
        return Sandbox.create("base", timeout=3600)

    times = {}
    with sessions.serving(cloche, "gvisor", "base"), signed_in(cloche) as page:
        for name, count, more in ("few", FEW, FEW), ("many", MANY, MANY - FEW):
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(create, range(more - 1)))
            newest = create(0)  # which heads the list
            times[name] = summarise([load_ms(page, count) for _ in range(1 + rounds)][1:])
        times["list"] = summarise([event_ms(page, newest, turn) for turn in range(rounds)])
        page.get_by_role("link", name=newest.sandbox_id).click()
        page.get_by_role("grid", name="Timeline").wait_for()
        turns = range(rounds, 2 * rounds)
        times["timeline"] = summarise([event_ms(page, newest, turn) for turn in turns])
    return times


def report(bench: Bench) -> None:
    times = measure(bench.pooled, max(5, bench.rounds // 5))
    name = f"the console's list of {MANY} sandboxes"
    bench.results.add_latency(name, times["many"], f"of {FEW}", times["few"], 5)
    second = Summary(1000, 1000, 1)
    for view in "list", "timeline":
        name = f"a command, until the console's {view} shows it"
        bench.results.add_latency(name, times[view], "a second", second, 1)
