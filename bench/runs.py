"""One short run, pooled and with no server, beside other sandboxes."""

import shutil
from dataclasses import replace
from pathlib import Path

import baselines
import load
from results import Footprint, Rate, Tail
from setting import ROOT, Bench
from timing import Case, interleave, run_once, runs_per_second

POOL_SIZE = 2
TRUE = ["/bin/true"]
RATE_TARGETS = {"container": 2.5, "gvisor": 0.9}
IDLE_COUNTS = {"gvisor": 40, "container": 100}
Target = tuple[str, str, float | None]  # our case, the baseline, and the greatest ratio


def compare(
    bench: Bench,
    tier: str,
    workload: str,
    args: list[str],
    others: list[Case],
    targets: list[Target],
    product: Path | None = None,
) -> None:
    """The first of `others` is also the baseline for runs per second."""
    ours = [bench.pooled.case("pooled", tier, *args), bench.alone.case("no server", tier, *args)]
    cases, name = [*ours, *others], f"{tier}, {workload}"
    if product:  # fails if a run did not make it
        cases = [replace(case, check=product.unlink) for case in cases]
    few = max(5, bench.rounds // 5)

    with bench.pooled.serve(tier, "python" if product else "base", POOL_SIZE):
        times = interleave(cases, bench.rounds, bench.pooled.settle)
        bench.results.phases[name] = load.phases(bench.pooled, ours[0], few)
        bench.pooled.settle()
        theirs = round(runs_per_second(cases[2], few if product else bench.rounds), 1)
        for _ in range(POOL_SIZE):
            run_once(cases[0])
        drained = round(runs_per_second(cases[0], bench.rounds), 1)
        bench.pooled.settle()
        paced = load.paced(ours[0], drained / 2, bench.rounds * (1 if product else 3))

    for mode, other, target in targets:
        case = f"{tier}, {mode}, {workload}"
        bench.results.add_latency(case, times[mode], other, times[other], target)
    least = None if product else RATE_TARGETS[tier]
    bench.results.drained.append(Rate(name, drained, cases[2].name, theirs, least))
    bench.results.tails.append(Tail(name, round(drained / 2, 1), paced))


def container_true(bench: Bench) -> None:
    rootfs = bench.alone.rootfs("base")
    others = [
        baselines.runc(baselines.bundle(bench.scratch, rootfs, None, TRUE)),
        baselines.bubblewrap(rootfs, None, TRUE),
        baselines.sandbox_runtime(bench.scratch, TRUE),
        Case("no sandbox", lambda: TRUE),
    ]
    targets: list[Target] = [
        ("pooled", "no sandbox", 4),
        ("pooled", "bubblewrap", 0.7),
        ("pooled", "sandbox-runtime", None),
        ("no server", "runc", 0.6),
    ]
    compare(bench, "container", "/bin/true", ["--", *TRUE], others, targets)


def gvisor_true(bench: Bench) -> None:
    folder = baselines.bundle(bench.scratch, bench.alone.rootfs("base"), None, TRUE)
    targets: list[Target] = [("pooled", "runsc", 0.08), ("no server", "runsc", 1.2)]
    # Cloche gives up directfs for a tighter sentry. The second row shows what that costs.
    others = [baselines.runsc(bench.runsc, folder, *flags) for flags in ([], ["--directfs=false"])]
    targets.append(("no server", others[-1].name, None))
    compare(bench, "gvisor", "/bin/true", ["--", *TRUE], others, targets)


def gvisor_csv(bench: Bench) -> None:
    rootfs, work = bench.alone.rootfs("python"), bench.scratch / "work"
    shutil.copytree(ROOT / "examples", work)
    command = ["python3", "quartiles.py"]
    args = [f"--in={work}/sales.csv", f"--out={work}", f"--code={work}/quartiles.py"]
    targets: list[Target] = [
        ("pooled", "a warm rerun in runsc", 1.3),
        ("pooled", "runsc", 0.15),
        ("pooled", "bubblewrap", 0.4),
        ("no server", "runsc", 0.4),
    ]
    with baselines.warm_rerun(bench.runsc, bench.scratch, rootfs, work, command[1]) as warm:
        others = [
            baselines.runsc(bench.runsc, baselines.bundle(bench.scratch, rootfs, work, command)),
            baselines.bubblewrap(rootfs, work, command),
            warm,
        ]
        compare(bench, "gvisor", "CSV example", args, others, targets, work / "quartiles.png")


def pooled_workloads(bench: Bench) -> list[tuple[str, str, str, list[str]]]:
    """Each is a tier, a template, a name and the arguments."""
    examples = ROOT / "examples"
    csv = [f"--in={examples}/sales.csv", f"--code={examples}/quartiles.py"]
    return [
        ("container", "base", "/bin/true", ["--", *TRUE]),
        ("gvisor", "base", "/bin/true", ["--", *TRUE]),
        ("gvisor", "python", "CSV example", [*csv, f"--out={bench.scratch}/out"]),
    ]


def receipts(bench: Bench) -> None:
    flag = f"--receipt={bench.scratch}/receipt"
    for tier, template, workload, args in pooled_workloads(bench):
        cases = [
            bench.pooled.case("with", tier, flag, *args),
            bench.pooled.case("without", tier, *args),
        ]
        with bench.pooled.serve(tier, template, POOL_SIZE):
            times = interleave(cases, bench.rounds, bench.pooled.settle)
        name = f"{tier}, pooled, {workload}, with a receipt"
        bench.results.add_latency(name, times["with"], "without", times["without"], 1.1)


def memory(bench: Bench) -> None:
    for tier, target in ("gvisor", 22), ("container", 3):
        mib = round(bench.pooled.idle_mib(tier, IDLE_COUNTS[tier]), 1)
        bench.results.memory.append(Footprint(f"{tier}, idle base sandbox", mib, target))
