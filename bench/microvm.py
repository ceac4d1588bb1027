"""The microVM tier, on each of its engines."""

import json
import subprocess
import sys
from dataclasses import replace
from typing import Any

from results import Footprint
from runs import TRUE
from setting import ROOT, Bench
from timing import Summary, interleave
from vm_memory import FORKS, HELD_MIB


def microvm_emulated(bench: Bench) -> None:
    env = {**bench.alone.env, "CLOCHE_MICROVM_ENGINE": "emulated"}
    cases = [
        replace(bench.alone.case(name, "microvm", *flags, "--", *TRUE), env=env)
        for name, flags in (("restored", []), ("cold boot", ["--cold"]))
    ]
    times = interleave(cases, max(3, bench.rounds // 2), lambda: None)
    name = "microvm (emulated), no server, /bin/true"
    bench.results.add_latency(name, times["restored"], "its cold boot", times["cold boot"], 0.08)


def on_kvm(bench: Bench, script: str, *words: str) -> tuple[Any, str]:
    """Runs a script on this host's KVM if that is usable, and otherwise on the emulated host's.
    Returns the JSON that it prints, and words that say where it ran."""
    folders = [str(ROOT / "build"), str(bench.alone.home)]
    if bench.has_kvm:
        where, argv = "", [sys.executable, "-B", script, *folders, *words]
    else:
        command = f'python3 {script} "$CLOCHE_TEST_BUILD" "$CLOCHE_TEST_HOME" {" ".join(words)}'
        where = ", in the emulated host"
        argv = ["scripts/emulated-host", *folders, "sh", "-c", command]
    done = subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{script} failed:\n{done.stdout}")
    return json.loads(done.stdout.splitlines()[-1]), where


def microvm_kvm(bench: Bench) -> None:
    found, where = on_kvm(bench, "bench/monitor.py", str(max(3, bench.rounds // 2)))
    times = {name: Summary(**summary) for name, summary in found["times"].items()}

    name = f"cloche-vmm, exec to first answer{where}"
    bench.results.add_latency(name, times["1G"], "QEMU on KVM", times["qemu"], 0.3)
    bench.results.add_latency("the same with 4 GiB", times["4G"], "256 MiB", times["256M"], 2)
    bench.results.memory.append(Footprint("cloche-vmm, guest RAM aside", found["own_mib"], 2))


def microvm_memory(bench: Bench) -> None:
    found, where = on_kvm(bench, "bench/vm_memory.py")
    rows = [
        (
            f"each of {FORKS} microVM forks that have read their parent's {HELD_MIB} MiB{where}:"
            f" its own, of {found['fork_resident']} MiB resident",
            found["fork_own"],
            HELD_MIB // 4,
        ),
        (
            f"the parent, {found['seconds']} s after it has freed them:"
            f" what is left of {found['held']} MiB",
            found["kept"],
            HELD_MIB // 4,
        ),
        (
            "the same, if it frees three of every four pieces of 128 KiB",
            found["kept_of_thinned"],
            HELD_MIB * 2 // 3,
        ),
    ]
    bench.results.memory += [Footprint(*row) for row in rows]
