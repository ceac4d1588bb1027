"""Long-lived sandboxes, through the HTTP API and E2B's Python SDK, which must be importable."""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import baselines
from e2b_code_interpreter import Sandbox
from product import Cloche
from results import Footprint
from setting import Bench
from timing import Summary, run_once, summarise, timed

IDLE_COUNT = 300
START = json.dumps({"process": {"cmd": "/bin/true"}}).encode()
Step = Callable[[], float]  # returns milliseconds


@contextmanager
def serving(cloche: Cloche, tier: str, template: str, *flags: str) -> Iterator[str]:
    with cloche.serve(tier, template, 2, "--listen=127.0.0.1:0", "--min-free-memory=256M", *flags):
        lines = subprocess.check_output([cloche.program, "env"], env=cloche.env, text=True)
        for line in lines.splitlines():
            name, value = line.split()[1].split("=")
            os.environ[name] = value
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
        try:
            yield os.environ["E2B_API_URL"]
        finally:
            listing = subprocess.check_output([cloche.program, "ls", "--json"], env=cloche.env)
            for item in json.loads(listing):
                argv = [str(cloche.program), "rm", item["sandboxID"]]
                subprocess.run(argv, env=cloche.env, stdout=subprocess.DEVNULL, check=True)


def in_turn(steps: dict[str, Step], rounds: int, rest: float) -> dict[str, Summary]:
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + rounds):
        for name, step in steps.items():
            time.sleep(rest)
            samples[name].append(step())
    return {name: summarise(times[1:]) for name, times in samples.items()}


def create_and_run(command: str | None) -> float:
    began = time.perf_counter()
    sandbox = Sandbox.create("base")
    if command:
        sandbox.commands.run(command)
    elapsed = 1000 * (time.perf_counter() - began)
    sandbox.kill()
    return elapsed


def starts_and_commands(
    cloche: Cloche, runsc: Path, scratch: Path, rounds: int
) -> dict[str, Summary]:
    rootfs = cloche.rootfs("base")
    cold = baselines.runsc(runsc, baselines.bundle(scratch, rootfs, None, ["/bin/true"]))
    idle = baselines.bundle(scratch, rootfs, None, ["/bin/sleep", "3600"])
    with serving(cloche, "gvisor", "base") as url, baselines.runsc_exec(runsc, idle) as execute:
        sandbox = Sandbox.create("base", timeout=3600)
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        headers = {
            "E2b-Sandbox-Id": sandbox.sandbox_id,
            "X-Access-Token": str(sandbox._envd_access_token),
        }

        def command() -> None:
            connection.request(
                "POST", "/process.Process/Start", len(START).to_bytes(5) + START, headers
            )
            if b'"exitCode":0' not in connection.getresponse().read():
                raise RuntimeError("the command failed")

        steps = {
            "create": lambda: create_and_run("/bin/true"),
            "later": lambda: timed(lambda: sandbox.commands.run("/bin/true")),
            "run": lambda: run_once(cold),
            "command": lambda: timed(command),
            "exec": lambda: run_once(execute),
        }
        return in_turn(steps, rounds, 0.4)


def commands(builds: dict[str, Cloche], rounds: int) -> dict[str, Summary]:
    """The SDK's `commands.run`, on a server of each build."""
    with ExitStack() as servers:
        steps: dict[str, Step] = {}
        for name, cloche in builds.items():
            servers.enter_context(serving(cloche, "gvisor", "base"))
            sandbox = Sandbox.create("base", timeout=3600)
            steps[name] = partial(timed, partial(sandbox.commands.run, "/bin/true"))
        return in_turn(steps, rounds, 0.05)


def cells(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    with serving(cloche, "gvisor", "python") as url:
        sandbox = Sandbox.create()
        steps = {
            "cell": lambda: timed(lambda: int(sandbox.run_code("1+1").text or "")),
            "healthz": lambda: timed(
                lambda: sandbox._client.get(f"{url}/healthz").raise_for_status()
            ),
        }
        return in_turn(steps, rounds, 0.01)


def peak_mib(name: str) -> float:
    pid = subprocess.check_output(["pgrep", "-nx", name], text=True).strip()
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def transfers(cloche: Cloche, scratch: Path, rounds: int) -> tuple[dict[str, Summary], float]:
    """With the growth of the API's peak memory, from a transfer of 16 MiB to those of 1 GiB."""
    source = scratch / "gibibyte"
    with serving(cloche, "container", "base"):
        create = [str(cloche.program), "create", "--memory=2G", "--cpus=2"]
        sandbox = Sandbox.connect(
            subprocess.check_output(create, env=cloche.env, text=True).strip()
        )
        curl = "curl -sfo /dev/null -H Expect:"
        commands = {
            "up": f"{curl} -X POST -T {source} '{sandbox.upload_url('file')}'",
            "down": f"{curl} '{sandbox.download_url('file')}'",
            "cat": f"cat {source} | cat > /dev/null",
        }

        def step(command: str) -> Step:
            return lambda: timed(lambda: subprocess.run(command, shell=True, check=True))

        steps = {name: step(command) for name, command in commands.items()}
        source.write_bytes(os.urandom(2**24))
        in_turn(steps, 1, 0)
        before = peak_mib("cloche-api")
        source.write_bytes(source.read_bytes() * 64)
        return in_turn(steps, rounds, 0), peak_mib("cloche-api") - before


def crowd(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    with serving(cloche, "gvisor", "base"):
        times = in_turn({"alone": lambda: create_and_run(None)}, rounds, 0.5)
        idle = [Sandbox.create("base", timeout=3600) for _ in range(IDLE_COUNT)]
        times |= in_turn({"crowded": lambda: create_and_run(None)}, rounds, 0.5)
        for sandbox in idle:
            sandbox.commands.run("true")
        return times


def report(bench: Bench) -> None:
    rounds = max(3, bench.rounds // 4)
    times = starts_and_commands(bench.pooled, bench.runsc, bench.scratch, rounds)
    name = "gvisor, SDK create and first command"
    bench.results.add_latency(name, times["create"], "a later command", times["later"], 1.5)
    bench.results.add_latency(name, times["create"], "runsc run", times["run"], None)
    bench.results.add_latency(
        "gvisor, a command over HTTP", times["command"], "runsc exec", times["exec"], 0.4
    )
    times = cells(bench.pooled, bench.rounds)
    bench.results.add_latency(
        'gvisor, run_code("1+1")', times["cell"], "/healthz", times["healthz"], 3
    )
    times, growth = transfers(bench.pooled, bench.scratch, max(3, rounds // 5))
    for way in "up", "down":
        bench.results.add_latency(
            f"container, 1 GiB {way}", times[way], "cat through a pipe", times["cat"], 3.33
        )
    bench.results.memory.append(
        Footprint("growth of the API over those transfers", round(growth, 1), 2)
    )
    times = crowd(bench.pooled, rounds)
    bench.results.add_latency(
        f"gvisor, SDK create beside {IDLE_COUNT} idle",
        times["crowded"],
        "beside none",
        times["alone"],
        1.5,
    )
