"""Pools that meet a burst, and pools that refill on a busy host."""

import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from product import Cloche
from runs import TRUE
from sessions import in_turn
from setting import Bench
from timing import Summary, run_once, timed

BURST = 8


def burst(cloche: Cloche) -> float:
    case = cloche.case("pooled", "gvisor", "--", *TRUE)
    with ThreadPoolExecutor(BURST) as threads:
        elapsed = timed(lambda: list(threads.map(run_once, [case] * BURST)))
    cloche.settle()
    return elapsed


def bursts(growing: Cloche, fixed: Cloche, rounds: int) -> dict[str, Summary]:
    with growing.serve("gvisor", "base", f"2..{BURST}"), fixed.serve("gvisor", "base", 2):
        for _ in range(3):
            burst(growing)
        steps = {"growing": partial(burst, growing), "fixed": partial(burst, fixed)}
        return in_turn(dict(steps), rounds, 0)


@contextmanager
def busy_host() -> Iterator[None]:
    """A process spins for each CPU."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            loop = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(loop.kill)
        yield


def refill(cloche: Cloche) -> float:
    """From the start of a run until its pool of one has a sandbox ready again."""

    def run_and_wait() -> None:
        run_once(cloche.case("pooled", "gvisor", "--", *TRUE))
        while not cloche.pools_are_full():
            time.sleep(0.02)

    return timed(run_and_wait)


def refills(pooled: Cloche, alone: Cloche, rounds: int) -> dict[str, Summary]:
    unpooled = alone.case("no server", "gvisor", "--", *TRUE)
    with pooled.serve("gvisor", "base", 1), busy_host():
        steps = {"refill": partial(refill, pooled), "no server": partial(run_once, unpooled)}
        return in_turn(dict(steps), rounds, 0.1)


def report(bench: Bench) -> None:
    rounds = max(3, bench.rounds // 4)
    times = bursts(bench.pooled, bench.alone, rounds)
    name = f"gvisor, {BURST} runs at once, pool of 2..{BURST}"
    bench.results.add_latency(name, times["growing"], "pool of 2", times["fixed"], None)
    times = refills(bench.pooled, bench.alone, rounds)
    name = "gvisor, a run and its refill, on a busy host"
    bench.results.add_latency(
        name, times["refill"], "a run with no server there", times["no server"], None
    )
