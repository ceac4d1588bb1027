"""Pausing a sandbox that has much on its disk, beside what those bytes must cost anyway."""

import os
import subprocess
from pathlib import Path

from product import Cloche
from sessions import in_turn, serving
from setting import Bench
from timing import Summary, timed

MEBIBYTES = 2048
WRITE = f"""
import os
block = os.urandom(1 << 20)
with open("big", "wb") as file:
    for _ in range({MEBIBYTES}):
        file.write(block)
    os.fsync(file.fileno())
"""


def pauses(cloche: Cloche, tier: str, scratch: Path, rounds: int) -> dict[str, Summary]:
    def output(*words: str) -> str:
        return subprocess.check_output([cloche.program, *words], env=cloche.env, text=True).strip()

    def pause(source: str) -> float:
        sandbox = output("create", "base")
        output("exec", sandbox, "python3", "-c", source)
        os.sync()
        elapsed = timed(lambda: output("pause", sandbox))
        output("rm", sandbox)
        return elapsed

    def copy() -> float:
        subprocess.run(["python3", "-c", WRITE], cwd=scratch, check=True)
        os.sync()
        command = ["dd", "if=big", "of=copy", "bs=1M", "conv=fsync", "status=none"]
        elapsed = timed(lambda: subprocess.run(command, cwd=scratch, check=True))
        for name in "big", "copy":
            (scratch / name).unlink()
        return elapsed

    steps = {"full": lambda: pause(WRITE), "baseline": lambda: pause("pass") + copy()}
    with serving(cloche, tier, "base"):
        return in_turn(steps, rounds, 1)


def report(bench: Bench) -> None:
    for tier in "gvisor", "microvm":
        times = pauses(bench.pooled, tier, bench.scratch, max(3, bench.rounds // 20))
        baseline = "an empty pause and a synced copy"
        bench.results.add_latency(
            f"{tier}, a pause with 2 GiB on disk", times["full"], baseline, times["baseline"], 2
        )
