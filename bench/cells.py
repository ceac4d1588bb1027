"""Cells on gVisor, through E2B's Python SDK."""

import json
from contextlib import ExitStack
from functools import partial

from e2b_code_interpreter import Sandbox
from product import Cloche
from sessions import Step, in_turn, serving
from setting import Bench
from timing import Summary, timed

LINE_COUNT = 10_000
PRINTING = f"for n in range({LINE_COUNT}): print(n)"
# Stock ipykernel over ZeroMQ, with all turned off that slows a short cell.
STOCK_KERNEL = {
    "display_name": "stock",
    "language": "python",
    "argv": [
        *("python3", "-m", "ipykernel_launcher", "-f", "{connection_file}"),
        "--HistoryManager.enabled=False",
        "--IPKernelApp.capture_fd_output=False",
        "--Kernel._execute_sleep=0",
    ],
}


def short_cell(sandbox: Sandbox, language: str = "python") -> float:
    return timed(lambda: int(sandbox.run_code("1+1", language).text or ""))


def first_cell() -> float:
    with Sandbox.create() as sandbox:
        return short_cell(sandbox)


def short_cells(builds: dict[str, Cloche], rounds: int) -> dict[str, Summary]:
    """A warm cell on a server of each build, on the first's stock ipykernel, and first cells."""
    with ExitStack() as servers:
        steps: dict[str, Step] = {}
        times: dict[str, Summary] = {}
        for name, cloche in builds.items():
            servers.enter_context(serving(cloche, "gvisor", "python"))
            times |= in_turn({f"first, {name}": first_cell}, max(3, rounds // 10), 2)
            sandbox = Sandbox.create(timeout=3600)
            if not steps:
                path = ".local/share/jupyter/kernels/stock/kernel.json"
                sandbox.files.write(path, json.dumps(STOCK_KERNEL))
                steps["stock"] = partial(short_cell, sandbox, "stock")
            steps[name] = partial(short_cell, sandbox)
        return times | in_turn(steps, rounds, 0.01)


def result(sandbox: Sandbox, megabytes: int) -> float:
    def fetch() -> None:
        if len(sandbox.run_code(f"'x' * {megabytes}_000_000").text or "") != megabytes * 10**6:
            raise RuntimeError("the result was cut short")

    elapsed = timed(fetch)
    sandbox.run_code("%reset -f out")  # IPython keeps results
    return elapsed


def output(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    def check(text: str) -> None:
        if text.count("\n") != LINE_COUNT:
            raise RuntimeError("lines were lost")

    with serving(cloche, "gvisor", "python"):
        sandbox = Sandbox.create(timeout=3600)

        def cell() -> None:
            check("".join(sandbox.run_code(PRINTING).logs.stdout))

        def command() -> None:
            # With Python's buffer, which is the quickest that a command can be.
            check(sandbox.commands.run(f"PYTHONUNBUFFERED= python3 -c '{PRINTING}'").stdout)

        steps: dict[str, Step] = {
            "cell": partial(timed, cell),
            "command": partial(timed, command),
            "4 MB": partial(result, sandbox, 4),
            "40 MB": partial(result, sandbox, 40),
        }
        return in_turn(steps, rounds, 0.1)


def report(bench: Bench) -> None:
    times = output(bench.pooled, max(3, bench.rounds // 5))
    bench.results.add_latency(
        "gvisor, a result of 40 MB", times["40 MB"], "4 MB", times["4 MB"], 12
    )
    name = f"gvisor, {LINE_COUNT:,} printed lines in a cell"
    bench.results.add_latency(name, times["cell"], "as a command", times["command"], 1.5)
