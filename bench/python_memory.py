"""What one more gVisor `python` sandbox costs the host, in a pool or as a fork."""

import time

from e2b_code_interpreter import Sandbox
from forks import FIRST_CELL, MANY, ask
from product import MEMORY_FIELDS, Cloche, host_used_mib
from results import Footprint
from sessions import serving
from setting import Bench

SPARES = 20
# With the page cache, so that a file counts as saved only if the sandboxes really share it.
FIELDS = {*MEMORY_FIELDS, "Cached"} - {"Shmem"}  # Cached includes Shmem


def used_mib() -> float:
    time.sleep(2)  # for pages that are loaded, and files that are freed, in the background
    return host_used_mib(FIELDS)


def with_pool(cloche: Cloche, size: int) -> float:
    with cloche.serve("gvisor", "python", size):
        return used_mib()


def each_fork(cloche: Cloche) -> float:
    with serving(cloche, "gvisor", "python"):
        parent = Sandbox.create(timeout=3600)
        parent.run_code(FIRST_CELL)
        ask(parent.fork()[0])  # reads the runtime's copy into the page cache
        before = used_mib()
        for copy in parent.fork(count=MANY):
            ask(copy)
        return (used_mib() - before) / MANY


def report(bench: Bench) -> None:
    cloche = bench.pooled
    with_pool(cloche, 1)  # makes the snapshot, and reads all that is shared
    empty, one, many = (with_pool(cloche, size) for size in (0, 1, 1 + SPARES))
    heaps = cloche.home.glob("templates/python/snapshots/*/state/heap-v1.img")
    shared = max(heap.stat().st_size for heap in heaps) / (1 << 20)
    for case, mib, target in (
        (f"each of {MANY} forks of a python sandbox that has run a cell", each_fork(cloche), 110),
        ("idle pooled python sandbox", (many - one) / SPARES, 40),
        ("the one of a python pool that has rehearsed the next run", one - empty, None),
        ("the heap that all python sandboxes share, once", shared, None),
    ):
        bench.results.memory.append(Footprint(f"gvisor, {case}", round(mib, 1), target))
