"""What a sandbox's own log costs, against a server that keeps none."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from e2b import Sandbox
from product import Cloche
from sessions import serving
from setting import Bench
from timing import Case, Summary, interleave

CURL = ["curl", "--silent", "--fail", "--output", os.devnull, "--header", "Expect:"]


@contextmanager
def pair(logged: Cloche, unlogged: Cloche, tier: str) -> Iterator[dict[str, Sandbox]]:
    """A sandbox on each of two servers."""
    with ExitStack() as servers:
        sandboxes = {}
        for name, cloche, flags in ("with", logged, []), ("without", unlogged, ["--no-logs"]):
            servers.enter_context(serving(cloche, tier, "base", "--memory=2G", "--cpus=2", *flags))
            sandboxes[name] = Sandbox.create("base", timeout=3600)
        yield sandboxes


def commands(logged: Cloche, unlogged: Cloche, tier: str, rounds: int) -> dict[str, Summary]:
    with pair(logged, unlogged, tier) as sandboxes:

        def run(sandbox: Sandbox) -> None:
            sandbox.commands.run("/bin/true")

        cases = [Case(name, list, action=partial(run, each)) for name, each in sandboxes.items()]
        times = interleave(cases, rounds, lambda: None)
        log = (logged.home / "logs" / sandboxes["with"].sandbox_id).read_text()
        if log.count('"event":"result"') != 1 + rounds:
            raise RuntimeError("some of the commands were only counted, and so cost less")
        return times


def transfers(logged: Cloche, unlogged: Cloche, scratch: Path, rounds: int) -> dict[str, Summary]:
    source = scratch / "logged-gibibyte"
    source.write_bytes(os.urandom(2**24) * 64)
    with pair(logged, unlogged, "container") as sandboxes:

        def curl(*words: str) -> None:
            subprocess.run([*CURL, *words], check=True)

        times: dict[str, Summary] = {}
        ups, downs = [], []
        for name, sandbox in sandboxes.items():
            up = partial(curl, "--request", "POST", "-T", str(source), sandbox.upload_url("file"))
            ups.append(Case(f"up {name}", list, action=up))
            downs.append(
                Case(f"down {name}", list, action=partial(curl, sandbox.download_url("file")))
            )
        for cases in ups, downs:
            times |= interleave(cases, rounds, lambda: None)
    source.unlink()
    return times


def report(bench: Bench) -> None:
    for tier in "container", "gvisor":
        times = commands(bench.pooled, bench.alone, tier, 3 * bench.rounds)
        name = f"{tier}, an SDK command with a log"
        bench.results.add_latency(name, times["with"], "without", times["without"], 1.1)
    rounds = max(3, bench.rounds // 20)
    times = transfers(bench.pooled, bench.alone, bench.scratch, rounds)
    for way in "up", "down":
        name = f"container, 1 GiB {way} with a log"
        bench.results.add_latency(
            name, times[f"{way} with"], "without", times[f"{way} without"], None
        )
