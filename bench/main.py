"""Every published figure beside its baseline. Run through scripts/bench, on an idle host."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import apart
import baselines
import browser
import cells
import chart
import files
import forks
import hibernation
import layers
import load
import logging_cost
import microvm
import network
import pools
import projects
import python_memory
import releases
import runs
import saves
import sessions
import soak
import streams
import work
from product import Cloche
from results import Results, print_tables
from setting import ROOT, Bench

GROUPS: dict[str, Callable[[Bench], None]] = {
    "container_true": runs.container_true,
    "gvisor_true": runs.gvisor_true,
    "gvisor_csv": runs.gvisor_csv,
    "pools": pools.report,
    "microvm_emulated": microvm.microvm_emulated,
    "microvm_kvm": microvm.microvm_kvm,
    "microvm_memory": microvm.microvm_memory,
    "large_file": files.large,
    "small_files": files.small,
    "egress": network.report,
    "sessions": sessions.report,
    "streams": streams.report,
    "cells": cells.report,
    "work": work.report,
    "mcp": projects.report,
    "console": browser.report,
    "forks": forks.report,
    "pauses": saves.report,
    "hibernation": hibernation.report,
    "templates": layers.report,
    "first_release": releases.first_release,
    "receipts": runs.receipts,
    "own_logs": logging_cost.report,
    "agentdojo": apart.agentdojo,
    "cluster": apart.cluster,
    "memory": runs.memory,
    "python_memory": python_memory.report,
    "growth": load.report,
    "soak": soak.report,
}


def describe_host(runsc: Path) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in cpuinfo if line.startswith("model name")), "?")
    return {
        "cpu": f"{os.cpu_count()} x {model}",
        "kernel": platform.release(),
        "runsc": subprocess.check_output([runsc, "--version"], text=True).split()[2],
    }


def measure(name: str, group: Callable[[Bench], None], bench: Bench, *, quiet: bool) -> bool:
    """Prints its tables at once, so that a later failure or an interrupt does not cost them."""
    print(f"{time.strftime('%X')} {name} ...", file=sys.stderr)
    found = Results(bench.results.host)
    try:
        group(replace(bench, results=found))
    except Exception:
        traceback.print_exc()
        return False
    finally:
        bench.results.extend(found)
        if not quiet:
            print(f"\n## {name}")
            print_tables(found)
            sys.stdout.flush()
    return not any(row.wrong or row.left_behind for row in found.soak)


def chosen_groups(options: argparse.Namespace) -> dict[str, Callable[[Bench], None]]:
    groups = {name: GROUPS[name] for name in options.only or ([] if options.against else GROUPS)}
    if options.against:
        other = Cloche(*options.against)
        groups["against"] = lambda bench: releases.against(bench, other, "the other build")
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--rounds", type=int, default=100, help="runs of each case (default 100)")
    parser.add_argument("--only", choices=GROUPS, action="append", help="repeatable")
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
        alone, pooled = (Cloche(program, home).twin(Path(scratch)) for _ in range(2))
        results = Results(describe_host(runsc) | {"rounds": str(options.rounds)})
        bench = Bench(
            alone, pooled, baseline_runsc, Path(scratch), options.rounds, has_kvm, results
        )
        if not options.json:
            print(", ".join(f"{key} {value}" for key, value in results.host.items()))
        try:
            failed = [
                name
                for name, group in chosen_groups(options).items()
                if not measure(name, group, bench, quiet=options.json)
            ]
        finally:
            baselines.release_runsc_state(Path(scratch))

    if options.json:
        print(json.dumps(asdict(results)))
    if options.chart:
        options.chart.write_text(chart.draw(results.latency))
    if failed:
        sys.exit(f"these groups failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
