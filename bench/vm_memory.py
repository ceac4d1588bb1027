"""The host's memory behind microVMs that are forked, and that free their own. Prints one line of
JSON, in MiB and seconds.

    vm_memory.py BUILD_FOLDER STATE_FOLDER

Each figure is the kernel's count for the engine's process, in which the guest's RAM lies.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from product import Cloche

FORKS = 4
HELD_MIB = 128
PATIENCE_SECONDS = 35  # Linux takes about half a minute to report all that is free

# Holds data, and reads all of it for each order. "thin" first frees three of every four 128 KiB.
HOLDER = f"""
import mmap, os, zlib
piece = os.urandom(128 << 10)
data = mmap.mmap(-1, {HELD_MIB} << 20, mmap.MAP_PRIVATE)
for _ in range(len(data) // len(piece)):
    data.write(piece)
while (order := open("ask").read().strip()) != "exit":
    if order == "thin":
        for start in range(0, len(data), 4 * len(piece)):
            data.madvise(mmap.MADV_DONTNEED, start, 3 * len(piece))
    with open("told", "w") as told:
        print(zlib.crc32(data), file=told)
open("told", "w")
"""


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]


def engines(server: int) -> set[int]:
    names = {
        pid: Path(f"/proc/{pid}/comm").read_text()
        for keeper in children(server)
        for pid in children(keeper)
    }
    return {pid for pid, name in names.items() if name.startswith(("cloche-vmm", "qemu"))}


def mib(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def watch(pid: int) -> list[float]:
    """Its anonymous memory, once a second."""
    samples = []
    for _ in range(PATIENCE_SECONDS):
        samples.append(mib(pid, "Anonymous"))
        time.sleep(1)
    return samples


def measure(cloche: Cloche, server: int, sandboxes: list[str]) -> dict[str, float]:
    """Adds to `sandboxes` those that it makes."""

    def output(*words: str) -> str:
        return subprocess.check_output([cloche.program, *words], env=cloche.env, text=True).strip()

    def hold(sandbox: str) -> str:
        script = 'mkfifo -m 600 ask told 2>&-; python3 -c "$0" >/dev/null 2>&1 &'
        output("exec", sandbox, "sh", "-c", script, HOLDER)
        return ask(sandbox, "sum")

    def ask(sandbox: str, order: str) -> str:
        return output("exec", sandbox, "sh", "-c", f"echo {order} > ask; cat told")

    parent = output("create", "--timeout=1h", "base")
    sandboxes.append(parent)
    (engine,) = engines(server)
    output("exec", parent, "python3", "-c", "import mmap, zlib")
    idle = mib(engine, "Anonymous")
    checksum = hold(parent)
    held = mib(engine, "Anonymous") - idle

    forks = output("fork", f"--count={FORKS}", parent).split()
    sandboxes += forks
    if [ask(fork, "sum") for fork in forks] != [checksum] * FORKS:
        raise RuntimeError("a fork has other data than its parent")
    theirs = engines(server) - {engine}
    found = {
        "held": held,
        "fork_resident": sum(mib(pid, "Rss") for pid in theirs) / FORKS,
        "fork_own": sum(mib(pid, "Anonymous") for pid in theirs) / FORKS,
    }

    ask(parent, "exit")
    kept = [sample - idle for sample in watch(engine)]
    found["kept"] = kept[-1]
    found["seconds"] = sum(sample > kept[-1] + 1 for sample in kept)  # until it has settled
    hold(parent)
    ask(parent, "thin")
    found["kept_of_thinned"] = watch(engine)[-1] - idle
    return {name: round(value, 1) for name, value in found.items()}


def main() -> None:
    cloche = Cloche(Path(sys.argv[1], "cloche"), Path(sys.argv[2]))
    sandboxes: list[str] = []

    with cloche.serve("microvm", "base", 0) as server:
        try:
            print(json.dumps(measure(cloche, server, sandboxes)))
        finally:
            subprocess.run([cloche.program, "rm", *sandboxes], env=cloche.env, check=False)


if __name__ == "__main__":
    main()
