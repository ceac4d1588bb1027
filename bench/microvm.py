"""The microVM tier, on each of its engines."""

import json
import subprocess
import sys
from dataclasses import replace

from results import Footprint
from runs import TRUE
from setting import ROOT, Bench
from timing import Summary, interleave


def microvm_emulated(bench: Bench) -> None:
    env = {**bench.alone.env, "CLOCHE_MICROVM_ENGINE": "emulated"}
    cases = [
        replace(bench.alone.case(name, "microvm", *flags, "--", *TRUE), env=env)
        for name, flags in (("restored", []), ("cold boot", ["--cold"]))
    ]
    times = interleave(cases, max(3, bench.rounds // 2), lambda: None)
    name = "microvm (emulated), no server, /bin/true"
    bench.results.add_latency(name, times["restored"], "its cold boot", times["cold boot"], 0.08)


def microvm_kvm(bench: Bench) -> None:
    """On this host's KVM if that is usable, and otherwise on the emulated host's."""
    build, home, rounds = ROOT / "build", bench.alone.home, str(max(3, bench.rounds // 2))
    if bench.has_kvm:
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
    bench.results.add_latency(name, times["1G"], "QEMU on KVM", times["qemu"], 0.3)
    bench.results.add_latency("the same with 4 GiB", times["4G"], "256 MiB", times["256M"], 2)
    bench.results.memory.append(Footprint("cloche-vmm, guest RAM aside", found["own_mib"], 2))
