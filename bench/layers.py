"""Many templates on one base, and building one of them again."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from e2b import Sandbox, Template
from product import Cloche
from results import Footprint
from sessions import Step, in_turn, serving
from setting import Bench
from timing import Summary, timed

MB = 1_000_000
REST_SECONDS = 0.1  # for the last sandbox's teardown


def new_context(scratch: Path) -> Path:
    context = Path(tempfile.mkdtemp(dir=scratch))
    (context / "Dockerfile").write_text("FROM base\nWORKDIR /app\nCOPY data .\n")
    (context / "data").write_bytes(os.urandom(MB))
    return context


def output(cloche: Cloche, *words: str) -> str:
    done = subprocess.run(
        [cloche.program, *words], env=cloche.env, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout.strip()


def build(cloche: Cloche, context: Path, name: str) -> None:
    output(cloche, "template", "build", "--isolation=gvisor", f"--file={context}/Dockerfile", name)


def bytes_used(cloche: Cloche) -> int:
    return int(subprocess.check_output(["du", "-sB1", cloche.home]).split()[0])


def create(template: str, **options: Any) -> float:
    made: list[Sandbox] = []
    elapsed = timed(lambda: made.append(Sandbox.create(template, **options)))
    made[0].kill()
    return elapsed


def crowd(
    cloche: Cloche, scratch: Path, count: int, rounds: int
) -> tuple[dict[str, Summary], float]:
    """Creates from each of `count` templates in turn, and from a single one. With what each of the
    many takes on disk, the builds' cache included, in MiB."""
    many, one = cloche.twin(scratch), cloche.twin(scratch)
    names = [f"app-{number}" for number in range(count)]
    before = bytes_used(many)
    with ThreadPoolExecutor(os.cpu_count()) as builders:
        list(builders.map(lambda name: build(many, new_context(scratch), name), names))
    each_mib = (bytes_used(many) - before) / count / (1 << 20)
    build(one, new_context(scratch), names[0])

    def step(home: Cloche, choices: list[str]) -> Step:
        url = servers.enter_context(serving(home, "gvisor", "base"))
        options = {"api_url": url, "sandbox_url": url, "api_key": os.environ["E2B_API_KEY"]}
        turn = cycle(choices)
        return lambda: create(next(turn), **options)

    with ExitStack() as servers:
        steps = {"many": step(many, names), "one": step(one, names[:1])}
        return in_turn(steps, rounds, REST_SECONDS), each_mib


def rebuilds(cloche: Cloche, scratch: Path, rounds: int) -> dict[str, Summary]:
    """Of a template that runs a step too, from the command line and from the SDK."""
    context = new_context(scratch)
    with (context / "Dockerfile").open("a") as dockerfile:
        dockerfile.write("RUN sha256sum data > sum\n")
    definition = Template(file_context_path=context).from_template("base")
    steps = definition.copy("data", "data").run_cmd("sha256sum data > sum")

    def create_by_command() -> float:
        made: list[str] = []
        elapsed = timed(lambda: made.append(output(cloche, "create", "by-command")))
        output(cloche, "rm", *made)
        return elapsed

    with serving(cloche, "gvisor", "base"):
        cases: dict[str, Step] = {  # the first round, which is not counted, builds them
            "command's build": partial(timed, partial(build, cloche, context, "by-command")),
            "command's create": create_by_command,
            "SDK's build": partial(timed, partial(Template.build, steps, "by-sdk")),
            "SDK's create": partial(create, "by-sdk"),
        }
        return in_turn(cases, rounds, REST_SECONDS)


def report(bench: Bench) -> None:
    count, rounds = 5 * bench.rounds, max(5, bench.rounds // 3)
    times, each_mib = crowd(bench.pooled, bench.scratch, count, rounds)
    name = f"gvisor, SDK create among {count} templates"
    bench.results.add_latency(name, times["many"], "with one", times["one"], 1.2)
    name = f"disk for each of {count} templates that add 1 MB to base"
    bench.results.memory.append(Footprint(name, round(each_mib, 2), 1.9))  # which is 2 MB

    times = rebuilds(bench.pooled.twin(bench.scratch), bench.scratch, rounds)
    for way in "command", "SDK":
        rebuild, create = times[f"{way}'s build"], times[f"{way}'s create"]
        name = f"gvisor, a rebuild with nothing changed, by the {way}"
        bench.results.add_latency(name, rebuild, "a create from it", create, 2)
