"""Calls to `cloche mcp --patch`, in a large project and in an empty one."""

import itertools
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from product import QUIET_SECONDS, Cloche
from sessions import in_turn
from setting import Bench
from timing import Summary, timed

FILE_COUNT = 15_000
FILES_IN_A_FOLDER = 10


def make_project(folder: Path, file_count: int) -> None:
    """Git ignores none of its files, so a change to any of them would count."""
    folder.mkdir(parents=True)
    (folder / ".gitignore").write_text(".venv/\n*.log\n")
    for number in range(file_count):
        package = number // FILES_IN_A_FOLDER
        path = folder / f"src/part{package // 50}/package{package}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 64)


class Client:
    def __init__(self, server: subprocess.Popen[str], patch: Path) -> None:
        self.server, self.patch = server, patch
        self.numbers = itertools.count()

    def call(self, tool: str, **arguments: str) -> float:
        params = {"name": tool, "arguments": arguments}
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

        def ask() -> None:
            assert self.server.stdin and self.server.stdout
            print(line, file=self.server.stdin, flush=True)
            result = json.loads(self.server.stdout.readline())["result"]
            if result.get("isError"):
                raise RuntimeError(f"{tool} failed: {result}")

        return timed(ask)

    def command(self) -> float:
        return self.call("run_command", command="true")

    def write(self) -> float:
        """The patch must have the change by the time of the reply."""
        text = f"edit {next(self.numbers)}\n"
        elapsed = self.call("write_file", path="project/main.py", content=text)
        if f"+{text}" not in self.patch.read_text():
            raise RuntimeError("the patch is not current")
        return elapsed


@contextmanager
def connect(cloche: Cloche, folder: Path, file_count: int) -> Iterator[Client]:
    make_project(folder / "project", file_count)
    argv = [str(cloche.program), "mcp", "--isolation=gvisor", "--in=project", "--patch=patch"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, cwd=folder, env=cloche.env, stdin=pipe, stdout=pipe, text=True
    ) as server:
        client = Client(server, folder / "patch")
        for _ in range(3):  # the sandbox starts, and its files are looked through once
            client.command()
        yield client


def calls(cloche: Cloche, scratch: Path, rounds: int) -> dict[str, dict[str, Summary]]:
    steps: dict[str, Callable[[Client], float]] = {
        "run_command": Client.command,
        "write_file": Client.write,
    }
    with (
        connect(cloche, scratch / "large", FILE_COUNT) as large,
        connect(cloche, scratch / "empty", 0) as empty,
    ):
        return {
            name: in_turn(
                {"large": partial(step, large), "empty": partial(step, empty)},
                rounds,
                QUIET_SECONDS,
            )
            for name, step in steps.items()
        }


def report(bench: Bench) -> None:
    for call, times in calls(bench.alone, bench.scratch, bench.rounds).items():
        name = f"gvisor, MCP's {call} among {FILE_COUNT:,} files"
        bench.results.add_latency(name, times["large"], "in an empty project", times["empty"], 2)
