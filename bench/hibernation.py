"""Many idle sandboxes under --hibernate-after: what they cost the host, and how fast they wake."""

import http.client
import json
import os
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import baselines
from product import host_used_mib
from results import Footprint
from sessions import in_turn, serving
from setting import Bench
from timing import run_once, timed

SANDBOXES_PER_ROUND = 50
TARGET_MIB_EACH = 2048 / 2000
AWAKE_MAX = 20  # creates wait for hibernations beyond this
CLIENTS = 2
PATIENCE_SECONDS = 120


def request(method: str, path: str, body: object = None, sandbox: str = "") -> bytes:
    """Not by the SDK, whose 2,000 clients would count as the host's memory."""
    headers = {"X-API-Key": os.environ["E2B_API_KEY"]}
    headers |= {"E2b-Sandbox-Id": sandbox} if sandbox else {}
    address = os.environ["E2B_API_URL"].removeprefix("http://")
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request(method, path, json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{method} {path}: {answer!r}")
    return answer


def count_in(state: str) -> int:
    (count,) = re.findall(rf'state="{state}"}} (\d+)', request("GET", "/metrics").decode())
    return int(count)


def wait_for_awake(most: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while count_in("running") > most:
        if time.monotonic() > deadline:
            raise RuntimeError("the sandboxes were not hibernated")
        time.sleep(0.1)


def create(_: int) -> tuple[str, float]:
    """One that has run a command. With the host's memory just then."""
    wait_for_awake(AWAKE_MAX)
    sandbox = json.loads(request("POST", "/sandboxes", {"timeout": 7200}))["sandboxID"]
    command = ["sh", "-c", "printf $E2B_SANDBOX_ID > note"]
    request("POST", f"/cloche/v1/sandboxes/{sandbox}/exec", {"command": command})
    return sandbox, host_used_mib()


def saved_files(home: Path, sandbox: str) -> list[Path]:
    with closing(sqlite3.connect(f"file:{home}/state.db?mode=ro", uri=True)) as database:
        (text,) = database.execute("SELECT doc FROM sandboxes WHERE id = ?", [sandbox]).fetchone()
    record = json.loads(text)
    folder = home / "images" / record["image"] / "saved" / record["saved"]["folder"]
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def wake(sandbox: str) -> float:
    """Until it has given a file. It is then killed, so that its next save disturbs nothing."""

    def read() -> None:
        if request("GET", "/files?path=note", sandbox=sandbox).decode() != sandbox:
            raise RuntimeError("a sandbox woke without its file")

    elapsed = timed(read)
    request("DELETE", f"/sandboxes/{sandbox}")
    return elapsed


def report(bench: Bench) -> None:
    cloche, count = bench.pooled, SANDBOXES_PER_ROUND * bench.rounds
    bundle = baselines.bundle(bench.scratch, cloche.rootfs("base"), None, ["/bin/true"])
    cold = baselines.runsc(bench.runsc, bundle)
    with (
        serving(cloche, "gvisor", "base", "--hibernate-after=200ms"),
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        before = host_used_mib()
        made = dict(clients.map(create, range(count)))
        wait_for_awake(0)
        time.sleep(2)  # for the kernel to free what the last ones used
        growth, peak = host_used_mib() - before, max(made.values()) - before
        if count_in("hibernated") != count:
            raise RuntimeError("some sandboxes were lost")
        blocks = sum(path.stat().st_blocks for path in saved_files(cloche.home, next(iter(made))))

        # Ids are random, so this takes old and new alike.
        left = sorted(made)

        def wake_from_disk() -> float:
            evict(saved_files(cloche.home, left[-1]))
            return wake(left.pop())

        steps = {
            "cached": lambda: wake(left.pop()),
            "evicted": wake_from_disk,
            "run": lambda: run_once(cold),
        }
        times = in_turn(steps, max(10, bench.rounds), 0.1)
        list(clients.map(lambda sandbox: request("DELETE", f"/sandboxes/{sandbox}"), left))

    case, target = f"gvisor, {count:,} hibernated base sandboxes", TARGET_MIB_EACH * count
    bench.results.memory += [
        Footprint(case, round(growth, 1), round(target)),
        Footprint("the most while they were being made", round(peak, 1), None),
        Footprint("disk for each of them", round(blocks * 512 / 2**20, 1), None),
    ]
    for step, name in ("cached", "waking one of them"), ("evicted", "the same, read from disk"):
        bench.results.add_latency(f"gvisor, {name}", times[step], "runsc run", times["run"], 2)
