"""A cluster's figures. scripts/trial runs this, with cloche's path and a number of rounds.

Prints one JSON object. The baseline is a lone server on the same machine, without TLS.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from e2b_code_interpreter import Sandbox
from product import Cloche
from sessions import create_and_run, in_turn, serving
from timing import timed

CREATES = 300
VARIABLES = ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY", "E2B_DOMAIN"]


def latencies(cloche: Cloche, rounds: int) -> dict[str, object]:
    def step(variables: dict[str, str]) -> float:
        os.environ.update(variables)
        return create_and_run("/bin/true")

    gateway = {name: os.environ[name] for name in VARIABLES}
    with serving(cloche, "gvisor", "base"):
        direct = {name: os.environ[name] for name in VARIABLES}
        steps = {"gateway": lambda: step(gateway), "direct": lambda: step(direct)}
        times = in_turn(steps, rounds, 0.4)
    os.environ.update(gateway)
    return {name: asdict(summary) for name, summary in times.items()}


def available_mib() -> float:
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) / 1024


def pids_of(name: str) -> list[str]:
    return subprocess.run(["pgrep", "-x", name], capture_output=True, text=True).stdout.split()


def drain_and_kill_gateway() -> None:
    clients = json.loads(subprocess.check_output(["nomad", "node", "status", "-json"]))
    last = next(client["ID"] for client in clients if client["Name"] == "n3")
    command = ["nomad", "node", "drain", "-enable", "-yes", "-detach", last]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    os.kill(int(pids_of("cloche-gateway")[0]), signal.SIGKILL)
    while len(pids_of("cloche-api")) > 2 or not pids_of("cloche-gateway"):
        time.sleep(0.1)


def still_has_note(sandbox: Sandbox) -> bool:
    try:
        return bool(sandbox.files.read("note") == sandbox.sandbox_id)
    except Exception as error:
        print(error, file=sys.stderr)
        return False


def create_with_note(_: int) -> Sandbox:
    sandbox = Sandbox.create("base", timeout=3600)
    sandbox.files.write("note", sandbox.sandbox_id)
    return sandbox


def fleet() -> dict[str, object]:
    before, began = available_mib(), time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        sandboxes = list(pool.map(create_with_note, range(CREATES)))
    seconds, mib = time.monotonic() - began, before - available_mib()
    # An id begins with its first node's name.
    counts = sorted(Counter(sandbox.sandbox_id[:4] for sandbox in sandboxes).values())
    drain_ms = timed(drain_and_kill_gateway)
    time.sleep(1)
    return {
        "creates on each node": counts,
        "spread, % of the mean (target 20)": round(100 * (counts[-1] - counts[0]) * 3 / CREATES),
        "creates per second": round(CREATES / seconds, 1),
        "MiB for each idle sandbox": round(mib / CREATES, 1),
        "seconds to drain a node": round(drain_ms / 1000, 1),
        "lost to that and a gateway's kill (target 0)": sum(
            not still_has_note(sandbox) for sandbox in sandboxes
        ),
    }


if __name__ == "__main__":
    program = Cloche(Path(sys.argv[1]), Path(os.environ["CLOCHE_HOME"]))
    print(json.dumps({**latencies(program, int(sys.argv[2])), "fleet": fleet()}))
