"""100 MB of a command's output and input, in a long-lived sandbox and in a throwaway one."""

import base64
import json
import shlex
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from e2b_code_interpreter import Sandbox
from product import Cloche
from sessions import in_turn, serving
from setting import Bench
from timing import Summary, timed

BYTES = 100_000_000
ENCODED_BYTES = 4 * -(-BYTES // 3)
SOURCE = f"dd if=/dev/zero bs={BYTES // 100} count=100 status=none"  # which costs next to nothing


def count(cloche: Cloche, pipeline: str, is_right: Callable[[int], bool]) -> float:
    """Times a pipeline that ends in `wc -c`."""

    def run() -> None:
        argv = ["bash", "-o", "pipefail", "-c", pipeline]
        counted = int(subprocess.check_output(argv, env=cloche.env, stdin=subprocess.DEVNULL))
        if not is_right(counted):
            raise RuntimeError(f"{pipeline} gave {counted} bytes")

    return timed(run)


def start_by_curl(url: str, sandbox: Sandbox, scratch: Path) -> list[str]:
    """The request that the SDKs send for a command, less their login shell."""
    program, *arguments = SOURCE.split()
    message = json.dumps({"process": {"cmd": program, "args": arguments}}).encode()
    body = scratch / "start"
    body.write_bytes(len(message).to_bytes(5) + message)
    return [
        *("curl", "--silent", "--fail", "--data-binary", f"@{body}"),
        "-HContent-Type: application/connect+json",
        f"-HE2b-Sandbox-Id: {sandbox.sandbox_id}",
        f"-HX-Access-Token: {sandbox._envd_access_token}",
        f"{url}/process.Process/Start",
    ]


def check_events(stream: bytes) -> None:
    events, start = [], 0
    while start < len(stream):
        end = start + 5 + int.from_bytes(stream[start + 1 : start + 5])
        events.append(json.loads(stream[start + 5 : end]).get("event", {}))
        start = end
    output = b"".join(base64.b64decode(each["data"]["stdout"]) for each in events if "data" in each)
    if output != bytes(BYTES) or events[-2]["end"]["exitCode"] != 0:
        raise RuntimeError("the stream did not hold the command's output")


def measure(cloche: Cloche, tier: str, scratch: Path, rounds: int) -> dict[str, Summary]:
    with serving(cloche, tier, "base") as url:
        sandbox = Sandbox.create("base", timeout=3600)
        curl = start_by_curl(url, sandbox, scratch)
        check_events(subprocess.check_output(curl))
        program = shlex.quote(str(cloche.program))
        run = f"{program} run --isolation={tier} --max-output={BYTES + 1} --"
        execute = f"{program} exec {sandbox.sandbox_id} --"
        whole = BYTES.__eq__
        pipelines: dict[str, tuple[str, Callable[[int], bool]]] = {
            "run": (f"{run} {SOURCE} | wc -c", whole),
            "exec": (f"{execute} {SOURCE} | wc -c", whole),
            "run, in": (f"{SOURCE} | {run} wc -c", whole),
            "exec, in": (f"{SOURCE} | {execute} wc -c", whole),
            "curl": (f"{shlex.join(curl)} | wc -c", ENCODED_BYTES.__lt__),
            "base64": (f"{SOURCE} | base64 --wrap=0 | wc -c", ENCODED_BYTES.__eq__),
        }
        steps = {name: partial(count, cloche, *each) for name, each in pipelines.items()}
        return in_turn(dict(steps), rounds, 0.3)  # by when the pool has refilled


def report(bench: Bench) -> None:
    for tier, target in ("container", 2), ("gvisor", None):
        times = measure(bench.pooled, tier, bench.scratch, max(3, bench.rounds // 6))
        add = bench.results.add_latency
        add(f"{tier}, 100 MB of output through exec", times["exec"], "run", times["run"], target)
        name = f"{tier}, the same through the SDK's protocol"
        add(name, times["curl"], "base64 through a pipe", times["base64"], target)
        name = f"{tier}, 100 MB of input through exec"
        add(name, times["exec, in"], "run", times["run, in"], None)
