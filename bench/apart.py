"""Groups that a program of their own measures, since it needs other libraries or a cluster."""

import json
import os
import subprocess
import sys

import sessions
from results import Coverage
from setting import ROOT, Bench
from timing import Summary

SUITES = ["banking", "slack", "travel", "workspace"]


def agentdojo(bench: Bench) -> None:
    argv = [os.environ["CLOCHE_BENCH_DOJO"], "-B", "bench/dojo.py", *SUITES]
    with sessions.serving(bench.pooled, "container", "base"):
        scores = json.loads(subprocess.check_output(argv, cwd=ROOT))
    bench.results.coverage = [Coverage(**score) for score in scores]


def cluster(bench: Bench) -> None:
    program = str(bench.pooled.program)
    trial = [
        "scripts/trial",
        "--program",
        program,
        "--template",
        "base",
        "--serve",
        "--isolation=gvisor",
    ]
    inner = [sys.executable, "-B", "bench/cluster.py", program, str(max(5, bench.rounds // 4))]
    figures = json.loads(
        subprocess.check_output([*trial, "--", *inner], cwd=ROOT, env=bench.pooled.env)
    )
    gateway, direct = (Summary(**figures[name]) for name in ("gateway", "direct"))
    bench.results.add_latency(
        "gvisor, create and first command, by a gateway", gateway, "direct", direct, 1.3
    )
    bench.results.fleet = figures["fleet"]
