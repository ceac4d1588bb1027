"""What must not get worse, beside the first release or another build."""

import os
from pathlib import Path

import cells
import sessions
from product import Cloche
from results import Footprint
from runs import IDLE_COUNTS, POOL_SIZE, pooled_workloads
from setting import Bench
from timing import interleave


def first_release(bench: Bench) -> None:
    folder = Path(os.environ["CLOCHE_BENCH_RELEASED"])
    against(bench, Cloche(folder / "optimised/cloche", folder / "home"), "the first release")


def against(bench: Bench, earlier: Cloche, baseline: str) -> None:
    """Compares what must not get worse with another build."""
    earlier = earlier.twin(bench.scratch)

    def settle() -> None:
        bench.pooled.settle()
        earlier.settle()

    for tier, template, workload, args in pooled_workloads(bench):
        cases = [bench.pooled.case("today", tier, *args), earlier.case("earlier", tier, *args)]
        with (
            bench.pooled.serve(tier, template, POOL_SIZE),
            earlier.serve(tier, template, POOL_SIZE),
        ):
            times = interleave(cases, bench.rounds, settle)
        name = f"{tier}, pooled, {workload}"
        bench.results.add_latency(name, times["today"], baseline, times["earlier"], 1.1)

    times = sessions.commands({"today": bench.pooled, "earlier": earlier}, bench.rounds)
    name = "gvisor, an SDK command"
    bench.results.add_latency(name, times["today"], baseline, times["earlier"], 1.1)

    times = cells.short_cells({"today": bench.pooled, "earlier": earlier}, bench.rounds)
    for name, ours, theirs, target in [
        ("a warm cell", "today", "earlier", 1.5),
        ("a warm cell on stock ipykernel", "stock", "earlier", None),
        ("a sandbox's first cell", "first, today", "first, earlier", None),
    ]:
        bench.results.add_latency(f"gvisor, {name}", times[ours], baseline, times[theirs], target)

    for tier, count in IDLE_COUNTS.items():
        more = bench.pooled.idle_mib(tier, count) - earlier.idle_mib(tier, count)
        name = f"{tier}, idle base sandbox, more than {baseline}"
        bench.results.memory.append(Footprint(name, round(more, 1), 1))
