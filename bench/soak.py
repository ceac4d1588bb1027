"""Many runs at once through one server, with hostile ones among them. Every result is checked."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from product import Cloche
from results import Soak
from setting import Bench

AT_ONCE = 16
HOSTILE_EVERY = 20
FIRST_JAIL_ID = 0x70000000
# It prints nothing else unless an earlier run has left a file.
HONEST = 'ls -A /tmp; ls -A; read -r a < given; read -r b; echo "$a$b" | tee made /tmp/made'
# A command, its flags, and the limit that must stop it.
HOSTILE = [
    ("tail /dev/zero", ["--memory=64M"], "memory"),
    ("while :; do :; done", ["--timeout=300ms"], "timeout"),
    ("head -c 64M /dev/zero > big", ["--disk=4M"], "disk"),
    ("head -c 16M /dev/zero", ["--max-output=1K"], "output"),
    ("while :; do sleep 600 & done", ["--pids=16"], "pids"),
]


def run(cloche: Cloche, tier: str, words: list[str], text: str = "") -> dict[str, object]:
    argv = cloche.case("", tier, "--json", "--timeout=10m", *words).argv()
    done = subprocess.run(argv, env=cloche.env, input=text.encode(), capture_output=True)
    result: dict[str, object] = json.loads(done.stdout)
    return result


def is_right(cloche: Cloche, tier: str, number: int) -> bool:
    if number % HOSTILE_EVERY == 0:
        script, flags, limit = HOSTILE[number // HOSTILE_EVERY % len(HOSTILE)]
        result = run(cloche, tier, [*flags, "--", "sh", "-c", script])
        right = result.get("limits_reached") == [limit] and "error" not in result
    else:
        first, second = secrets.token_hex(8), secrets.token_hex(8)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "given").write_text(f"{first}\n")
            flags = [f"--in={folder}/given", f"--out={folder}"]
            result = run(cloche, tier, [*flags, "--", "sh", "-c", HONEST], f"{second}\n")
            made = Path(folder, "made")
            right = (
                (result["exit_code"], result.get("stdout")) == (0, f"given\n{first}{second}\n")
                and made.exists()
                and made.read_text() == f"{first}{second}\n"
            )
    if not right:
        print(f"wrong: {result}", file=sys.stderr)
    return right


def traces() -> set[str]:
    found = set(Path("/proc/self/mountinfo").read_text().splitlines())
    found |= set(map(str, Path("/sys/fs/cgroup").rglob("cloche-" + "[0-9a-f]" * 16)))
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name = (entry / "comm").read_text()
            if entry.stat().st_uid >= FIRST_JAIL_ID or name.startswith("cloche"):
                found.add(entry.name)
    return found


def server_at_rest(cloche: Cloche, pid: int) -> tuple[int, int]:
    cloche.settle()
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]), len(os.listdir(f"/proc/{pid}/fd"))


def soak(cloche: Cloche, tier: str, runs: int) -> Soak:
    before, wrong, samples = traces(), 0, []
    with cloche.serve(tier, "base", 4) as pid, ThreadPoolExecutor(AT_ONCE) as threads:
        began = time.perf_counter()
        for numbers in range(runs // 10), range(runs // 10, runs):
            wrong += sum(threads.map(lambda n: not is_right(cloche, tier, n), numbers))
            samples.append(server_at_rest(cloche, pid))
        seconds = round(time.perf_counter() - began, 1)
    kib, descriptors = ((samples[0][i], samples[1][i]) for i in (0, 1))
    hostile = len(range(0, runs, HOSTILE_EVERY))
    return Soak(tier, runs, hostile, wrong, seconds, kib, descriptors, len(traces() - before))


def report(bench: Bench) -> None:
    for tier, runs in ("container", 100), ("gvisor", 20), ("microvm", 2):
        bench.results.soak.append(soak(bench.pooled, tier, runs * bench.rounds))
