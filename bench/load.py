"""How a run's cost changes with its rate, its size and its company."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from product import Cloche, host_used_mib
from results import Cost, Growth
from setting import Bench
from timing import Case, Summary, run_once, summarise

REPEATS = 3


def paced(case: Case, per_second: float, runs: int) -> Summary:
    """Each run starts on time, however long those before it take."""
    with ThreadPoolExecutor(32) as threads:
        began, started = time.perf_counter(), []
        for number in range(runs):
            time.sleep(max(0, began + number / per_second - time.perf_counter()))
            started.append(threads.submit(run_once, case))
        return summarise([run.result() for run in started])


def phases(cloche: Cloche, case: Case, runs: int) -> dict[str, float]:
    """By the command's own clock, which leaves out its loading and its exit."""
    program, command, *rest = case.argv()
    samples = []
    for _ in range(runs):
        cloche.settle()
        output = subprocess.check_output(
            [program, command, "--json", *rest], env=cloche.env, stdin=subprocess.DEVNULL
        )
        samples.append(json.loads(output)["timings_ms"])
    return {name: round(statistics.median(run[name] for run in samples), 2) for name in samples[0]}


def median_cost(costs: list[Cost]) -> Cost:
    return Cost(
        *(statistics.median(getattr(c, name) for c in costs) for name in ("seconds", "mib"))
    )


def peak_cost(case: Case) -> Cost:
    """One run's time, and the most that the whole host's memory grows meanwhile."""
    time.sleep(1)  # for the kernel to free what the last run used
    before = peak = host_used_mib()
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(run_once, case)
        while not run.done():
            peak = max(peak, host_used_mib())
            time.sleep(0.01)
    return Cost(run.result() / 1000, peak - before)


def copy_through(cloche: Cloche, count: int, size: int) -> Cost:
    """Files in, copied, and out."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        given, out = Path(scratch, "given"), Path(scratch, "out")
        given.mkdir()
        for number in range(count):
            (given / str(number)).write_bytes(os.urandom(size))
        flags = ["--memory=2G", "--disk=1G", "--max-artifacts=20000", "--timeout=10m"]
        words = [*flags, f"--in={given}", f"--out={out}", "--", "cp", "-r", "given", "made"]
        costs = []
        for _ in range(REPEATS):
            costs.append(peak_cost(cloche.case("copy", "gvisor", *words)))
            if len(os.listdir(out / "made")) != count:
                raise RuntimeError("files are missing")
            shutil.rmtree(out)
        return median_cost(costs)


def keep_alive(cloche: Cloche, count: int) -> Cost:
    """Creating them one after another, and what the whole host then uses for them."""

    def command(*words: str) -> str:
        return subprocess.check_output([cloche.program, *words], env=cloche.env, text=True).strip()

    with cloche.serve("gvisor", "base", 0, "--min-free-memory=256M"):
        command("rm", command("create", "base"))
        time.sleep(3)
        before, began, made = host_used_mib(), time.perf_counter(), []
        try:
            for _ in range(count):
                made.append(command("create", "--timeout=1h", "base"))
            seconds = time.perf_counter() - began
            time.sleep(3)
            return Cost(seconds, host_used_mib() - before)
        finally:
            command("rm", *made)


def growth(cloche: Cloche) -> list[Growth]:
    return [
        Growth("1,000 files of 1 KiB", *(copy_through(cloche, n, 1024) for n in (1000, 10_000))),
        Growth("One file of 40 MiB", *(copy_through(cloche, 1, n << 20) for n in (40, 400))),
        Growth("30 live sandboxes", *(keep_alive(cloche, n) for n in (30, 300))),
    ]


def report(bench: Bench) -> None:
    bench.results.growth = growth(bench.pooled)
