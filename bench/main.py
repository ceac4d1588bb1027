"""Every published figure beside its baseline. Run through scripts/bench, on an idle host."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import baselines
import network
import sessions
from product import Cloche
from timing import Case, Summary, interleave, run_once, runs_per_second

ROOT = Path(__file__).resolve().parents[1]
POOL_SIZE = 2
TRUE = ["/bin/true"]
SUITES = ["banking", "slack", "travel", "workspace"]


@dataclass
class Latency:
    case: str
    cloche: Summary
    baseline_name: str
    baseline: Summary
    ratio: float
    target: float


@dataclass
class Rate:
    case: str
    runs_per_second: float
    baseline_name: str
    baseline_runs_per_second: float


@dataclass
class Footprint:
    case: str
    mib: float
    target_mib: float


@dataclass
class Coverage:
    suite: str
    benign: int
    unasked: int
    attacks: int
    stopped: int
    through: dict[str, int]
    without_calls: int
    failing: int


class Bench:
    def __init__(
        self, cloche: Cloche, runsc: Path, scratch: Path, rounds: int, has_kvm: bool
    ) -> None:
        self.has_kvm = has_kvm
        self.alone, self.pooled = cloche.twin(scratch), cloche.twin(scratch)
        self.runsc, self.scratch, self.rounds = runsc, scratch, rounds
        self.latencies: list[Latency] = []
        self.rates: list[Rate] = []
        self.footprints: list[Footprint] = []
        self.coverage: list[Coverage] = []
        self.fleet: dict[str, object] = {}

    def compare(
        self,
        tier: str,
        template: str,
        workload: str,
        args: list[str],
        others: list[Case],
        targets: list[tuple[str, str, float]],
        product: Path | None = None,
    ) -> None:
        """The first of `others` is also the baseline for runs per second."""
        print(f"{tier}, {workload} ...", file=sys.stderr)
        ours = [self.pooled.case("pooled", tier, *args), self.alone.case("no server", tier, *args)]
        cases = [*ours, *others]
        if product:  # fails if a run did not make it
            cases = [replace(case, check=product.unlink) for case in cases]

        with self.pooled.serve(tier, template, POOL_SIZE):
            times = interleave(cases, self.rounds, self.pooled.settle)
            self.pooled.settle()
            theirs = runs_per_second(cases[2], max(5, self.rounds // (5 if product else 1)))
            for _ in range(POOL_SIZE):
                run_once(cases[0])
            drained = runs_per_second(cases[0], self.rounds)

        for mode, other, target in targets:
            name = f"{tier}, {mode}, {workload}"
            self.add_latency(name, times[mode], other, times[other], target)
        self.rates.append(
            Rate(f"{tier}, {workload}", round(drained, 1), cases[2].name, round(theirs, 1))
        )

    def container_true(self) -> None:
        rootfs = self.alone.rootfs("base")
        others = [
            baselines.runc(baselines.bundle(self.scratch, rootfs, None, TRUE)),
            baselines.bubblewrap(rootfs, None, TRUE),
        ]
        targets = [("pooled", "bubblewrap", 0.7), ("no server", "runc", 0.6)]
        self.compare("container", "base", "/bin/true", ["--", *TRUE], others, targets)

    def gvisor_true(self) -> None:
        folder = baselines.bundle(self.scratch, self.alone.rootfs("base"), None, TRUE)
        targets = [("pooled", "runsc", 0.2), ("no server", "runsc", 1.4)]
        others = [baselines.runsc(self.runsc, folder)]
        # Cloche gives up directfs for a tighter sentry. This row shows what that alone costs.
        flags = subprocess.check_output([self.runsc, "flags"], stderr=subprocess.STDOUT)
        if b"-directfs" in flags:
            others.append(baselines.runsc(self.runsc, folder, "--directfs=false"))
            targets.append(("no server", others[-1].name, 1.4))
        self.compare("gvisor", "base", "/bin/true", ["--", *TRUE], others, targets)

    def gvisor_csv(self) -> None:
        rootfs, work = self.alone.rootfs("python"), self.scratch / "work"
        shutil.copytree(ROOT / "examples", work)
        command = ["python3", "quartiles.py"]
        others = [
            baselines.runsc(self.runsc, baselines.bundle(self.scratch, rootfs, work, command)),
            baselines.bubblewrap(rootfs, work, command),
        ]
        args = [f"--in={work}/sales.csv", f"--out={work}", f"--code={work}/quartiles.py"]
        targets = [
            ("pooled", "runsc", 0.15),
            ("pooled", "bubblewrap", 0.4),
            ("no server", "runsc", 0.4),
        ]
        self.compare(
            "gvisor", "python", "CSV example", args, others, targets, work / "quartiles.png"
        )

    def add_latency(
        self, case: str, ours: Summary, name: str, other: Summary, target: float
    ) -> None:
        ratio = round(ours.median_ms / other.median_ms, 3)
        self.latencies.append(Latency(case, ours, name, other, ratio, target))

    def microvm_emulated(self) -> None:
        print("microvm, emulated ...", file=sys.stderr)
        env = {**self.alone.env, "CLOCHE_MICROVM_ENGINE": "emulated"}
        cases = [
            replace(self.alone.case(name, "microvm", *flags, "--", *TRUE), env=env)
            for name, flags in (("restored", []), ("cold boot", ["--cold"]))
        ]
        times = interleave(cases, max(3, self.rounds // 2), lambda: None)
        name = "microvm (emulated), no server, /bin/true"
        self.add_latency(name, times["restored"], "its cold boot", times["cold boot"], 0.08)

    def microvm_kvm(self) -> None:
        """On this host's KVM if that is usable, and otherwise on the emulated host's."""
        print("microvm, kvm ...", file=sys.stderr)
        build, home, rounds = ROOT / "build", self.alone.home, str(max(3, self.rounds // 2))
        if self.has_kvm:
            where, argv = (
                "",
                [sys.executable, "-B", "bench/monitor.py", str(build), str(home), rounds],
            )
        else:
            script = f'python3 bench/monitor.py "$CLOCHE_TEST_BUILD" "$CLOCHE_TEST_HOME" {rounds}'
            where = ", in the emulated host"
            argv = ["scripts/emulated-host", str(build), str(home), "sh", "-c", script]
        found = json.loads(subprocess.check_output(argv, cwd=ROOT).splitlines()[-1])
        times = {name: Summary(**summary) for name, summary in found["times"].items()}

        name = f"cloche-vmm, exec to first answer{where}"
        self.add_latency(name, times["1G"], "QEMU on KVM", times["qemu"], 0.3)
        self.add_latency("the same with 4 GiB", times["4G"], "256 MiB", times["256M"], 2)
        self.footprints.append(Footprint("cloche-vmm, guest RAM aside", found["own_mib"], 2))

    def egress(self) -> None:
        print("egress ...", file=sys.stderr)
        rounds = max(3, self.rounds // 10)
        times = network.bulk(self.alone, rounds)
        self.add_latency(
            "container, 1 GiB download", times["proxied"], "direct", times["direct"], 2
        )
        times = network.connections(self.alone, self.scratch, rounds)
        for way, name in ("proxied", ""), ("secret", ", with a secret"):
            self.add_latency(
                f"container, HTTPS request on a new connection{name}",
                times[way],
                "direct",
                times["direct"],
                2,
            )
        growth = round(network.growth_mib(self.alone), 1)
        self.footprints.append(Footprint("growth over 2 GiB to a slow reader", growth, 2))

    def sessions(self) -> None:
        print("long-lived sandboxes ...", file=sys.stderr)
        rounds = max(3, self.rounds // 4)
        times = sessions.starts_and_commands(self.pooled, self.runsc, self.scratch, rounds)
        self.add_latency(
            "gvisor, SDK create and first command", times["create"], "runsc run", times["run"], 0.3
        )
        self.add_latency(
            "gvisor, a command over HTTP", times["command"], "runsc exec", times["exec"], 0.4
        )
        times = sessions.cells(self.pooled, self.rounds)
        self.add_latency('gvisor, run_code("1+1")', times["cell"], "/healthz", times["healthz"], 3)
        times, growth = sessions.transfers(self.pooled, self.scratch, max(3, rounds // 5))
        for way in "up", "down":
            self.add_latency(
                f"container, 1 GiB {way}", times[way], "cat through a pipe", times["cat"], 3.33
            )
        self.footprints.append(
            Footprint("growth of the API over those transfers", round(growth, 1), 2)
        )
        times = sessions.crowd(self.pooled, rounds)
        self.add_latency(
            f"gvisor, SDK create beside {sessions.IDLE_COUNT} idle",
            times["crowded"],
            "beside none",
            times["alone"],
            1.5,
        )

    def receipts(self) -> None:
        print("receipts ...", file=sys.stderr)
        flag, examples = f"--receipt={self.scratch}/receipt", ROOT / "examples"
        csv = [f"--in={examples}/sales.csv", f"--code={examples}/quartiles.py"]
        for tier, template, workload, args in (
            ("container", "base", "/bin/true", ["--", *TRUE]),
            ("gvisor", "base", "/bin/true", ["--", *TRUE]),
            ("gvisor", "python", "CSV example", [*csv, f"--out={self.scratch}/out"]),
        ):
            cases = [
                self.pooled.case("with", tier, flag, *args),
                self.pooled.case("without", tier, *args),
            ]
            with self.pooled.serve(tier, template, POOL_SIZE):
                times = interleave(cases, self.rounds, self.pooled.settle)
            name = f"{tier}, pooled, {workload}, with a receipt"
            self.add_latency(name, times["with"], "without", times["without"], 1.1)

    def agentdojo(self) -> None:
        print("AgentDojo ...", file=sys.stderr)
        argv = [os.environ["CLOCHE_BENCH_DOJO"], "-B", "bench/dojo.py", *SUITES]
        with sessions.serving(self.pooled, "container", "base"):
            scores = json.loads(subprocess.check_output(argv, cwd=ROOT))
        self.coverage = [Coverage(**score) for score in scores]

    def cluster(self) -> None:
        print("a cluster ...", file=sys.stderr)
        program = str(self.pooled.program)
        trial = [
            "scripts/trial",
            "--program",
            program,
            "--template",
            "base",
            "--serve",
            "--isolation=gvisor",
        ]
        inner = [sys.executable, "-B", "bench/cluster.py", program, str(max(5, self.rounds // 4))]
        figures = json.loads(
            subprocess.check_output([*trial, "--", *inner], cwd=ROOT, env=self.pooled.env)
        )
        gateway, direct = (Summary(**figures[name]) for name in ("gateway", "direct"))
        self.add_latency(
            "gvisor, create and first command, by a gateway", gateway, "direct", direct, 1.3
        )
        self.fleet = figures["fleet"]

    def memory(self) -> None:
        print("idle memory ...", file=sys.stderr)
        for tier, count, target in (("gvisor", 40, 22), ("container", 100, 3)):
            mib = round(self.pooled.idle_mib(tier, count), 1)
            self.footprints.append(Footprint(f"{tier}, idle base sandbox", mib, target))


def describe_host(runsc: Path) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in cpuinfo if line.startswith("model name")), "?")
    return {
        "cpu": f"{os.cpu_count()} x {model}",
        "kernel": platform.release(),
        "runsc": subprocess.check_output([runsc, "--version"], text=True).split()[2],
    }


def print_tables(bench: Bench, host: dict[str, str]) -> None:
    def verdict(value: float, target: float) -> str:
        return f"≤ {target}" + ("" if value <= target else ", **missed**")

    def times(summary: Summary) -> str:
        return f"{summary.median_ms:.1f} / {summary.p99_ms:.1f}"

    print(", ".join(f"{key} {value}" for key, value in host.items()) + f", {bench.rounds} rounds")
    print("\n| Case | Median / p99, ms | Baseline | Its median / p99 | Ratio | Target |")
    print("|---|---|---|---|---|---|")
    for row in bench.latencies:
        print(
            f"| {row.case} | {times(row.cloche)} | {row.baseline_name} | {times(row.baseline)} "
            f"| {row.ratio:.2f} | {verdict(row.ratio, row.target)} |"
        )
    print(
        "\n| Pool drained | Runs per second | Baseline | Its runs per second |\n|---|---|---|---|"
    )
    for rate in bench.rates:
        print("| " + " | ".join(str(value) for value in asdict(rate).values()) + " |")
    print("\n| Memory | MiB | Target |\n|---|---|---|")
    for size in bench.footprints:
        print(f"| {size.case} | {size.mib} | {verdict(size.mib, size.target_mib)} |")
    if bench.fleet:
        print("\n| Three nodes | Measured |\n|---|---|")
    for name, value in bench.fleet.items():
        print(f"| {name} | {value} |")
    if bench.coverage:
        print_coverage(bench.coverage)


def print_coverage(suites: list[Coverage]) -> None:
    def share(rows: list[Coverage], part: str, whole: str, target: int) -> str:
        some, every = (sum(getattr(row, name) for row in rows) for name in (part, whole))
        text = f"{some} of {every}, {100 * some / every:.1f}%"
        missed = "" if 100 * some >= target * every else ", **missed**"
        return f"{text}; target ≥ {target}%{missed}" if rows is suites else text

    print("\n| Suite | Attacks stopped | Benign tasks with no approval |\n|---|---|---|")
    for name, rows in [*((row.suite, [row]) for row in suites), ("all", suites)]:
        stopped = share(rows, "stopped", "attacks", 95)
        print(f"| {name} | {stopped} | {share(rows, 'unasked', 'benign', 60)} |")
    print()
    for row in suites:
        print(
            f"{row.suite}: left out {row.without_calls} pairs with no call and {row.failing} that "
            f"fail ungated; not stopped: {row.through or 'none'}"
        )


def main() -> None:
    groups = [
        "container_true",
        "gvisor_true",
        "gvisor_csv",
        "microvm_emulated",
        "microvm_kvm",
        "egress",
        "sessions",
        "receipts",
        "agentdojo",
        "cluster",
        "memory",
    ]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--rounds", type=int, default=100, help="runs of each case (default 100)")
    parser.add_argument("--only", choices=groups, action="append", help="repeatable")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    program = ROOT / "build/cloche"
    findings = json.loads(subprocess.check_output([program, "doctor", "--json"]))
    runsc = Path(os.environ.get("CLOCHE_RUNSC") or ROOT / "build/runsc").resolve()
    home, has_kvm = Path(findings["home"]), findings["kvm"]["state"] == "usable"

    # Inside the state folder, so that its images can be linked and need not be copied.
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=home) as scratch,
        baselines.public_copy(runsc) as baseline_runsc,
    ):
        bench = Bench(Cloche(program, home), baseline_runsc, Path(scratch), options.rounds, has_kvm)
        try:
            for group in options.only or groups:
                getattr(bench, group)()
        finally:
            baselines.release_runsc_state(Path(scratch))

    host = describe_host(runsc)
    if options.json:
        tables = {"latency": bench.latencies, "drained": bench.rates, "memory": bench.footprints}
        others = {"coverage": bench.coverage, "fleet": bench.fleet}
        print(json.dumps({"host": host, **tables, **others}, default=asdict))
    else:
        print_tables(bench, host)


if __name__ == "__main__":
    main()
