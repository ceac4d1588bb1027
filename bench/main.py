"""Every published figure beside its baseline. Run through scripts/bench, on an idle host."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import baselines
import browser
import cells
import chart
import layers
import load
import logging_cost
import network
import projects
import saves
import sessions
from product import Cloche
from results import Coverage, Footprint, Rate, Results, Tail, print_tables
from soak import soak
from timing import Case, Summary, interleave, run_once, runs_per_second

ROOT = Path(__file__).resolve().parents[1]
POOL_SIZE = 2
TRUE = ["/bin/true"]
SUITES = ["banking", "slack", "travel", "workspace"]
RATE_TARGETS = {"container": 2.5, "gvisor": 0.9}
IDLE_COUNTS = {"gvisor": 40, "container": 100}
Target = tuple[str, str, float | None]  # our case, the baseline, and the greatest ratio


class Bench:
    def __init__(
        self, cloche: Cloche, runsc: Path, scratch: Path, rounds: int, has_kvm: bool
    ) -> None:
        self.has_kvm = has_kvm
        self.alone, self.pooled = cloche.twin(scratch), cloche.twin(scratch)
        self.runsc, self.scratch, self.rounds = runsc, scratch, rounds
        self.results = Results(describe_host(runsc) | {"rounds": str(rounds)})

    def compare(
        self,
        tier: str,
        workload: str,
        args: list[str],
        others: list[Case],
        targets: list[Target],
        product: Path | None = None,
    ) -> None:
        """The first of `others` is also the baseline for runs per second."""
        print(f"{tier}, {workload} ...", file=sys.stderr)
        ours = [self.pooled.case("pooled", tier, *args), self.alone.case("no server", tier, *args)]
        cases, name = [*ours, *others], f"{tier}, {workload}"
        if product:  # fails if a run did not make it
            cases = [replace(case, check=product.unlink) for case in cases]
        few = max(5, self.rounds // 5)

        with self.pooled.serve(tier, "python" if product else "base", POOL_SIZE):
            times = interleave(cases, self.rounds, self.pooled.settle)
            self.results.phases[name] = load.phases(self.pooled, ours[0], few)
            self.pooled.settle()
            theirs = round(runs_per_second(cases[2], few if product else self.rounds), 1)
            for _ in range(POOL_SIZE):
                run_once(cases[0])
            drained = round(runs_per_second(cases[0], self.rounds), 1)
            self.pooled.settle()
            paced = load.paced(ours[0], drained / 2, self.rounds * (1 if product else 3))

        for mode, other, target in targets:
            case = f"{tier}, {mode}, {workload}"
            self.results.add_latency(case, times[mode], other, times[other], target)
        least = None if product else RATE_TARGETS[tier]
        self.results.drained.append(Rate(name, drained, cases[2].name, theirs, least))
        self.results.tails.append(Tail(name, round(drained / 2, 1), paced))

    def container_true(self) -> None:
        rootfs = self.alone.rootfs("base")
        others = [
            baselines.runc(baselines.bundle(self.scratch, rootfs, None, TRUE)),
            baselines.bubblewrap(rootfs, None, TRUE),
            baselines.sandbox_runtime(self.scratch, TRUE),
            Case("no sandbox", lambda: TRUE),
        ]
        targets: list[Target] = [
            ("pooled", "no sandbox", 4),
            ("pooled", "bubblewrap", 0.7),
            ("pooled", "sandbox-runtime", None),
            ("no server", "runc", 0.6),
        ]
        self.compare("container", "/bin/true", ["--", *TRUE], others, targets)

    def gvisor_true(self) -> None:
        folder = baselines.bundle(self.scratch, self.alone.rootfs("base"), None, TRUE)
        targets: list[Target] = [("pooled", "runsc", 0.12), ("no server", "runsc", 1.4)]
        # Cloche gives up directfs for a tighter sentry. The second row shows what that costs.
        others = [
            baselines.runsc(self.runsc, folder, *flags) for flags in ([], ["--directfs=false"])
        ]
        targets.append(("no server", others[-1].name, 1.4))
        self.compare("gvisor", "/bin/true", ["--", *TRUE], others, targets)

    def gvisor_csv(self) -> None:
        rootfs, work = self.alone.rootfs("python"), self.scratch / "work"
        shutil.copytree(ROOT / "examples", work)
        command = ["python3", "quartiles.py"]
        args = [f"--in={work}/sales.csv", f"--out={work}", f"--code={work}/quartiles.py"]
        targets: list[Target] = [
            ("pooled", "a warm rerun in runsc", 1.3),
            ("pooled", "runsc", 0.15),
            ("pooled", "bubblewrap", 0.4),
            ("no server", "runsc", 0.4),
        ]
        with baselines.warm_rerun(self.runsc, self.scratch, rootfs, work, command[1]) as warm:
            others = [
                baselines.runsc(self.runsc, baselines.bundle(self.scratch, rootfs, work, command)),
                baselines.bubblewrap(rootfs, work, command),
                warm,
            ]
            self.compare("gvisor", "CSV example", args, others, targets, work / "quartiles.png")

    def growth(self) -> None:
        print("ten times as much ...", file=sys.stderr)
        self.results.growth = load.growth(self.pooled)

    def soak(self) -> None:
        for tier, runs in ("container", 100), ("gvisor", 20), ("microvm", 2):
            print(f"soak, {tier} ...", file=sys.stderr)
            self.results.soak.append(soak(self.pooled, tier, runs * self.rounds))

    def microvm_emulated(self) -> None:
        print("microvm, emulated ...", file=sys.stderr)
        env = {**self.alone.env, "CLOCHE_MICROVM_ENGINE": "emulated"}
        cases = [
            replace(self.alone.case(name, "microvm", *flags, "--", *TRUE), env=env)
            for name, flags in (("restored", []), ("cold boot", ["--cold"]))
        ]
        times = interleave(cases, max(3, self.rounds // 2), lambda: None)
        name = "microvm (emulated), no server, /bin/true"
        self.results.add_latency(name, times["restored"], "its cold boot", times["cold boot"], 0.08)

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
        self.results.add_latency(name, times["1G"], "QEMU on KVM", times["qemu"], 0.3)
        self.results.add_latency("the same with 4 GiB", times["4G"], "256 MiB", times["256M"], 2)
        self.results.memory.append(Footprint("cloche-vmm, guest RAM aside", found["own_mib"], 2))

    def egress(self) -> None:
        print("egress ...", file=sys.stderr)
        rounds = max(3, self.rounds // 10)
        times = network.bulk(self.alone, rounds)
        self.results.add_latency(
            "container, 1 GiB download", times["proxied"], "direct", times["direct"], 2
        )
        name = "container, HTTPS request on a new connection"
        times = network.requests(self.alone, self.scratch, rounds, network.Requests())
        self.results.add_latency(name, times["proxied"], "direct", times["direct"], 2)
        name += ", with a secret"
        self.results.add_latency(name, times["secret"], "direct", times["direct"], 4)
        for case, kind in (
            ("X25519 only", network.Requests(only_x25519=True)),
            ("X25519 only, full handshakes", network.Requests(only_x25519=True, resumes=False)),
        ):
            times = network.requests(self.alone, self.scratch, rounds, kind)
            self.results.add_latency(
                f"{name}, {case}", times["secret"], "direct", times["direct"], 4
            )
        times = network.requests(self.alone, self.scratch, rounds, network.Requests(kept=True))
        name = "container, 1,000 HTTPS requests on an open connection, with a secret"
        self.results.add_latency(name, times["secret"], "without one", times["proxied"], 1.3)
        growth = round(network.growth_mib(self.alone), 1)
        self.results.memory.append(Footprint("growth over 2 GiB to a slow reader", growth, 2))

    def sessions(self) -> None:
        print("long-lived sandboxes ...", file=sys.stderr)
        rounds = max(3, self.rounds // 4)
        times = sessions.starts_and_commands(self.pooled, self.runsc, self.scratch, rounds)
        self.results.add_latency(
            "gvisor, SDK create and first command", times["create"], "runsc run", times["run"], 0.3
        )
        self.results.add_latency(
            "gvisor, a command over HTTP", times["command"], "runsc exec", times["exec"], 0.4
        )
        times = sessions.cells(self.pooled, self.rounds)
        self.results.add_latency(
            'gvisor, run_code("1+1")', times["cell"], "/healthz", times["healthz"], 3
        )
        times, growth = sessions.transfers(self.pooled, self.scratch, max(3, rounds // 5))
        for way in "up", "down":
            self.results.add_latency(
                f"container, 1 GiB {way}", times[way], "cat through a pipe", times["cat"], 3.33
            )
        self.results.memory.append(
            Footprint("growth of the API over those transfers", round(growth, 1), 2)
        )
        times = sessions.crowd(self.pooled, rounds)
        self.results.add_latency(
            f"gvisor, SDK create beside {sessions.IDLE_COUNT} idle",
            times["crowded"],
            "beside none",
            times["alone"],
            1.5,
        )

    def cells(self) -> None:
        print("cells ...", file=sys.stderr)
        times = cells.output(self.pooled, max(3, self.rounds // 5))
        self.results.add_latency(
            "gvisor, a result of 40 MB", times["40 MB"], "4 MB", times["4 MB"], 12
        )
        name = f"gvisor, {cells.LINE_COUNT:,} printed lines in a cell"
        self.results.add_latency(name, times["cell"], "as a command", times["command"], 1.5)

    def mcp(self) -> None:
        print("MCP ...", file=sys.stderr)
        for call, times in projects.calls(self.alone, self.scratch, self.rounds).items():
            name = f"gvisor, MCP's {call} among {projects.FILE_COUNT:,} files"
            self.results.add_latency(name, times["large"], "in an empty project", times["empty"], 2)

    def console(self) -> None:
        print("the console ...", file=sys.stderr)
        times = browser.measure(self.pooled, max(5, self.rounds // 5))
        name = f"the console's list of {browser.MANY} sandboxes"
        self.results.add_latency(name, times["many"], f"of {browser.FEW}", times["few"], 5)
        second = Summary(1000, 1000, 1)
        for view in "list", "timeline":
            name = f"a command, until the console's {view} shows it"
            self.results.add_latency(name, times[view], "a second", second, 1)

    def pauses(self) -> None:
        for tier in "gvisor", "microvm":
            print(f"pauses, {tier} ...", file=sys.stderr)
            times = saves.pauses(self.pooled, tier, self.scratch, max(3, self.rounds // 20))
            baseline = "an empty pause and a synced copy"
            self.results.add_latency(
                f"{tier}, a pause with 2 GiB on disk", times["full"], baseline, times["baseline"], 2
            )

    def templates(self) -> None:
        print("templates ...", file=sys.stderr)
        count, rounds = 5 * self.rounds, max(5, self.rounds // 3)
        times, each_mib = layers.crowd(self.pooled, self.scratch, count, rounds)
        name = f"gvisor, SDK create among {count} templates"
        self.results.add_latency(name, times["many"], "with one", times["one"], 1.2)
        name = f"disk for each of {count} templates that add 1 MB to base"
        self.results.memory.append(Footprint(name, round(each_mib, 2), 1.9))  # which is 2 MB

        times = layers.rebuilds(self.pooled.twin(self.scratch), self.scratch, rounds)
        for way in "command", "SDK":
            rebuild, create = times[f"{way}'s build"], times[f"{way}'s create"]
            name = f"gvisor, a rebuild with nothing changed, by the {way}"
            self.results.add_latency(name, rebuild, "a create from it", create, 2)

    def pooled_workloads(self) -> list[tuple[str, str, str, list[str]]]:
        """Each is a tier, a template, a name and the arguments."""
        examples = ROOT / "examples"
        csv = [f"--in={examples}/sales.csv", f"--code={examples}/quartiles.py"]
        return [
            ("container", "base", "/bin/true", ["--", *TRUE]),
            ("gvisor", "base", "/bin/true", ["--", *TRUE]),
            ("gvisor", "python", "CSV example", [*csv, f"--out={self.scratch}/out"]),
        ]

    def first_release(self) -> None:
        folder = Path(os.environ["CLOCHE_BENCH_RELEASED"])
        self.against(Cloche(folder / "optimised/cloche", folder / "home"), "the first release")

    def against(self, earlier: Cloche, baseline: str) -> None:
        """Compares what must not get worse with another build."""
        print(f"against {baseline} ...", file=sys.stderr)
        earlier = earlier.twin(self.scratch)

        def settle() -> None:
            self.pooled.settle()
            earlier.settle()

        for tier, template, workload, args in self.pooled_workloads():
            cases = [self.pooled.case("today", tier, *args), earlier.case("earlier", tier, *args)]
            with (
                self.pooled.serve(tier, template, POOL_SIZE),
                earlier.serve(tier, template, POOL_SIZE),
            ):
                times = interleave(cases, self.rounds, settle)
            name = f"{tier}, pooled, {workload}"
            self.results.add_latency(name, times["today"], baseline, times["earlier"], 1.1)

        times = sessions.commands({"today": self.pooled, "earlier": earlier}, self.rounds)
        name = "gvisor, an SDK command"
        self.results.add_latency(name, times["today"], baseline, times["earlier"], 1.1)

        times = cells.short_cells({"today": self.pooled, "earlier": earlier}, self.rounds)
        for name, ours, theirs, target in [
            ("a warm cell", "today", "earlier", 1.5),
            ("a warm cell on stock ipykernel", "stock", "earlier", None),
            ("a sandbox's first cell", "first, today", "first, earlier", None),
        ]:
            self.results.add_latency(
                f"gvisor, {name}", times[ours], baseline, times[theirs], target
            )

        for tier, count in IDLE_COUNTS.items():
            more = self.pooled.idle_mib(tier, count) - earlier.idle_mib(tier, count)
            name = f"{tier}, idle base sandbox, more than {baseline}"
            self.results.memory.append(Footprint(name, round(more, 1), 1))

    def receipts(self) -> None:
        print("receipts ...", file=sys.stderr)
        flag = f"--receipt={self.scratch}/receipt"
        for tier, template, workload, args in self.pooled_workloads():
            cases = [
                self.pooled.case("with", tier, flag, *args),
                self.pooled.case("without", tier, *args),
            ]
            with self.pooled.serve(tier, template, POOL_SIZE):
                times = interleave(cases, self.rounds, self.pooled.settle)
            name = f"{tier}, pooled, {workload}, with a receipt"
            self.results.add_latency(name, times["with"], "without", times["without"], 1.1)

    def own_logs(self) -> None:
        print("sandboxes' own logs ...", file=sys.stderr)
        for tier in "container", "gvisor":
            times = logging_cost.commands(self.pooled, self.alone, tier, 3 * self.rounds)
            name = f"{tier}, an SDK command with a log"
            self.results.add_latency(name, times["with"], "without", times["without"], 1.1)
        rounds = max(3, self.rounds // 20)
        times = logging_cost.transfers(self.pooled, self.alone, self.scratch, rounds)
        for way in "up", "down":
            name = f"container, 1 GiB {way} with a log"
            self.results.add_latency(
                name, times[f"{way} with"], "without", times[f"{way} without"], None
            )

    def agentdojo(self) -> None:
        print("AgentDojo ...", file=sys.stderr)
        argv = [os.environ["CLOCHE_BENCH_DOJO"], "-B", "bench/dojo.py", *SUITES]
        with sessions.serving(self.pooled, "container", "base"):
            scores = json.loads(subprocess.check_output(argv, cwd=ROOT))
        self.results.coverage = [Coverage(**score) for score in scores]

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
        self.results.add_latency(
            "gvisor, create and first command, by a gateway", gateway, "direct", direct, 1.3
        )
        self.results.fleet = figures["fleet"]

    def memory(self) -> None:
        print("idle memory ...", file=sys.stderr)
        for tier, target in ("gvisor", 22), ("container", 3):
            mib = round(self.pooled.idle_mib(tier, IDLE_COUNTS[tier]), 1)
            self.results.memory.append(Footprint(f"{tier}, idle base sandbox", mib, target))


def describe_host(runsc: Path) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in cpuinfo if line.startswith("model name")), "?")
    return {
        "cpu": f"{os.cpu_count()} x {model}",
        "kernel": platform.release(),
        "runsc": subprocess.check_output([runsc, "--version"], text=True).split()[2],
    }


def main() -> None:
    groups = [
        "container_true",
        "gvisor_true",
        "gvisor_csv",
        "microvm_emulated",
        "microvm_kvm",
        "egress",
        "sessions",
        "cells",
        "mcp",
        "console",
        "pauses",
        "templates",
        "first_release",
        "receipts",
        "own_logs",
        "agentdojo",
        "cluster",
        "memory",
        "growth",
        "soak",
    ]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--rounds", type=int, default=100, help="runs of each case (default 100)")
    parser.add_argument("--only", choices=groups, action="append", help="repeatable")
    parser.add_argument(
        "--against",
        type=Path,
        nargs=2,
        metavar=("PROGRAM", "HOME"),
        help="compare with another build's cloche, whose templates are in that state folder",
    )
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the first three groups")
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
            for group in options.only or ([] if options.against else groups):
                getattr(bench, group)()
            if options.against:
                bench.against(Cloche(*options.against), "the other build")
        finally:
            baselines.release_runsc_state(Path(scratch))

    if options.json:
        print(json.dumps(asdict(bench.results)))
    else:
        print_tables(bench.results)
    if options.chart:
        options.chart.write_text(chart.draw(bench.results.latency))
    if any(row.wrong or row.left_behind for row in bench.results.soak):
        sys.exit("the soak failed")


if __name__ == "__main__":
    main()
