"""Forking, pausing and resuming a `python` sandbox that has run a cell, through E2B's SDK."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import baselines
from e2b_code_interpreter import Sandbox
from sessions import in_turn, serving
from setting import Bench
from timing import run_once, timed

MANY = 10
AT_ONCE = len(os.sched_getaffinity(0)) + 1  # as the server starts them
FIRST_CELL, NEXT_CELL, ANSWER = "kept = 41", "kept + 1", "42"
# What the template has loaded, in one process that runs each line of its input as a cell.
INTERPRETER = """
import io, sys
import matplotlib.pyplot as plt
import pandas as pd
from IPython.core.interactiveshell import InteractiveShell
pd.read_csv(io.StringIO("a,b\\n1,2\\n3,4")).plot()
plt.savefig(io.BytesIO(), format="png")
shell = InteractiveShell.instance(ipython_dir="/tmp")
answers, sys.stdout = sys.stdout, io.StringIO()
for line in sys.stdin:
    print(shell.run_cell(line).result, file=answers, flush=True)
"""


class RawInterpreter:
    """INTERPRETER under runsc, with the defaults of baselines.runsc()."""

    def __init__(self, runsc: Path, bundle: Path, *command: str) -> None:
        *self.runsc, _, bundle_flag, self.name = baselines.runsc(runsc, bundle).argv()
        argv = [*self.runsc, *command, bundle_flag, self.name]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def run(self, cell: str) -> str:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{cell}\n")
        return self.process.stdout.readline().strip()

    def save(self, folder: Path) -> None:
        flags = ["--leave-running", "--compression=none", f"--image-path={folder}"]
        subprocess.run([*self.runsc, "checkpoint", *flags, self.name], check=True)

    def end(self) -> None:
        self.process.communicate()


def check(answer: str | None) -> None:
    if answer != ANSWER:
        raise RuntimeError(f"a copy has answered {answer}")


def ask(sandbox: Sandbox | Exception) -> None:
    if isinstance(sandbox, Exception):
        raise sandbox
    check(sandbox.run_code(NEXT_CELL).text)


@contextmanager
def raw_parent(runsc: Path, bundle: Path) -> Iterator[RawInterpreter]:
    parent = RawInterpreter(runsc, bundle, "run")
    try:
        parent.run(FIRST_CELL)
        yield parent
    finally:
        parent.end()


def raw_fork(runsc: Path, bundle: Path, parent: RawInterpreter, count: int) -> float:
    def restore(_: int) -> RawInterpreter:
        copy = RawInterpreter(runsc, bundle, "restore", f"--image-path={bundle}/saved")
        check(copy.run(NEXT_CELL))
        return copy

    began = time.perf_counter()
    parent.save(bundle / "saved")
    with ThreadPoolExecutor(AT_ONCE) as threads:
        copies = list(threads.map(restore, range(count)))
    elapsed = 1000 * (time.perf_counter() - began)
    for copy in copies:
        copy.end()
    shutil.rmtree(bundle / "saved")
    return elapsed


def fork(parent: Sandbox, count: int) -> float:
    """Until every copy has answered."""
    began = time.perf_counter()
    copies = parent.fork(count=count)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(ask, copies))
    elapsed = 1000 * (time.perf_counter() - began)
    for copy in copies:
        assert isinstance(copy, Sandbox)
        copy.kill()
    return elapsed


def report(bench: Bench) -> None:
    bundle = partial(baselines.bundle, bench.scratch, bench.pooled.rootfs("python"), None)
    cold = baselines.runsc(bench.runsc, bundle(["/bin/true"]))
    raw = bundle(["env", "MPLCONFIGDIR=/tmp", "python3", "-c", INTERPRETER])

    with serving(bench.pooled, "gvisor", "python"), raw_parent(bench.runsc, raw) as other:
        parent, paused = (Sandbox.create(timeout=3600) for _ in range(2))
        for sandbox in parent, paused:
            sandbox.run_code(FIRST_CELL)
        steps = {
            "cold": lambda: run_once(cold),
            "raw": lambda: raw_fork(bench.runsc, raw, other, 1),
            "raw many": lambda: raw_fork(bench.runsc, raw, other, MANY),
            "one": lambda: fork(parent, 1),
            "many": lambda: fork(parent, MANY),
            "pause": lambda: timed(paused.pause),
            "resume": lambda: timed(lambda: ask(paused.connect(timeout=3600))),
        }
        times = in_turn(steps, max(3, bench.rounds // 5), 0.3)

    for case, ours, name, baseline, target in (
        ("a fork, until it answers", "one", "runsc run", "cold", 4),
        ("a fork, until it answers", "one", "runsc checkpoint and restore", "raw", 1.2),
        (f"{MANY} forks in one request", "many", "one", "one", 4),
        (f"{MANY} restores by runsc alone", "raw many", "one", "raw", None),
        ("a pause", "pause", "runsc run", "cold", 4),
        ("a resume and a cell", "resume", "runsc run", "cold", 2.5),
    ):
        bench.results.add_latency(f"gvisor, {case}", times[ours], name, times[baseline], target)
